"""`Accelerator.load`, over the UART of the board's RTL and over the emulated PYNQ's DMA."""

import dataclasses
import shutil

import numpy as np
import pytest

from random_networks import SAME_3X3, ChainFactory, requantiser
from simulated_port import SimulatedPort, connect_accelerator
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate
from tritflow_common.errors import TritflowError
from tritflow_common.loader_protocol import IMAGE_FILE, ProgramIdentity
from tritflow_hw.frames import trial_frames
from tritflow_sim.emulator.standalone.pins import BoardSimulator, compile_board


def create_network(seed, shape, classes):
    chain = ChainFactory(seed, shape).conv(2, SAME_3X3, requantiser(multiplier_bits=1))
    return dataclasses.replace(chain.dense(len(classes)).network(), classes=classes)


FIRST = create_network(0, (4, 4, 1), ("a", "b", "c"))
SECOND = create_network(1, (3, 4, 1), ("walk", "fall"))


def compile_pair(directory, board):
    first = compile_model(FIRST, directory / "first", board=board, loadable=True, fps=10)
    return first, compile_model(SECOND, directory / "second", engine=first)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return compile_pair(tmp_path_factory.mktemp("loading"), "icebreaker")


@pytest.fixture
def port(builds):
    return SimulatedPort(BoardSimulator(builds[0], compile_board(builds[0]), seed=1))


def assert_runs(accelerator, network):
    frames = trial_frames(network, 3, seed=7)
    np.testing.assert_array_equal(accelerator.integer_logits(frames), network.run(frames))
    assert tuple(accelerator.classes) == network.classes


def test_load_replaces_the_model_and_reads_its_identity_back(builds, port):
    first, second = builds
    accelerator = connect_accelerator(first, port)
    expected = ProgramIdentity.from_image((second.folder / IMAGE_FILE).read_bytes())
    assert accelerator.load(second.folder) == accelerator.read_identity() == expected
    assert_runs(accelerator, SECOND)
    # A later connection finds the other model in the hardware, and loads its own.
    assert_runs(connect_accelerator(first, port), FIRST)
    assert_runs(connect_accelerator(second, port), SECOND)


@pytest.mark.parametrize("fault", ["corrupt", "truncated", "interrupted"])
def test_failed_load_raises_and_the_next_call_is_right(builds, port, fault):
    first, second = builds
    accelerator = connect_accelerator(first, port)
    size = (second.folder / IMAGE_FILE).stat().st_size
    for fault_index in 5, 40, size - 20:

        def alter_byte(index, value, fault_index=fault_index):
            if index == fault_index and fault == "interrupted":
                raise KeyboardInterrupt
            if index >= fault_index and fault == "truncated":
                return b""
            return bytes([value ^ (index == fault_index)])

        port.inject_faults(alter_sent=alter_byte)
        with pytest.raises(KeyboardInterrupt if fault == "interrupted" else TritflowError):
            accelerator.load(second.folder)
        port.inject_faults()
        assert_runs(accelerator, FIRST)


def test_load_rejects_other_files(builds, port, tmp_path):
    first, second = builds
    accelerator = connect_accelerator(first, port)
    corrupt = shutil.copytree(second.folder, tmp_path / "corrupt")
    (corrupt / IMAGE_FILE).write_bytes((second.folder / IMAGE_FILE).read_bytes()[:-1])
    foreign = compile_model(SECOND, tmp_path / "foreign", board="icebreaker", loadable=True)
    for directory, message in [
        (tmp_path, "expected a build compiled with --engine"),
        (corrupt, "program.bin is corrupt"),
        (foreign.folder, "for another engine"),
    ]:
        with pytest.raises(TritflowError, match=message):
            accelerator.load(directory)
        assert_runs(accelerator, FIRST)


@pytest.mark.slow
def test_load_on_pynq(tmp_path):
    first, second = compile_pair(tmp_path, "pynq-z2")
    script = tmp_path / "load.py"
    script.write_text(
        "import sys\nfrom tritflow_driver import Accelerator\n"
        "accelerator = Accelerator()\n"
        "assert accelerator.load(sys.argv[1]) == accelerator.read_identity()\n"
        "assert accelerator.classes.tolist() == ['walk', 'fall']\n"
    )
    emulate(first, script, [str(second.folder)])
