"""Area estimates for weights wider than ternary, from statistics instead of a netlist."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.csd import count_csd_digits
from tritflow_hw.arithmetic.dot_product import DotProducts
from tritflow_hw.arithmetic.dsp_multiplier import MAX_CHAIN_DSPS
from tritflow_hw.arithmetic.lut_multiplier import MAX_CHAIN_ROWS, DigitRange, select_digit_ranges
from tritflow_hw.arithmetic.shifted_cse import MAX_TILE_ROWS
from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.target.cell_costs import CellCosts

_MAX_SAMPLED_TAPS, _MAX_SAMPLED_PHASES = 32, 1024
# Fitted to the adder graphs of random matrices, with weights of 3 to 8 bits.
_CSE_GAIN_PER_DOUBLING = 0.145
_MEAN_ADDER_GROWTH_BITS = 1.4


class ConstantWeights(NamedTuple):
    """Means over the non-zero weights of an adder graph. `gain` is their magnitude."""

    gain: float
    digit_count: float

    def estimate_luts(
        self, operand_width: int, *, tap_count: float, lanes_per_element: int
    ) -> float:
        """Return the LUTs of one lane of `tap_count` non-zero weights."""
        adder_count = max(0, tap_count * self.digit_count - 1)
        digits_per_element = min(lanes_per_element, MAX_TILE_ROWS) * self.digit_count
        cse_gain = 1 + _CSE_GAIN_PER_DOUBLING * math.log2(digits_per_element)
        return adder_count / cse_gain * (operand_width + _MEAN_ADDER_GROWTH_BITS)


class MultiplexedWeights(NamedTuple):
    """Statistics of a sample of the active taps and of the phases.

    The first five are means: of a tap's weight range, and of the rows of its LUT multiplier.
    `chain_gains[n]` is the range of a sum of n + 1 products, relative to that of an operand.
    """

    gain: float
    row_count: float
    mask_count: float
    growth_bits: float
    code_width: float
    signed_width: int
    chain_gains: tuple[int, ...]

    def estimate_luts(
        self, operand_width: int, cell_costs: CellCosts, *, tap_count: float
    ) -> float:
        """Return the LUTs of one lane of `tap_count` products, with no DSP."""
        chain_count = math.ceil(tap_count * self.row_count / MAX_CHAIN_ROWS)
        row_luts = self.row_count * operand_width + self.growth_bits
        decoder_luts = (self.row_count - self.mask_count) * cell_costs.digit_decoder_luts
        free_row_count = min(chain_count, tap_count * self.mask_count)
        chain_width = operand_width + get_bit_width(2 * MAX_CHAIN_ROWS)
        luts = tap_count * (row_luts + decoder_luts) - free_row_count * operand_width
        return luts + (chain_count - 1) * chain_width

    def estimate_luts_beside_dsps(
        self, operand_width: int, cell_costs: CellCosts, *, tap_count: float, is_packed: bool
    ) -> float:
        """Return the LUTs that add one lane's DSP chains, or infinity if a port is too narrow."""
        operand_port, weight_port = cell_costs.dsp_port_widths
        widths = [get_bit_width(gain * (2**operand_width - 1)) for gain in self.chain_gains]
        if is_packed:
            widths = [width for width in widths if width + self.signed_width <= weight_port]
            fits = bool(widths) and operand_width < operand_port
        else:
            fits = cell_costs.count_dsps(operand_width + 1, self.signed_width) == 1
        return (math.ceil(tap_count / len(widths)) - 1) * widths[-1] if fits else math.inf


def compute_weight_statistics(products: DotProducts) -> ConstantWeights | MultiplexedWeights:
    columns = products.weights.reshape(products.phase_count, -1)
    if products.phase_count == 1:
        weights = columns[columns != 0]
        return ConstantWeights(
            np.abs(weights, dtype=float).mean(), count_csd_digits(weights).mean()
        )
    active = np.flatnonzero(columns.any(axis=0))
    positions = np.linspace(0, len(active) - 1, min(len(active), _MAX_SAMPLED_TAPS), dtype=int)
    phases = np.linspace(0, len(columns) - 1, min(len(columns), _MAX_SAMPLED_PHASES), dtype=int)
    sample = columns[np.ix_(phases, active[positions])].T
    bounds = list(zip(sample.min(axis=1).tolist(), sample.max(axis=1).tolist(), strict=True))
    digits = [digit for low, high in bounds for digit in select_digit_ranges(low, high)]
    chain = sample[:MAX_CHAIN_DSPS]
    max_sums, min_sums = chain.clip(0).cumsum(axis=0), chain.clip(max=0).cumsum(axis=0)
    return MultiplexedWeights(
        gain=fmean(max(high, 0) - min(low, 0) for low, high in bounds),
        row_count=len(digits) / len(sample),
        mask_count=digits.count(DigitRange(0, 1)) / len(sample),
        growth_bits=sum(digit.growth_bits for digit in digits) / len(sample),
        code_width=sum(digit.code_width for digit in digits) / len(sample),
        signed_width=max(get_signed_bit_width(low, high) for low, high in bounds),
        chain_gains=tuple((max_sums.max(axis=1) - min_sums.min(axis=1)).tolist()),
    )
