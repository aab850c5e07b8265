"""Gowin GW2A devices, whose logic and memories are sized like the ECP5's."""

from dataclasses import replace

from tritflow_hw.target.device import PartFormat, SynthesisFlow
from tritflow_hw.target.families.ecp5 import ECP5, ECP5_COST_MODEL

GOWIN_GW2A = replace(
    ECP5,
    name="gowin-gw2a",
    vendor="gowin",
    part_format=PartFormat(r"GW2AR?-LV18[A-Z0-9]+(/I\d)?", "GW2AR-LV18QN88C8/I7"),
    # A distributed RAM occupies all eight LUT sites of its logic block.
    cost_model=replace(ECP5_COST_MODEL, luts_per_ram_cell=8),
    synthesis_flow=SynthesisFlow(
        architecture="Gowin GW2A",
        yosys_command="synth_gowin -family gw2a -nowidelut",
        luts_per_cell={
            **dict.fromkeys(["LUT1", "LUT2", "LUT3", "LUT4", "ALU"], 1),
            **dict.fromkeys(["RAM16SDP1", "RAM16SDP2", "RAM16SDP4"], 8),
        },
        flip_flops_per_cell={
            f"DFF{reset}{enable}": 1 for reset in ("", "R", "S", "C", "P") for enable in ("", "E")
        },
        dsps_per_cell={"MULT9X9": 1, "MULT18X18": 1, "MULT36X36": 4},
        bram18s_per_cell=dict.fromkeys(["SP", "SPX9", "SDPB", "SDPX9B", "DPB", "DPX9B"], 1),
    ),
    max_lut_utilisation=0.7,
    max_slice_utilisation=0.8,
    pll=None,
)
