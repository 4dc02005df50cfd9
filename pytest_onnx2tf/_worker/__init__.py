"""The child process in which everything runs that may abort or hang."""
