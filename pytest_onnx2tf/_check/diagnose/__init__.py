"""From the pieces of ``nodes`` to the ONNX node that is to blame.

``inspection`` checks every piece, and ``suspects`` finds those whose errors move a failing output. ``blame`` picks the
node within a piece, with ``fused`` and ``causes`` reading the errors. ``layers`` follows the error along a whole run.
``reduce`` needs no pieces: it cuts the model down and converts it again.
"""
