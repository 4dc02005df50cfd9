"""Find the first ONNX node whose inputs agree and whose output does not.

``pairing`` says which tensor of a file holds which ONNX value, from the file's record or else by name and value.
``trace`` compares the pairs and ``blame`` picks the node, with ``fused`` and ``causes`` reading the errors.
``reduce`` needs no pairs: it cuts the model down.
"""
