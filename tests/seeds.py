"""Seeds for parametrised tests, of which only the first few run by default."""

import pytest


def list_seeds(quick_count, total_count):
    return [
        pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick_count))
        for seed in range(total_count)
    ]
