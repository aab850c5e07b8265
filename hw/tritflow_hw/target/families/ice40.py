"""Lattice iCE40 devices. A logic cell, of one LUT4 and one flip-flop, is counted as a slice."""

from collections.abc import Iterable
from dataclasses import replace

from tritflow_hw.target.cost_model import AllocationPolicy, CarryChains, CostWeights, SliceUsage
from tritflow_hw.target.device import DeviceFamily, PartFormat, SynthesisFlow
from tritflow_hw.target.families.lut4 import (
    LUT4_ATTRIBUTES,
    LUT4_CELL_COSTS,
    LUT4_CONTROL_LUTS,
    Lut4CostModel,
)
from tritflow_hw.target.pll import PllLimits

# A flip-flop shares a cell only with a LUT that drives nothing else.
_UNPACKED_FLIP_FLOP_FRACTION = 0.7


class Ice40CostModel(Lut4CostModel):
    def estimate_slices(
        self, chains: Iterable[CarryChains], luts: float, flip_flops: float
    ) -> SliceUsage:
        usage = super().estimate_slices(chains, luts, flip_flops)
        cell_count = round(luts + _UNPACKED_FLIP_FLOP_FRACTION * flip_flops)
        return usage._replace(slices=max(usage.slices, cell_count))


_COST_MODEL = Ice40CostModel(
    cells=replace(
        LUT4_CELL_COSTS,
        dsp_port_widths=(16, 16),
        dsp_cascade_width=16,
        min_dsp_product_width=11,
        has_dsp_adder=True,
        attributes=replace(
            LUT4_ATTRIBUTES,
            distributed_ram='ram_style = "logic"',  # No LUT can be a RAM.
            single_port_ram='ram_style = "huge"',
        ),
    ),
    block_ram_shapes=((16, 256), (8, 512), (4, 1024), (2, 2048)),
    # The narrower shapes use the write masks of a 16K x 16 SPRAM.
    single_port_ram_shapes=((16, 16384), (8, 32768), (4, 65536)),
    luts_per_ram_cell=None,
    luts_per_slice=1,
    flip_flops_per_slice=1,
    weights=CostWeights(dsp=100, bram18=40, flip_flop=0.5),
    allocation=AllocationPolicy(
        min_luts_saved_per_dsp=20,
        min_luts_saved_per_bram18=40,
        min_luts_saved_per_spare_bram18=20,
        luts_per_spare_bram18=200,
        max_spare_bram18s=16,
    ),
    control_luts=LUT4_CONTROL_LUTS,
)

ICE40 = DeviceFamily(
    name="ice40",
    vendor="lattice",
    platform="standalone",
    part_format=PartFormat(
        r"iCE40(?P<device>UP[35]K|(?:LP|HX)[148]K)-(?P<package>[A-Z]{2,3}\d{2,3})[A-Z0-9]*",
        "iCE40UP5K-SG48",
    ),
    block_ram_name="BRAM4K",
    cost_model=_COST_MODEL,
    synthesis_flow=SynthesisFlow(
        architecture="iCE40",
        yosys_command="synth_ice40 -device u -dsp",
        luts_per_cell={"SB_LUT4": 1},
        flip_flops_per_cell={
            f"SB_DFF{edge}{enable}{reset}": 1
            for edge in ("", "N")
            for enable in ("", "E")
            for reset in ("", "R", "S", "SR", "SS")
        },
        dsps_per_cell={"SB_MAC16": 1},
        bram18s_per_cell={"SB_RAM40_4K": 1},
        single_port_rams_per_cell={"SB_SPRAM256KA": 1},
    ),
    max_lut_utilisation=0.85,
    max_slice_utilisation=0.9,
    pll=PllLimits(
        input_dividers=range(1, 17),
        multipliers=range(1, 129),
        output_dividers=(2, 4, 8, 16, 32, 64),
        reference_mhz=(10, 133),
        vco_mhz=(533, 1066),
        output_mhz=(16, 275),
    ),
)
