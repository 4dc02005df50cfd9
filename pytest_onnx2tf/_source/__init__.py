"""The model under test, its graph, and the references that say what it computes."""
