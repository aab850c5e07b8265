"""Verilator's lint with -Wall, on designs that together use every library module."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from random_graphs import GraphFactory, create_mixed_chain, create_random_graph
from random_networks import create_random_network, create_reference_like_network
from tritflow.api.compile import compile_model
from tritflow_hw import codegen
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_ir.ops import PixelMultiply, Upsample

LIBRARY_DIRECTORY = Path(codegen.__file__).with_name("library")


def assert_lint_clean(build):
    # The `verilator` command is a Perl script, which adds half to the time of a small design.
    verilator = find_tool("verilator").resolve().with_name("verilator_bin")
    command = [verilator, "--lint-only", "-Wall", "--top-module", build.top]
    result = subprocess.run([*command, *build.sources], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_reference_topology_and_a_graph_are_lint_clean_and_cover_the_library(tmp_path):
    used = set()
    designs = [
        (create_reference_like_network(side=16), cycles) for cycles in (32, 64, 256, 2048, 20_000)
    ]
    factory = GraphFactory(0, (2, 2, 1))
    factory.add_node(Upsample, [0], block=(2, 2))
    factory.add_node(PixelMultiply, [1], factors=np.tri(4, dtype=int) + 2)
    for network, cycles in (
        *designs,
        (factory.build_network(), None),
        (create_random_graph(3), None),
    ):
        build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
        assert_lint_clean(build)
        used |= {source.name for source in build.sources}
    library = {path.name.removesuffix(".j2") for path in LIBRARY_DIRECTORY.iterdir()}
    assert library <= used


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 10)) for s in range(200)]
)
def test_random_network_is_lint_clean(build_at_random_rate, seed):
    assert_lint_clean(build_at_random_rate(create_random_network(3000 + seed), seed))


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 4)) for s in range(100)]
)
def test_chain_with_mixed_weight_widths_is_lint_clean(build_at_random_rate, seed):
    assert_lint_clean(build_at_random_rate(create_mixed_chain(seed), seed))


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 6)) for s in range(100)]
)
def test_sequential_engine_is_lint_clean(tmp_path, seed):
    network = create_random_graph(seed) if seed % 2 else create_random_network(3000 + seed)
    options = {"fastest": True} if seed % 4 < 2 else {"cycles_per_frame": 2**30, "max_dsp": 0}
    is_loadable = seed % 3 == 0 and network.input_shape.size > 8
    assert_lint_clean(
        compile_model(network, tmp_path, architecture="sequential", loadable=is_loadable, **options)
    )
