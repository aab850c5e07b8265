"""Selects the dividers with which a PLL derives the accelerator's clock from the oscillator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_TOLERANCE = 1 + 1e-9  # For a frequency that was rounded to a float.


class PllSettings(NamedTuple):
    """The VCO runs at `reference_mhz * multiplier`, which is then divided by `output_divider`."""

    input_divider: int
    reference_mhz: float
    multiplier: int
    output_divider: int

    @property
    def vco_mhz(self) -> float:
        return self.reference_mhz * self.multiplier

    @property
    def output_mhz(self) -> float:
        return self.vco_mhz / self.output_divider


@dataclass(frozen=True, kw_only=True)
class PllLimits:
    """Each `*_mhz` is an inclusive range from the family's data sheet."""

    input_dividers: Sequence[int]
    multipliers: Sequence[int]
    output_dividers: Sequence[int]
    reference_mhz: tuple[float, float]
    vco_mhz: tuple[float, float]
    output_mhz: tuple[float, float]

    def list_settings(self, oscillator_mhz: float) -> list[PllSettings]:
        return [
            PllSettings(input_divider, reference_mhz, multiplier, output_divider)
            for input_divider in self.input_dividers
            if _is_within(reference_mhz := oscillator_mhz / input_divider, self.reference_mhz)
            for multiplier in self.multipliers
            if _is_within(vco_mhz := reference_mhz * multiplier, self.vco_mhz)
            for output_divider in self.output_dividers
            if _is_within(vco_mhz / output_divider, self.output_mhz)
        ]

    def find_settings(self, oscillator_mhz: float, max_mhz: float) -> PllSettings | None:
        """Return the fastest output up to `max_mhz`, with the least input division."""
        settings = self.list_settings(oscillator_mhz)
        return max(
            (entry for entry in settings if entry.output_mhz <= max_mhz * _TOLERANCE),
            key=lambda entry: round(entry.output_mhz, 9),
            default=None,
        )


def _is_within(value: float, limits: tuple[float, float]) -> bool:
    return limits[0] <= value <= limits[1]
