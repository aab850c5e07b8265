import dataclasses
import os
import shutil

import pytest

from random_networks import SAME_3X3, ChainFactory, requantiser
from tritflow.api.compile import compile_model
from tritflow_hw.build import Build
from tritflow_ir.quantiser import InputQuantiser

METACHARACTER_CLASS_NAME = '<b>"; $x'


def create_decibel_network(seed):
    """Return a network with float inputs, 35 bytes padded to whole beats, and scaled logits."""
    chain = ChainFactory(seed, (5, 7, 1), InputQuantiser(scale=0.25, zero_point=240.0))
    network = chain.conv(2, SAME_3X3, requantiser()).dense(3).network()
    return dataclasses.replace(
        network,
        classes=("walk", "café", METACHARACTER_CLASS_NAME),
        output_scale=(0.01, 0.02, 0.01),
        output_offset=0.5,
    )


@pytest.fixture(scope="session")
def network():
    return create_decibel_network(0)


@pytest.fixture(scope="session")
def build(network, tmp_path_factory):
    directory = tmp_path_factory.mktemp("a board's $build")
    return compile_model(network, directory, cycles_per_frame=20)


@pytest.fixture(scope="session")
def other_build(tmp_path_factory):
    """The same ports and timing as `build`, with other weights."""
    directory = tmp_path_factory.mktemp("other")
    return compile_model(create_decibel_network(1), directory, cycles_per_frame=20)


@pytest.fixture
def build_copy(build, tmp_path):
    """A mutable copy of `build`."""
    return Build.open(shutil.copytree(build.folder, tmp_path / "my [own] build"))


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    """Return a function that installs a shell script first on PATH under a program's name."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install_stub(name, script):
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)

    return install_stub
