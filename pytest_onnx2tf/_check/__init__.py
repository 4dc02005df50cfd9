"""One check: samples -> the reference and the candidate -> comparisons -> rules -> one record.

``stages`` is the sequence, and ``rules`` makes the verdict. Whatever may abort or hang (a converter, a reference, a
runtime) runs in the worker.

Modules here take one another as ``import pytest_onnx2tf._check.x as x``. Where pytester has dropped a module from
``sys.modules``, the ``from`` form would find the old copy on this package, whose functions cannot be pickled.
"""
