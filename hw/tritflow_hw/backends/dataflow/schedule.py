"""The contract between blocks: the contents of a beat, and the cycle of each beat.

A stream is `valid` and `data`, with data one cycle after valid and no backpressure. Its schedule
gives the cycle of every beat when frames arrive back to back. The input is rate-limited to the
schedule, and every block keeps this invariant: beats may be late, but are never closer together
than scheduled. A buffer that is deep enough for the schedule is thus deep enough for any input.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tritflow_ir.types import Integers, Shape

ROWS, COLUMNS, CHANNELS = range(3)
ZERO_ELEMENT = -1  # In `BlockInstance.input_indices`, a constant zero.


class InfeasibleScheduleError(Exception):
    """A candidate cannot sustain the frame period. The search discards it."""


class BlockInstance(NamedTuple):
    """A block, and the elements of the previous block's beat that form its input."""

    block: Any
    input_indices: Integers


@dataclass(frozen=True, eq=False)
class Schedule:
    """A stream of the feature map `shape`, and the block `instances` that produce it.

    Both arrays have a feature map's axes: `beat_cycles` spans the beats of a frame, and
    `element_indices` gives the index in `data` of each element of a beat, an unsigned code of
    `bit_width` bits. If `is_held`, `data` is stable until the next beat. A block may spread its
    outputs over at most `latency_budget_cycles` after a frame's last beat.
    """

    shape: Shape
    element_indices: Integers
    beat_cycles: Integers
    frame_period: int
    latency_budget_cycles: int
    bit_width: int
    is_held: bool = True
    instances: tuple[BlockInstance, ...] = field(default=(), repr=False)
    cached_min_beat_interval: int | None = None

    @property
    def pixel_count(self) -> int:
        """The pixels in one beat."""
        return self.element_indices.shape[COLUMNS]

    @property
    def lane_count(self) -> int:
        """The channels in one beat."""
        return self.element_indices.shape[CHANNELS]

    @property
    def element_count(self) -> int:
        """The elements in one beat."""
        return self.element_indices.size

    @property
    def beat_shape(self) -> tuple[int, ...]:
        return self.element_indices.shape

    @property
    def fold_count(self) -> int:
        """The beats over which a pixel's channels are spread."""
        return self.beat_cycles.shape[CHANNELS]

    @property
    def min_beat_interval(self) -> int:
        interval = self.cached_min_beat_interval or int(self.compute_beat_intervals().min())
        vars(self)["cached_min_beat_interval"] = interval
        return interval

    def append_block(
        self, block: object, *, input_indices: Integers | None = None, **changes: Any
    ) -> Schedule:
        """Return the output of `block`, which by default keeps the elements in row-major order."""
        indices = self.element_indices if input_indices is None else input_indices
        changes.setdefault("element_indices", get_row_major_indices(*self.beat_shape))
        changes.setdefault("is_held", True)
        instance = BlockInstance(block, indices.ravel())
        return self.replace_fields(instances=(*self.instances, instance), **changes)

    def replace_fields(self, **changes: Any) -> Schedule:
        """A faster `dataclasses.replace`. New `beat_cycles` invalidate the cached interval."""
        schedule = object.__new__(Schedule)
        if "beat_cycles" in changes:
            changes.setdefault("cached_min_beat_interval", None)
        vars(schedule).update(vars(self), **changes)
        return schedule

    def delay_beats(self, cycles: int) -> Schedule:
        if not cycles:
            return self
        return self.replace_fields(
            beat_cycles=self.beat_cycles + cycles,
            cached_min_beat_interval=self.cached_min_beat_interval,
        )

    def __eq__(self, other: object) -> bool:
        """Equal schedules have the same successors, whichever `instances` produce them."""
        return (
            isinstance(other, Schedule)
            and self._get_hash_key() == other._get_hash_key()
            and np.array_equal(self.beat_cycles, other.beat_cycles)
            and np.array_equal(self.element_indices, other.element_indices)
        )

    def __hash__(self) -> int:
        return hash(self._get_hash_key())

    def _get_hash_key(self) -> tuple[object, ...]:
        shapes = self.shape, self.element_indices.shape, self.beat_cycles.shape
        timing = self.beat_cycles.item(-1), self.frame_period, self.latency_budget_cycles
        return *shapes, *timing, self.bit_width, self.is_held

    def compute_beat_intervals(self) -> Integers:
        """Return the cycles from each beat to the next. The last is to the next frame's first."""
        cycles = self.beat_cycles.ravel()
        intervals = np.empty_like(cycles)
        np.subtract(cycles[1:], cycles[:-1], out=intervals[:-1])
        intervals[-1] = cycles[0] + self.frame_period - cycles[-1]
        return intervals.reshape(self.beat_cycles.shape)

    def compute_split_interval(self, part_count: int) -> int:
        """Return the longest interval at which each beat can become `part_count` beats."""
        return self.clamp_to_latency_budget(self.min_beat_interval // part_count, part_count)

    def clamp_to_latency_budget(self, interval: int, beat_count: int) -> int:
        """Shorten `interval` until `beat_count` beats fit `latency_budget_cycles`, or to 1."""
        if interval < 1:
            raise InfeasibleScheduleError(f"{beat_count=} does not fit between two input beats")
        return max(1, min(interval, self.latency_budget_cycles // beat_count))

    def compute_uniform_interval(self) -> int:
        """Return the longest read interval at which a FIFO drains before the next frame."""
        cycles = self.beat_cycles.ravel()
        first_cycle, last_cycle = cycles.item(0), cycles.item(-1)
        deadline = min(first_cycle + self.frame_period, last_cycle + self.latency_budget_cycles)
        if last_cycle - first_cycle == (len(cycles) - 1) * self.min_beat_interval:
            # The beats are uniform already, so the first or the last one sets the bound.
            return max(1, min((deadline - first_cycle) // len(cycles), deadline - last_cycle))
        # Floats are exact in this range, and faster to divide.
        intervals = np.subtract(deadline, cycles, dtype=float)
        intervals /= np.arange(len(cycles), 0, -1, dtype=float)
        return max(1, int(intervals.min()))


@lru_cache(maxsize=1024)
def get_row_major_indices(row_count: int, column_count: int, lane_count: int) -> Integers:
    shape = row_count, column_count, lane_count
    indices = np.arange(math.prod(shape)).reshape(shape)
    indices.flags.writeable = False
    return indices
