"""Campaigns: draw graphs, check them, group the failures by cause, shrink each, and save it as a test."""
