"""Operators that are written in simpler TensorFlow operators, which are then translated.

An expansion takes the operator's inputs as tensors, and its attributes as keywords. Writing it in TensorFlow brings
shape inference and constant folding: tables that depend only on fixed sizes become constants.
"""
