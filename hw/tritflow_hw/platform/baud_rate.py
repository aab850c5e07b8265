"""Selects the UART's rate, and the phase accumulator that derives it from the clock."""

from typing import NamedTuple

from tritflow_common.errors import TritflowError
from tritflow_hw.target.board import Board

# A USB bridge with a 3 MHz baud clock generates each of these to within 0.2%.
_BAUD_RATES = (3_000_000, 2_000_000, 1_000_000, 500_000, 230_400, 115_200, 57_600, 19_200, 9_600)
_BITS_PER_BYTE = 10
_MAX_RATE_ERROR = 0.002
_MIN_CYCLES_PER_BIT = 4
# A fractional period moves each sample and each edge by up to a cycle.
_MIN_FRACTIONAL_CYCLES_PER_BIT = 8


class BaudGenerator(NamedTuple):
    """A bit lasts `2**phase_width / phase_step` cycles."""

    baud_rate: int
    phase_width: int
    phase_step: int


def select_baud_generator(clock_mhz: float, max_baud_rate: int) -> BaudGenerator:
    """Return the highest rate up to `max_baud_rate` that a receiver at `clock_mhz` can sample."""
    lower_rates = (rate for rate in _BAUD_RATES if rate < max_baud_rate)
    for baud_rate in (max_baud_rate, *lower_rates):
        cycles_per_bit = clock_mhz * 1e6 / baud_rate
        is_min_period = abs(cycles_per_bit / _MIN_CYCLES_PER_BIT - 1) <= _MAX_RATE_ERROR
        if is_min_period or cycles_per_bit >= _MIN_FRACTIONAL_CYCLES_PER_BIT:
            return _fit_phase_accumulator(baud_rate, cycles_per_bit)
    min_clock_mhz = _MIN_FRACTIONAL_CYCLES_PER_BIT * baud_rate / 1e6
    raise TritflowError(
        f"clock_mhz: expected at least {min_clock_mhz:g} for a UART at {baud_rate} baud, "
        f"got {clock_mhz:g}"
    )


def count_transfer_cycles(board: Board, byte_count: int) -> int:
    """Return the clock cycles in which the board's UART receives `byte_count` bytes."""
    generator = select_baud_generator(board.clock_mhz, board.require_pins().max_baud_rate)
    return int(byte_count * _BITS_PER_BYTE * board.clock_mhz * 1e6 / generator.baud_rate)


def _fit_phase_accumulator(baud_rate: int, cycles_per_bit: float) -> BaudGenerator:
    phase_width = 2
    while True:
        phase_step = round(2**phase_width / cycles_per_bit)
        if abs(phase_step * cycles_per_bit / 2**phase_width - 1) <= _MAX_RATE_ERROR:
            return BaudGenerator(baud_rate, phase_width, phase_step)
        phase_width += 1
