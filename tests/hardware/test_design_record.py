"""Area and timing regression. After an intended change, run the record's `--update`."""

import pytest

from benchmarks.design_record import CASES, list_differences, load_record, measure_case


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if case.is_quick else pytest.mark.slow)
        for name, case in CASES.items()
    ],
)
def test_design_matches_record(name):
    assert list_differences(load_record()[name], measure_case(CASES[name])) == []


def test_comparison_reports_changed_latency_and_estimates_beyond_tolerance():
    expected = load_record()["reference-like-1024"] | {"luts": 1_000, "latency_cycles": 50}
    assert list_differences(expected, expected | {"luts": 1_010}) == []
    assert list_differences(expected, expected | {"luts": 1_011, "latency_cycles": 51}) == [
        "latency_cycles: expected 50, got 51",
        "luts: expected 1000, got 1011",
    ]
