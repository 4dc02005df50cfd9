"""Views of a run's records: terminal, JSON, JUnit, Markdown and HTML."""
