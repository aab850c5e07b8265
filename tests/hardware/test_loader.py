"""The loader of a `loadable` build, through the top module's ports."""

import numpy as np
import pytest

from random_networks import SAME_3X3, ChainFactory, create_tiny_network, requantiser
from tritflow.api.compile import compile_model
from tritflow_common.errors import TritflowError
from tritflow_common.loader_protocol import IMAGE_FILE, LOADER_COMMAND, ProgramIdentity
from tritflow_hw.backends.sequential.dse import EngineExplorer
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.board import load_board
from tritflow_sim import testbench
from tritflow_sim.harness import compile_harness

MARKER = 2**31
NETWORK = create_tiny_network(0)


def create_other_topology():
    relu = requantiser(multiplier_bits=2)
    chain = ChainFactory(5, (4, 5, 1)).conv(2, SAME_3X3, relu)
    return chain.global_pool(relu).dense(2).network()


class Device:
    def __init__(self, build, seed=0):
        self.rng = np.random.default_rng(seed)
        self.testbench = testbench.Testbench(compile_harness(build, quick=True), 1, seed)

    def exchange_packet(self, data, *, has_last=True):
        inputs = np.zeros(len(data), testbench.BEAT_DTYPE)
        outputs = np.zeros(64, testbench.BEAT_DTYPE)
        inputs["last"][-1] = has_last
        for beats in inputs, outputs:
            beats["pause"] = self.rng.integers(0, 3, len(beats)) // 2
        sent, received = self.testbench.transfer_beats(
            np.frombuffer(data, np.uint8), inputs, outputs, timeout_cycles=4000, stop_at_last=True
        )
        assert len(sent) == len(inputs)
        return (received["word"] % 2**32).tolist()

    def load_image(self, image, **options):
        assert self.exchange_packet(LOADER_COMMAND) == [MARKER]
        return self.exchange_packet(image, **options)

    def assert_runs(self, network):
        frames = trial_frames(network, 3, 1)
        assert (
            self.exchange_packet(frames.tobytes()) == (network.run(frames) % 2**32).ravel().tolist()
        )


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return compile_model(NETWORK, tmp_path_factory.mktemp("loadable"), loadable=True)


@pytest.fixture(scope="module")
def image(build):
    return (build.folder / IMAGE_FILE).read_bytes()


@pytest.mark.parametrize("power_up_seed", range(6))
def test_bitstream_holds_the_first_model_and_its_identity(build, image, power_up_seed):
    device = Device(build, power_up_seed)
    device.assert_runs(NETWORK)
    assert device.load_image(b"?") == [1, *ProgramIdentity.from_image(image)]
    device.assert_runs(NETWORK)


@pytest.mark.parametrize(
    "network", [create_tiny_network(1), create_tiny_network(2), create_other_topology()]
)
def test_another_model_loads_and_survives_a_reset(build, image, tmp_path, network):
    other_image = (compile_model(network, tmp_path, engine=build).folder / IMAGE_FILE).read_bytes()
    identity, first_identity = map(ProgramIdentity.from_image, (other_image, image))
    assert identity.engine_id == first_identity.engine_id
    assert identity.model_id != first_identity.model_id
    device = Device(build)
    assert device.load_image(other_image) == [3, *identity]
    device.testbench.reset_design()
    device.assert_runs(network)
    assert device.load_image(b"?") == [1, *identity]


@pytest.mark.parametrize("fault", ["bit flip", "truncated", "extended", "reset"])
def test_faulty_load_leaves_no_program_and_the_next_load_is_right(build, image, fault):
    device = Device(build)
    for index in (8, 9, *device.rng.integers(10, len(image), 4), len(image) - 1):
        faulty = bytearray(image)
        faulty[index] ^= 1 << index % 8
        if fault == "reset":
            assert device.load_image(image[: index + 1], has_last=False) == []
            device.testbench.reset_design()
        else:
            faulty = {"bit flip": faulty, "truncated": image[: index + 1][: len(image) - 1]}.get(
                fault, image + image[:index]
            )
            assert device.load_image(faulty)[0] == 0
        assert device.exchange_packet(trial_frames(NETWORK, 2).tobytes()) == [MARKER]
        assert device.load_image(image)[0] == 3
        device.assert_runs(NETWORK)


def test_image_for_another_engine_changes_nothing(build, image):
    device = Device(build)
    foreign = image[:7] + bytes([image[7] ^ 1]) + bytes(len(image) - 8)
    assert device.load_image(foreign) == [1, *ProgramIdentity.from_image(image)]
    device.assert_runs(NETWORK)


def test_frame_that_starts_with_the_command_is_data(build):
    frames = trial_frames(NETWORK, 1)
    frames.reshape(-1)[: len(LOADER_COMMAND)] = list(LOADER_COMMAND)
    device = Device(build)
    assert device.exchange_packet(frames.tobytes()) == (NETWORK.run(frames)[0] % 2**32).tolist()
    assert device.exchange_packet(LOADER_COMMAND[:-1]) == [MARKER]
    device.assert_runs(NETWORK)


def test_model_that_does_not_fit_is_rejected_with_the_parameter(build, tmp_path):
    network = ChainFactory(0, (6, 6, 1)).conv(40, SAME_3X3, requantiser()).dense(3).network()
    with pytest.raises(TritflowError, match=r"does not fit that engine \(\w+.*needs \d+, but"):
        compile_model(network, tmp_path, engine=build)


def test_engine_must_be_loadable(tmp_path):
    fixed = compile_model(NETWORK, tmp_path / "fixed", architecture="sequential")
    with pytest.raises(TritflowError, match="engine: expected a build compiled with loadable"):
        compile_model(NETWORK, tmp_path / "other", engine=fixed)


@pytest.mark.parametrize(
    "option", [{"board": "icebreaker"}, {"clock_mhz": 50}, {"max_dsp": 0}], ids=str
)
def test_option_that_contradicts_the_engine_is_rejected(build, tmp_path, option):
    with pytest.raises(TritflowError, match=f"{next(iter(option))}: expected .* engine fixes"):
        compile_model(NETWORK, tmp_path, engine=build, **option)


def test_options_of_the_first_build_may_be_repeated(tmp_path):
    options = {"board": "icebreaker", "clock_mhz": 25, "max_dsp": 0}
    first = compile_model(NETWORK, tmp_path / "first", loadable=True, fps=30, **options)
    second = compile_model(NETWORK, tmp_path / "second", engine=first, **options)
    assert second.manifest["link"] == first.manifest["link"]


@pytest.mark.parametrize("multiplier_bits", range(12, 18))
def test_headroom_stays_within_max_dsp(multiplier_bits):
    chain = ChainFactory(0, (4, 4, 1)).conv(
        2, SAME_3X3, requantiser(multiplier_bits=multiplier_bits)
    )
    explorer = EngineExplorer(chain.network(), load_board("icebreaker"), max_dsp=1, loadable=True)
    assert explorer.find_smallest_design(10**6).resources.dsps <= 1
