"""Formal proofs of the stream blocks at small sizes, with Yosys and ABC."""

from pathlib import Path

import pytest

from tritflow_hw.codegen.systemverilog import collect_library_files
from tritflow_hw.processes import run_tool
from tritflow_hw.target.families.generic import GENERIC
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import run_yosys

PROPERTIES = Path(__file__).with_name("properties.sv")
LIBRARY = collect_library_files(PROPERTIES.read_text(), GENERIC.cost_model.cells)

# With -zinit, a register that has no initial value starts from a free input.
AIGER_EXPORT_SCRIPT = """
read_verilog -formal -sv properties.sv
chparam {settings} {top}
prep -flatten -nordff -top {top}
chformal -assert -remove t:$check c:*{group}_* %d
select -assert-any t:$check r:FLAVOR=assert %i
memory_map; async2sync; chformal -lower; techmap; opt_clean; setundef -undriven -anyseq
opt -fast -keepdc -noff; dffunmap; aigmap; opt_clean
write_aiger -I -B -zinit proof.aig
"""

# Both engines reach a fixed point, so no proof is bounded. The ports' pointers and credits
# need BDDs, as PDR does not converge on them. The join's are faster with BDDs.
PDR = "pdr -q", "Property proved"
BDD = "&get; &reachy", "proved unreachable"

CASES = {
    "ports": ("prove_ports", {"FRAME_BYTES": 2, "MAX_FRAMES": 1}),
    "two frames in flight": ("prove_ports", {"FRAME_BYTES": 2, "MAX_FRAMES": 2}),
    "one-beat frames": ("prove_ports", {"FRAME_BYTES": 1, "MAX_FRAMES": 2}),
    "rate-limited input": ("prove_ports", {"FRAME_BYTES": 2, "INTERVAL": 3, "MAX_FRAMES": 1}),
    "two bytes per beat": ("prove_ports", {"BYTES_PER_BEAT": 2, "FRAME_BYTES": 3, "MAX_FRAMES": 1}),
    "odd-depth ports": ("prove_ports", {"FRAME_BYTES": 2, "MAX_FRAMES": 1, "DEPTH": 3}),
    "transposed": ("prove_ports", {"FRAME_BYTES": 4, "PLANE_COUNT": 2, "MAX_FRAMES": 1}),
    "fifo": ("prove_fifo", {"DEPTH": 4, "INTERVAL": 2}),
    "odd-depth fifo": ("prove_fifo", {"DEPTH": 3, "INTERVAL": 3}),
    "join": ("prove_join", {"ROW_COUNT": 2}),
    "folded join": ("prove_join", {"DEPTH": 4, "FOLD_COUNT": 2, "PIXEL_INTERVAL": 2}),
    "undelayed join": ("prove_join", {"DEPTH": 4, "START_DELAY": 0, "FRAME_INTERVAL": 1}),
    "sequential join": ("prove_join", {"FOLD_COUNT": 3, "FIRST_OPERAND_FOLDS": 2}),
    "second operand": ("prove_join", {"FOLD_COUNT": 3, "FIRST_OPERAND_FOLDS": 1, "OPERAND": 1}),
    "serializer": ("prove_serializer", {"COUNT": 3, "INTERVAL": 2}),
    "five-word serializer": ("prove_serializer", {"COUNT": 5, "INTERVAL": 1}),
    "window": (
        "prove_sliding_window",
        {"LINE_LENGTH": 4, "TAP_COUNT": 3, "FIRST_POSITION": 1, "OUTPUT_COUNT": 4},
    ),
    "strided window": (
        "prove_sliding_window",
        {"LINE_LENGTH": 5, "FIRST_POSITION": 1, "STRIDE": 2, "OUTPUT_COUNT": 3},
    ),
    "cropping window": (
        "prove_sliding_window",
        {"LINE_LENGTH": 6, "TAP_COUNT": 2, "FIRST_POSITION": 3, "OUTPUT_COUNT": 2},
    ),
    "wide window": (
        "prove_sliding_window",
        {"LINE_LENGTH": 3, "TAP_COUNT": 5, "FIRST_POSITION": 2, "OUTPUT_COUNT": 3},
    ),
}
QUICK_CASES = "ports", "transposed", "fifo", "join", "serializer", "window"


def prove_property(directory, case, group, library):
    sources = [directory / name for name in library]
    for source in sources:
        source.write_text(library[source.name])
    top, parameters = CASES[case]
    engine, success = BDD if top in ("prove_ports", "prove_join") and group != "hold" else PDR
    settings = " ".join(f"-set {name} {value}" for name, value in parameters.items())
    (directory / PROPERTIES.name).write_bytes(PROPERTIES.read_bytes())
    run_yosys(
        sources, AIGER_EXPORT_SCRIPT.format(top=top, settings=settings, group=group), directory
    )
    script = f"read_aiger proof.aig; fold; strash; orpos; dc2; scleanup; {engine} -T 300"
    log = run_tool([find_tool("yosys").with_name("yosys-abc"), "-c", script], directory)
    proved, refuted = success in log, "was asserted in frame" in log
    assert proved != refuted, log
    return proved


@pytest.mark.parametrize("group", ["hold", "count", "order"])
@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case in QUICK_CASES else pytest.mark.slow) for case in CASES],
)
def test_data_is_held_and_no_beat_is_lost_duplicated_or_reordered(tmp_path, case, group):
    assert prove_property(tmp_path, case, group, LIBRARY)


@pytest.mark.parametrize(
    ("case", "group", "block", "old", "new"),
    [
        ("ports", "hold", "output_port", "!m_axis_tvalid || m_axis_tready", "1'b1"),
        ("ports", "count", "input_port", "ready_d && !full_d", "ready_d"),
        ("ports", "order", "output_port", "fetched_last_q && last_in_batch", "last_in_batch"),
        ("ports", "order", "output_port", "s(logit_read_pointer)", "s(logit_read_pointer ^ 1'b1)"),
        ("transposed", "order", "output_port", "LOGIT_COUNT : PLANE_COUNT", "LOGIT_COUNT : 1"),
        ("ports", "order", "input_port", "if (accept) beat_q", "if (last_beat) beat_q"),
        ("fifo", "count", "fifo", "ready && available", "ready"),
        ("join", "count", "join", "&(available | ~selected)", "|available"),
        ("join", "order", "queue", "(read_address_q)", "(read_pointer)"),
        *(
            pytest.param(*fault, marks=pytest.mark.slow)
            for fault in [
                ("join", "count", "join", "ready_q && all_available", "all_available"),
                ("join", "hold", "queue", ".read(out_valid)", ".read(1'b1)"),
                ("sequential join", "order", "join", "fire ? selected", "fire ? ~selected"),
            ]
        ),
        ("serializer", "order", "serializer", "select_q <= index", "select_q <= ~index"),
        ("window", "order", "sliding_window", "if (pad_q)", "if (1'b0)"),
    ],
)
def test_injected_fault_refutes_the_property(tmp_path, case, group, block, old, new):
    """The assumptions do not make the proofs vacuous."""
    text = LIBRARY[f"tritflow_{block}.sv"]
    assert old in text
    assert not prove_property(
        tmp_path, case, group, LIBRARY | {f"tritflow_{block}.sv": text.replace(old, new)}
    )
