"""The parity check: inputs -> reference + candidate -> compare -> one record.

``record`` and ``options`` need only the standard library, so the plugin can import them for free.
``api`` is the entry point; it hands each check to ``run``, inside the process that ``worker`` keeps.
"""
