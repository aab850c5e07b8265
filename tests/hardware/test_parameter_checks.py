"""Each hand-written module rejects invalid parameters at elaboration, in every open tool."""

import re
import subprocess
from pathlib import Path

import pytest

import tritflow_hw
from tritflow_hw.codegen.systemverilog import render_template
from tritflow_hw.target.families.generic import GENERIC
from tritflow_hw.toolchain.discovery import find_tool

PACKAGE_DIRECTORY = Path(tritflow_hw.__file__).parent
# The key is the module's name without its prefix, after "xilinx/" for a primitive body.
SOURCES = {
    ("xilinx/" if path.parent.name == "xilinx" else "") + path.name.split(".")[0][9:]: path
    for path in sorted(PACKAGE_DIRECTORY.rglob("tritflow_*.sv*"))
    if re.search(r"^\s+parameter ", path.read_text(), re.MULTILINE)
}
# Every value of these is valid, as they are used modulo a power of two.
UNCONSTRAINED = {"INITIAL_VALUE", "OFFSET", "INPUT_OFFSET", "OUTPUT_OFFSET"}

# For each constraint that is more than a pair of constant bounds, changes to the default parameters
# that violate it. The key is the module and the start of the message.
VIOLATIONS = {
    ("adder", "A_SHIFT must be from"): {"A_SHIFT": 9},
    ("adder", "B_SHIFT must be from"): {"B_SHIFT": 9},
    ("adder", "A_SHIFT must be 0"): {"A_SHIFT": 1, "B_SHIFT": 1},
    ("argmax", "INDEX_WIDTH must be at least $"): {"LOGIT_COUNT": 3},
    ("byte_packer", "LANE_COUNT"): {"LANE_COUNT": 3},
    ("column_buffer", "ROW_WIDTH must be at least $"): {"ROW_COUNT": 65},
    ("column_buffer", "SLOT_WIDTH must be at least $"): {"COLUMN_COUNT": 129},
    ("column_buffer", "STEP"): {"STEP": 65},
    ("counter", "INDEX_WIDTH must be at least $"): {"COUNT": 5, "INDEX_WIDTH": 2},
    ("doppler_transform", "HOP"): {"HOP": 129},
    ("doppler_transform", "POINTER_WIDTH"): {"POINTER_WIDTH": 6},
    ("doppler_transform", "ZERO_BIN_INDEX"): {"ZERO_BIN_INDEX": 66},
    ("frame_reader", "ROW_WIDTH must be at least $"): {"ROW_COUNT": 65},
    ("frame_reader", "SLOT_WIDTH must be at least $"): {"COLUMN_COUNT": 129},
    ("input_port", "BYTES_PER_BEAT"): {"BYTES_PER_BEAT": 3},
    ("input_port", "WORD_WIDTH"): {"BYTES_PER_BEAT": 4, "WORD_WIDTH": 12},
    ("input_port", "ELEMENT_COUNT"): {"BYTES_PER_BEAT": 2, "ELEMENT_COUNT": 3},
    ("input_port", "MIN_VALUE"): {"MIN_VALUE": 2, "MAX_VALUE": 1},
    ("input_saturator", "MIN_VALUE"): {"MIN_VALUE": 2, "MAX_VALUE": 1},
    ("join", "LAST_FOLDS"): {"SEQUENTIAL": 1, "FOLD_COUNT": 2},
    ("link", "PHASE_STEP"): {"PHASE_STEP": 2},
    ("link", "SLOT_COUNT"): {"SLOT_COUNT": 6},
    ("link", "BYTES_PER_BEAT"): {"BYTES_PER_BEAT": 3},
    ("link_transmitter", "PHASE_STEP"): {"PHASE_STEP": 2},
    ("logit_score", "INDEX_WIDTH must be at least $"): {"LOGIT_COUNT": 3},
    ("output_port", "OFFSET"): {"OFFSET": -64},
    ("output_port", "PLANE_COUNT"): {"LOGIT_COUNT": 5, "PLANE_COUNT": 2},
    ("output_port", "DEPTH must be at least"): {"DEPTH": 4},
    ("output_port", "DEPTH must be a multiple"): {"PLANE_COUNT": 2, "DEPTH": 5},
    ("packet_buffer", "SLOT_COUNT"): {"SLOT_COUNT": 6},
    ("pixel_multiplier", "ROW_SEGMENT_COUNT"): {"ROW_SEGMENT_COUNT": 2},
    ("pixel_multiplier", "COLUMN_SEGMENT_COUNT"): {"COLUMN_SEGMENT_COUNT": 2},
    ("ram", "ADDRESS_WIDTH must be at least $"): {"ADDRESS_WIDTH": 4},
    ("ram", "REGISTERED"): {"BLOCK_RAM": 1, "REGISTERED": 0},
    ("range_gate", "SUM_WIDTH"): {"SUM_WIDTH": 33},
    ("repeater", "LAST_COUNT"): {"LAST_COUNT": 3},
    ("repeater", "INDEX_WIDTH"): {"INDEX_WIDTH": 2},
    ("segment_counter", "SEGMENT_COUNT"): {"SEGMENT_COUNT": 5},
    ("segment_counter", "SEGMENT_ENDS"): {"SEGMENT_COUNT": 2},
    ("segment_counter", "INDEX_WIDTH must be at least $"): {
        "SEGMENT_COUNT": 3,
        "SEGMENT_ENDS": "96'h3_00000001_00000000",
        "INDEX_WIDTH": 1,
    },
    ("serializer", "LAST_COUNT"): {"LAST_COUNT": 3},
    ("sliding_window", "PART_COUNT"): {"PART_COUNT": 3},
    ("token_decoder", "BYTES_PER_BEAT"): {"BYTES_PER_BEAT": 3},
    ("uart_receiver", "PHASE_STEP"): {"PHASE_STEP": 2},
    ("upsampler", "RUN_LENGTH"): {"GROUP_LENGTH": 6, "RUN_LENGTH": 2},
    ("xilinx/product_adder", "A_POSITIVE"): {"A_POSITIVE": 4},
    ("xilinx/product_adder", "B_POSITIVE"): {"B_POSITIVE": 2},
    ("xilinx/product_adder", "C_POSITIVE must"): {"C_POSITIVE": 16, "C_NEGATIVE": 16},
    ("xilinx/product_adder", "A_WIDTH must equal"): {"C_POSITIVE": 16, "A_WIDTH": 7},
    ("xilinx/product_adder", "C_POSITIVE and"): {"C_POSITIVE": 1},
}

# Here the tool stops earlier, with its own error for a zero size. Another tool fires the check.
PREEMPTED = {
    "iverilog": {"accumulator": {"LANE_COUNT", "SUM_WIDTH"}},
    "verilator": {
        "accumulator": {"LANE_COUNT", "SUM_WIDTH"},
        "pixel_multiplier": {"FACTOR_WIDTH"},
        "ram": {"DEPTH"},
        "serializer": {"COUNT"},
    },
    "yosys": {
        "join": {"OPERAND_COUNT"},
        "pixel_multiplier": {"FACTOR_WIDTH"},
        "xilinx/product_adder": {"A_WIDTH", "SUM_WIDTH"},
        "xilinx/ternary_adder": {"SUM_WIDTH"},
    },
}


def list_messages(module):
    return re.findall(r'\$error\("([^"]*)"\);', SOURCES[module].read_text())


def list_violations(module, message):
    if match := re.fullmatch(r"(\w+) must be at least (\d+)", message):
        return [{match[1]: int(match[2]) - 1}]
    if match := re.fullmatch(r"(\w+) must be from (\d+) to (\d+)", message):
        return [{match[1]: int(match[2]) - 1}, {match[1]: int(match[3]) + 1}]
    [parameters] = (
        parameters
        for (name, start), parameters in VIOLATIONS.items()
        if name == module and message.startswith(start)
    )
    return [parameters]


def elaborate_module(tool, module, parameters, directory):
    """Return the tool's output, which must be an error, for an instance with `parameters`."""
    path = SOURCES[module]
    text = path.read_text()
    if module == "ram":
        text = render_template("tritflow_ram.sv", GENERIC.cost_model.cells)
    (directory / "module.sv").write_text(text.replace("{{ ram_attribute }}", "keep"))
    settings = ", ".join(f".{name}({value})" for name, value in parameters.items())
    instance = f"{path.name.split('.')[0]} #({settings}) instance0 ();"
    (directory / "top.sv").write_text(f"module top;\n  {instance}\nendmodule\n")
    sources = "module.sv", "top.sv"
    arguments = {
        "iverilog": ["-g2012", "-i", "-t", "null", "-s", "top", *sources],
        "verilator": [
            "--lint-only",
            "-Wno-MODMISSING",
            "-Wno-PINMISSING",
            "--top",
            "top",
            *sources,
        ],
        "yosys": ["-q", "-p", "hierarchy -top top", *sources],
    }[tool]
    result = subprocess.run(
        [find_tool(tool), *arguments], cwd=directory, capture_output=True, text=True, timeout=60
    )
    assert result.returncode != 0, parameters
    return result.stderr + result.stdout


@pytest.mark.parametrize("module", SOURCES)
def test_every_integer_parameter_has_a_check(module):
    names = set(re.findall(r"parameter int\s+(\w+)", SOURCES[module].read_text()))
    assert names - UNCONSTRAINED <= set(re.findall(r"\w+", " ".join(list_messages(module))))


@pytest.mark.parametrize(
    ("tool", "module"),
    [
        pytest.param(tool, module, marks=[pytest.mark.slow] * (tool != "iverilog"))
        for tool in PREEMPTED
        for module in SOURCES
        if (tool, module) != ("yosys", "overflow_check")  # It exists only in simulation.
    ],
)
def test_each_check_rejects_invalid_parameters(tool, module, tmp_path):
    unreported = set()
    for message in list_messages(module):
        for parameters in list_violations(module, message):
            output = elaborate_module(tool, module, parameters, tmp_path)
            if not re.search(rf"ERROR:.* {re.escape(message)}", output):
                unreported |= parameters.keys()
    assert unreported <= PREEMPTED[tool].get(module, set())
