"""The parity check: inputs -> reference + candidate -> compare -> one record.

``record`` and ``options`` need only the standard library, so the plugin can import them for free.
``api`` is the entry point and ``run`` is the sequence of stages. Whatever may abort or hang (a converter,
a reference, a runtime) is a plain function that ``worker.call`` runs in another process; it keeps no state.

Modules here take one another as ``import pytest_onnx2tf._check.x as x``. Where pytester has dropped a module from
``sys.modules``, the ``from`` form would find the old copy on this package, whose functions cannot be pickled.
"""
