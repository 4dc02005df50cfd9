"""Samples: read from what the user gives, or generated."""
