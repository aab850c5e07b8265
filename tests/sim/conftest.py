import shutil

import pytest

from random_networks import create_tiny_network
from tritflow.api.compile import compile_model
from tritflow_hw.build import Build


@pytest.fixture(scope="session")
def network():
    return create_tiny_network()


@pytest.fixture(scope="session")
def shared_build(network, tmp_path_factory):
    return compile_model(network, tmp_path_factory.mktemp("tiny"), cycles_per_frame=12)


@pytest.fixture
def build(shared_build, tmp_path):
    """A mutable copy, in a directory whose name has shell, make and Verilator metacharacters."""
    return Build.open(shutil.copytree(shared_build.folder, tmp_path / "my $HOME é; 'build'"))
