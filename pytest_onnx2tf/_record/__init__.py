"""The frozen record of a check, its explanation, and the results of a run. Only the standard library here."""
