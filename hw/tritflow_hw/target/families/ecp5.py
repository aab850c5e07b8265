"""Lattice ECP5 devices."""

from tritflow_hw.target.cost_model import AllocationPolicy, CostWeights
from tritflow_hw.target.device import DeviceFamily, PartFormat, SynthesisFlow
from tritflow_hw.target.families.lut4 import LUT4_CELL_COSTS, LUT4_CONTROL_LUTS, Lut4CostModel
from tritflow_hw.target.pll import PllLimits

ECP5_COST_MODEL = Lut4CostModel(
    cells=LUT4_CELL_COSTS,
    block_ram_shapes=((36, 512), (18, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384)),
    luts_per_ram_cell=6,
    luts_per_slice=2,
    flip_flops_per_slice=2,
    weights=CostWeights(dsp=90, bram18=60, flip_flop=0.2),
    allocation=AllocationPolicy(
        min_luts_saved_per_dsp=16,
        min_luts_saved_per_bram18=120,
        min_luts_saved_per_spare_bram18=24,
        luts_per_spare_bram18=700,
        max_spare_bram18s=8,
    ),
    control_luts=LUT4_CONTROL_LUTS,
)

ECP5 = DeviceFamily(
    name="ecp5",
    vendor="lattice",
    platform="standalone",
    part_format=PartFormat(
        r"LFE5U(?P<serdes>M|M5G)?-(?P<size>12|25|45|85)F-(?P<speed>[678])"
        r"(?P<package>BG(?:256|381|554|756)|MG285|TG144)[CI]?",
        "LFE5U-85F-6BG381C",
    ),
    block_ram_name="BRAM18",
    cost_model=ECP5_COST_MODEL,
    synthesis_flow=SynthesisFlow(
        architecture="ECP5",
        yosys_command="synth_ecp5",
        # A distributed RAM's write port occupies two LUT sites beside the four that store it.
        luts_per_cell={"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
        flip_flops_per_cell={"TRELLIS_FF": 1},
        dsps_per_cell={"MULT18X18D": 1},
        bram18s_per_cell={"DP16KD": 1, "PDPW16KD": 1},
    ),
    max_lut_utilisation=0.8,
    max_slice_utilisation=0.9,
    pll=PllLimits(
        input_dividers=range(1, 129),
        multipliers=range(1, 129),
        output_dividers=range(1, 129),
        reference_mhz=(10, 400),
        vco_mhz=(400, 800),
        output_mhz=(3.125, 400),
    ),
)
