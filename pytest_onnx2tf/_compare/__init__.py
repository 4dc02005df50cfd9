"""Measures of the difference between two arrays, and the criteria that they are held to."""
