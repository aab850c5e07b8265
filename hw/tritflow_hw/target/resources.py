"""The resources that a design uses, or may use."""

from typing import NamedTuple


class Resources(NamedTuple):
    luts: int
    dsps: int
    bram18s: int

    def is_within(self, budget: Resources) -> bool:
        return all(used <= available for used, available in zip(self, budget, strict=True))
