"""The examples that Hypothesis draws from a strategy, the same in every run."""

import hypothesis

QUIET = hypothesis.settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)


def examples(strategy, count):
    found = []

    @hypothesis.settings(QUIET, max_examples=count)
    @hypothesis.given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found
