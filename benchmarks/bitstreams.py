"""The pretrained Glasgow model through `tritflow compile --fps 30` and `tritflow bitstream`, at
each board's oscillator frequency, with the host link and one placement seed. Logic is nextpnr's
count: logic cells on the iCE40, and LUT sites with the carry chains on the others. Block RAMs
include the link's buffer. The time is CPU time, with the tools already fetched. No board has
run these bitstreams.
"""

import resource

from benchmarks.measurement import Measurement
from tests.random_networks import create_edge_case_networks
from tritflow.api.bitstream import build_bitstream
from tritflow.api.compile import compile_model
from tritflow.pretrained import GLASGOW
from tritflow_hw.records import BitstreamRecord
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.open_flows import find_open_flow

TITLE = "Bitstreams from open tools"

_MIN_FPS = 30
# nextpnr's names for the sites that hold logic, and for a block RAM.
_CELL_TYPES = {
    "icebreaker": (["ICESTORM_LC"], "ICESTORM_RAM"),
    "ulx3s-85f": (["TRELLIS_COMB"], "DP16KD"),
    "tang-nano-20k": (["LUT4", "ALU"], "BSRAM"),
}


def run_benchmark(directory, is_trial):
    model = create_edge_case_networks()["one_byte"] if is_trial else GLASGOW
    for board in ["icebreaker"] if is_trial else _CELL_TYPES:
        build = compile_model(model, directory / board, board=board, fps=_MIN_FPS)
        find_tool("yosys"), find_tool(find_open_flow(build.board.device).nextpnr)
        start_seconds = _read_tool_seconds()
        build_bitstream(build)
        seconds = _read_tool_seconds() - start_seconds
        record, is_ice40 = build.read_current_record(BitstreamRecord), board == "icebreaker"
        used = {cell: usage.used for cell, usage in record.utilisation.items()}
        logic_types, block_ram_type = _CELL_TYPES[board]
        fps = record.clock_mhz * 1e6 / build.typed_manifest.cycles_per_frame
        yield Measurement(board, fps, column="Frames/s", at_least=_MIN_FPS)
        yield Measurement(
            board,
            sum(used.get(cell, 0) for cell in logic_types),
            column="Logic",
            at_most=1_200 if is_ice40 else None,
        )
        yield Measurement(board, used.get(block_ram_type, 0), column="Block RAMs")
        yield Measurement(
            board,
            record.achieved_clock_mhz,
            "MHz",
            column="Clock reached",
            at_least=record.clock_mhz,
        )
        yield Measurement(board, seconds, "s", column="Time", at_most=120 if is_ice40 else None)


def _read_tool_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
