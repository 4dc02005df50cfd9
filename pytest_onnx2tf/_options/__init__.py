"""The options of a check, and the ways in which users give them. Only the standard library here."""
