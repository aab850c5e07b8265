"""An FPGA device, and the family whose cost model, limits and tool flow it uses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tritflow_hw.target.cost_model import CostModel, count_memory_blocks
from tritflow_hw.target.pll import PllLimits

# What surrounds the accelerator: a processor with a DMA, or only a UART and LEDs.
type Platform = Literal["pynq", "standalone"]


class SliceLayout(NamedTuple):
    """What one slice holds: a `carry_cell`, LUTs, and flip-flops of one control set."""

    carry_cell: str
    lut_count: int
    flip_flop_count: int


@dataclass(frozen=True, eq=False, kw_only=True)
class SynthesisFlow:
    """A Yosys command, and how much of each resource one cell of each type occupies."""

    architecture: str
    yosys_command: str
    luts_per_cell: Mapping[str, int]
    flip_flops_per_cell: Mapping[str, int]
    dsps_per_cell: Mapping[str, int]
    bram18s_per_cell: Mapping[str, int]
    single_port_rams_per_cell: Mapping[str, int] = field(default_factory=dict)
    slice_layout: SliceLayout | None = None


class PartFormat(NamedTuple):
    """The ordering codes of a family. The groups of `pattern` become place-and-route options."""

    pattern: str
    example: str

    def match_part(self, part: str) -> re.Match[str] | None:
        return re.fullmatch(self.pattern, part, re.ASCII | re.IGNORECASE)


class SinglePortMapping(NamedTuple):
    """Where a single-port RAM goes, and the synthesis attribute that puts it there."""

    attribute: str
    single_port_rams: int = 0
    bram18s: int = 0


@dataclass(frozen=True, kw_only=True)
class DeviceFamily:
    """The utilisation limits are the fractions of a device that can be used and still route.

    Every `bram18s` counts the family's own block RAMs, which output calls `block_ram_name`.
    """

    name: str
    vendor: Literal["amd", "lattice", "gowin"] | None
    platform: Platform | None  # None for portable RTL.
    part_format: PartFormat
    block_ram_name: str
    cost_model: CostModel
    synthesis_flow: SynthesisFlow
    max_lut_utilisation: float
    max_slice_utilisation: float
    pll: PllLimits | None = None  # None where only the oscillator can clock a standalone board.


@dataclass(frozen=True, kw_only=True)
class Device:
    part: str | None  # None for portable RTL.
    family: DeviceFamily
    luts: int
    flip_flops: int
    dsps: int
    bram18s: int
    single_port_rams: int = 0  # Large blocks that the bitstream cannot initialise.

    @property
    def slices(self) -> int:
        return self.luts // self.family.cost_model.luts_per_slice

    @property
    def resource_labels(self) -> dict[str, str]:
        """The name in output of each resource that the device has, by attribute."""
        labels = {
            "luts": "LUT",
            "flip_flops": "FF",
            "dsps": "DSP",
            "bram18s": self.family.block_ram_name,
            "single_port_rams": "SPRAM",
        }
        return {key: label for key, label in labels.items() if getattr(self, key)}

    def map_single_port_ram(self, bit_width: int, depth: int) -> SinglePortMapping:
        """Map a RAM with one address, no initial content, and no read in a cycle that writes.

        It goes to the single-port blocks if they can hold it, and otherwise to block RAM.
        """
        costs = self.family.cost_model
        attributes = costs.cells.attributes
        if self.single_port_rams:
            block_count = count_memory_blocks(bit_width, depth, costs.single_port_ram_shapes)
            if block_count <= self.single_port_rams:
                return SinglePortMapping(attributes.single_port_ram, single_port_rams=block_count)
        block_count = costs.count_block_rams(bit_width, depth)
        return SinglePortMapping(attributes.block_ram, bram18s=block_count)
