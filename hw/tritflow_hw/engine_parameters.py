"""The parameters of a sequential engine's hardware. A loadable build stores them."""

import hashlib
import json

from tritflow_common.schema import StoredSchema
from tritflow_hw.integers import get_bit_width

_SUM_STAGE = 8  # The stage of an instruction in which a single lane's sum is in a register.


class EngineParameters(StoredSchema):
    """A width of 0 means that the engine has no such unit. `depths` is by table, and `memory`.

    A channel's `total` is `sum * multiplier + offset`, or without a multiplier
    `(sum << pre_shift) + offset`. `threshold_levels` is the depth of a binary search.
    """

    lane_count: int
    delta_width: int
    element_width: int
    accumulator_width: int
    total_width: int
    pre_shift: int
    multiplier_width: int
    uses_dsp: bool
    shift_width: int
    threshold_levels: int
    threshold_width: int
    has_rounding: bool
    has_maximum: bool
    has_doubling: bool
    column_width: int
    channel_width: int
    words_per_beat: int
    input_width: int
    input_low: int
    input_high: int
    input_offset: int
    input_bipolar: bool
    depths: dict[str, int]

    def get_address_width(self, name: str) -> int:
        return get_bit_width(self.depths[name] - 1)

    @property
    def engine_id(self) -> int:
        """A 32-bit hash. Engines with equal parameters run the same programs."""
        digest = hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).digest()
        return int.from_bytes(digest[:4], "little")

    @property
    def rotation_width(self) -> int:
        return (self.lane_count - 1).bit_length()

    @property
    def dsp_operand_widths(self) -> tuple[int, int]:
        """A DSP is signed, so the sum and the multiplier each gain a sign bit."""
        return self.accumulator_width + 1, self.multiplier_width + 1

    @property
    def sum_stage(self) -> int:
        """The stage of an END_CHANNEL instruction in which lane 0 enters the activation unit."""
        return _SUM_STAGE + (self.lane_count > 1)

    @property
    def product_latency(self) -> int:
        """The cycles from a sum to its total. A multiplier in LUTs has a stage for each bit."""
        return 2 if self.uses_dsp else max(1, self.multiplier_width)

    @property
    def total_latency(self) -> int:
        return self.product_latency + self.has_rounding

    @property
    def activation_latency(self) -> int:
        """The cycles from a sum to its code, which is not yet in a register."""
        return self.total_latency + max(1, self.threshold_levels)

    @property
    def write_stage(self) -> int:
        """The stage of an END_CHANNEL instruction in which its word is written."""
        return self.sum_stage + self.activation_latency + self.lane_count
