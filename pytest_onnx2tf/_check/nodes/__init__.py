"""Check a TFLite file node by node. All of this runs in the worker.

The model and the file are cut at the values that they share (``cuts``, ``matching``), which gives ``pieces``. Both
sides of a piece get the same ``hard_values``, and must agree within ``bounds`` that follow from the piece's own
rounding. ``search`` is the entry point.
"""
