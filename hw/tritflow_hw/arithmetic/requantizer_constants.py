"""The constants of one requantizer lane, and the size of its multiplier."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tritflow_hw.arithmetic.csd import SignedDigit, encode_csd
from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import TypedNode
from tritflow_ir.types import Integers


@dataclass(frozen=True)
class RequantizerConstants:
    """`(sum * multiplier + offset + increment) >> shift`. Arrays hold a Python int for each phase.

    `rounding_increments` is the pair from `Requantiser.get_rounding_increments`. Before that
    increment, the scaled sum is in `min_scaled..max_scaled`.
    """

    multiplier: Integers
    offset: Integers
    shift: int
    rounding_increments: tuple[Integers, Integers]
    min_scaled: int
    max_scaled: int
    sum_width: int

    @classmethod
    def from_trace(cls, trace: TypedNode, channels: Integers) -> RequantizerConstants:
        """Return the constants of a lane that computes `channels`, scaled to one common shift."""
        activation = trace.layer.activation
        if not isinstance(activation, Requantiser):
            ones = np.ones(trace.output_shape.channels, int)
            activation = Requantiser(ones, 0 * ones, 0 * ones)
        is_variable = (trace.output_bounds.low != trace.output_bounds.high)[channels]

        def select_channels(values: Integers, if_constant: Integers | int = 0) -> Integers:
            return np.where(is_variable, values[channels], if_constant).astype(object)

        shift = int(select_channels(activation.shift).max())
        scale = 2 ** (shift - select_channels(activation.shift))
        multiplier = select_channels(activation.multiplier) * scale
        offset = select_channels(activation.offset, trace.output_bounds.low[channels]) * scale
        ordinary, special = (
            select_channels(values) * scale for values in activation.get_rounding_increments()
        )
        if np.array_equal(ordinary, special):
            offset, ordinary, special = offset + ordinary, 0 * ordinary, 0 * special
            while shift and not (multiplier % 2).any():
                multiplier, offset, shift = multiplier // 2, offset // 2, shift - 1
        min_sum, max_sum = (select_channels(bound) for bound in trace.accumulator_bounds)
        extremes = np.concatenate([min_sum * multiplier + offset, max_sum * multiplier + offset])
        sum_width = get_bit_width((max_sum - min_sum).max())
        return cls(
            multiplier, offset, shift, (ordinary, special), min(extremes), max(extremes), sum_width
        )

    @cached_property
    def csd_digits(self) -> list[list[SignedDigit]]:
        """The digits of each phase's multiplier."""
        return [encode_csd(int(multiplier)) for multiplier in self.multiplier]

    @cached_property
    def partial_product_count(self) -> int:
        """The shifted copies of the sum that a shift-and-add multiplier needs."""
        return max(map(len, self.csd_digits))

    @cached_property
    def multiplier_width(self) -> int:
        max_magnitude = int(np.abs(self.multiplier).max())
        return get_signed_bit_width(-max_magnitude, max_magnitude)

    def count_dsps(self, cell_costs: CellCosts) -> int:
        """Return the DSP blocks of the multiplication, or 0 if it is only a shift."""
        if self.partial_product_count < 2:
            return 0
        # One more bit for the sign, and one for the pre-adder's carry.
        return cell_costs.count_dsps(self.sum_width + 2, self.multiplier_width)
