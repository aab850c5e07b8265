"""Generated RTL keeps to the size limits and the attributes of the synthesis tools."""

import json
import re
import subprocess

import pytest

from random_networks import create_perceptron, create_reference_like_network, create_tiny_network
from tritflow.api.compile import compile_model
from tritflow_hw.codegen.systemverilog import WORDS_PER_INITIAL_BLOCK
from tritflow_hw.frames import trial_frames
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import run_yosys
from tritflow_sim.icarus import check_frames
from tritflow_sim.traffic import Traffic


def read_rtl(build):
    return "".join(source.read_text() for source in build.sources)


def get_array_sizes(build, directory):
    """Return the bit count of each memory that Yosys elaborates."""
    run_yosys(build.sources, f"hierarchy -top {build.top}; proc; write_json rtl.json", directory)
    modules = json.loads((directory / "rtl.json").read_text())["modules"].values()
    return [
        m["width"] * m["size"] for module in modules for m in module.get("memories", {}).values()
    ]


@pytest.mark.parametrize("block_ram", [False, True])
@pytest.mark.parametrize("max_array_bits", [5, 100])  # Banks of rows, and column slices.
def test_split_memories_are_within_the_limit_and_bit_exact(
    tmp_path, patch_cost_model, max_array_bits, block_ram
):
    patch_cost_model("cells", max_array_bits=max_array_bits)
    if block_ram:
        patch_cost_model("allocation", min_luts_saved_per_bram18=0)
    else:  # With primitives, only a much deeper ROM in LUTs is an array.
        patch_cost_model("cells", primitive_library=None)
    network = create_reference_like_network(side=6, widths=(4, 8), classes=8)
    build = compile_model(
        network, tmp_path / "build", cycles_per_frame=400, architecture="dataflow"
    )

    assert ("_rom_bank1" if max_array_bits == 5 else "_rom_slice1") in read_rtl(build)
    assert max(get_array_sizes(build, tmp_path)) <= max_array_bits
    check_frames(build, network, trial_frames(network, 3), Traffic.rough())
    lint = [find_tool("verilator"), "--lint-only", "-Wall", "--top-module", build.top]
    subprocess.run([*lint, *build.sources], check=True)


def test_large_rom_has_arrays_within_the_vivado_limit_and_short_initial_blocks(tmp_path):
    network = create_perceptron(inputs=800, widths=(700,))
    rtl = read_rtl(
        compile_model(network, tmp_path, cycles_per_frame=20_000, architecture="dataflow")
    )

    arrays = re.findall(r"logic \[(\d+):0\] \w+\[(\d+)\];", rtl)
    sizes = [(int(msb) + 1) * int(depth) for msb, depth in arrays]
    assert max(sizes) <= 1_000_000 < sum(sizes)
    blocks = re.findall(r"initial begin(.*?)\bend\b", rtl, re.DOTALL)
    assert max(block.count(";") for block in blocks) <= WORDS_PER_INITIAL_BLOCK


def test_memories_and_multipliers_have_vivado_attributes(tmp_path):
    rtl = read_rtl(
        compile_model(
            create_tiny_network(), tmp_path, cycles_per_frame=200, architecture="dataflow"
        )
    )

    assert "distributed" in set(re.findall(r'rom_style = "(\w+)"', rtl)) <= {"block", "distributed"}
    products = re.findall(r"(\w+) <= .* \* ", rtl)
    assert products
    assert sorted(products) == sorted(re.findall(r'use_dsp = "yes" \*\) logic \S+ (\w+);', rtl))
