"""The driver against the real `tritflow_board` RTL, through its UART pins."""

import dataclasses
import itertools
import subprocess
import sys

import numpy as np
import pytest

from random_networks import SAME_3X3, ChainFactory, requantiser
from simulated_port import SimulatedPort, connect_accelerator
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate
from tritflow.cli import main
from tritflow.runtime.confidence import classify_logits
from tritflow.runtime.driver import Accelerator
from tritflow.runtime.transport import DROPPED_FRAME_MARKER
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_hw.platform.baud_rate import select_baud_generator
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_sim.emulator.standalone.pins import BoardSimulator, compile_board

ESCAPE = 0xA5


def create_network(seed, output_count=4, **fields):
    chain = ChainFactory(seed, (5, 7, 1))
    network = chain.conv(2, SAME_3X3, requantiser()).dense(output_count).network()
    return dataclasses.replace(network, **fields)


def balance_classes(network, scales):
    """Return `network` with `scales`, and offsets with which every class wins on some frames."""
    medians = np.median(network.run(trial_frames(network, 100)), axis=0)
    offsets = 0.123 * scales[0] - medians * scales
    return dataclasses.replace(network, output_scale=scales, output_offset=tuple(offsets.tolist()))


def connect(build, seed=1, **options):
    port = SimulatedPort(BoardSimulator(build, compile_board(build), seed=seed))
    return connect_accelerator(build, port, **options), port


@pytest.fixture(scope="module")
def network():
    return balance_classes(create_network(0), (0.011, -0.02, 0.013, 0.017))


@pytest.fixture(scope="module")
def build(network, tmp_path_factory):
    """Slower than its UART, so the link's buffer fills."""
    directory = tmp_path_factory.mktemp("a board's $build")
    return compile_model(network, directory, board="icebreaker", cycles_per_frame=3000)


@pytest.fixture(scope="module")
def frames(network):
    """Two blocks' worth, with escape bytes and what would be commands after them."""
    frames = trial_frames(network, 8)
    frames[2].flat[:8] = [ESCAPE, 0, ESCAPE, 2, ESCAPE, 3, ESCAPE, ESCAPE]
    frames[-1, -1] = ESCAPE
    return frames


def test_logits_match_for_any_batch_size(build, network):
    frames = trial_frames(network, 600)  # More than the buffer holds.
    for seed, frames_per_transfer in enumerate([None, 1, 3], start=1):
        accelerator, _ = connect(build, seed, frames_per_transfer=frames_per_transfer)
        for count in (0, 1, 7, 8, 29) if frames_per_transfer else (600,):
            actual = accelerator.integer_logits(frames[:count])
            np.testing.assert_array_equal(actual, network.run(frames[:count]))


def test_link_carries_truncated_frames_and_streams(build, network, frames):
    transport = connect(build)[0].transport
    for byte_count in 1, 34, 36, 254, 255:
        data = frames.tobytes()[:byte_count]
        reply = transport.exchange_packet(data, max_word_count=100, cycles=0)
        expected = [*network.run(frames[: byte_count // 35]).flat, DROPPED_FRAME_MARKER]
        assert reply.tolist() == expected
    for value in frames[:2].tobytes():
        transport.send_bytes(bytes([value]))
    words = transport.receive_words(8)
    assert [word.value for word in words] == network.run(frames[:2]).ravel().tolist()
    assert not any(word.last or word.user for word in words)


def create_fault(kind, position):
    def alter_byte(index, value):
        if kind == "truncated" and index >= position:
            return b""
        if index != position:
            return bytes([value])
        if kind == "interrupted":
            raise KeyboardInterrupt
        replacements = {
            "flipped": [value ^ 1 << position % 8],
            "lost": [],
            "inserted": [value ^ 0x55, value],
            "command": [ESCAPE, position // 3 % 4, value],
        }
        return bytes(replacements[kind])

    return alter_byte


@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("direction", ["sent", "received"])
@pytest.mark.parametrize(
    "kind", ["flipped", "lost", "inserted", "command", "truncated", "interrupted"]
)
def test_fault_raises_and_next_call_is_correct(build, network, frames, kind, direction, stride):
    accelerator, port = connect(build)
    expected = network.run(frames)
    port.inject_faults()
    accelerator.integer_logits(frames)
    byte_count = getattr(port, f"{direction}_count")
    positions = {*range(0, byte_count, stride), *range(byte_count - 7, byte_count, 2)}
    for position in sorted(positions):
        port.inject_faults(**{f"alter_{direction}": create_fault(kind, position)})
        error_type = KeyboardInterrupt if kind == "interrupted" else TritflowError
        with pytest.raises(error_type, match=r"^$|CRC-32|timed out|was reset"):
            accelerator.integer_logits(frames)
        port.inject_faults()
        np.testing.assert_array_equal(accelerator.integer_logits(frames[2:4]), expected[2:4])


@pytest.mark.parametrize("order", [(1, 2), (0, 2), (0, 0, 1, 2), (1, 0, 2)])
def test_lost_repeated_or_reordered_block_is_detected(build, network, order):
    accelerator, port = connect(build)
    frames, blocks, write = trial_frames(network, 16), [], port.write

    def write_in_order(block):
        blocks.append(block)
        if len(blocks) == 3:
            write(b"".join(blocks[index] for index in order))

    port.write = write_in_order
    with pytest.raises(TritflowError, match="board received corrupt"):
        accelerator.integer_logits(frames)


def test_corrupt_frame_never_reaches_the_accelerator(build, frames):
    accelerator, port = connect(build)
    port.inject_faults(alter_sent=create_fault("flipped", 3))
    accelerator.transport.send_bytes(frames[0].tobytes(), last=True)
    port.run_cycles(20_000)
    assert port.received_count == 9  # The ERROR message, and no logit.


def test_connecting_recovers_from_any_state(build, network, frames):
    """Earlier processes leave noise on the line, and replies in the port."""
    accelerator, port = connect(build)
    rng = np.random.default_rng(0)
    for _ in range(20):
        accelerator.transport.send_bytes(frames[::-1].tobytes(), last=True)
        port.write(rng.choice([ESCAPE, 0, 2, 3, 0xFF], rng.integers(8)).tolist())
        port.run_cycles(int(rng.integers(30_000)))
        accelerator.transport.reset()
        port.inject_faults(alter_sent=create_fault("flipped", int(rng.integers(10))))
        accelerator.transport.require_usable()
        port.inject_faults()
        np.testing.assert_array_equal(accelerator.integer_logits(frames), network.run(frames))


def test_reset_button_and_unplugged_port_are_reported(build, network, frames):
    accelerator, port = connect(build)
    port.run_cycles(100)
    for port.board.is_button_pressed in True, False:
        port.run_cycles(1000)
    with pytest.raises(TritflowError, match="the board was reset"):
        accelerator.integer_logits(frames)
    np.testing.assert_array_equal(accelerator.integer_logits(frames), network.run(frames))

    def fail_to_write(index, value):
        raise OSError("device disconnected")

    port.inject_faults(alter_sent=fail_to_write)
    with pytest.raises(TritflowError, match="serial port failed: device disconnected"):
        accelerator.integer_logits(frames)
    assert not port.is_open
    port.inject_faults()
    np.testing.assert_array_equal(accelerator.integer_logits(frames), network.run(frames))
    assert port.is_open


def test_other_build_and_silent_port_are_rejected(build, network, tmp_path):
    port = SimulatedPort(BoardSimulator(build, compile_board(build)))
    for other_network in create_network(1), dataclasses.replace(network, output_offset=1.0):
        other = compile_model(other_network, tmp_path, board="icebreaker", cycles_per_frame=3000)
        with pytest.raises(TritflowError, match="the board holds another build"):
            connect_accelerator(other, port)
        assert not port.is_open
    port.inject_faults(alter_received=create_fault("truncated", 0))
    with pytest.raises(TritflowError, match="no Tritflow board answers at 3,000,000 baud"):
        connect_accelerator(build, port)


def test_missing_port_is_reported(build, tmp_path, monkeypatch):
    monkeypatch.delenv("TRITFLOW_PORT", raising=False)
    monkeypatch.setattr("tritflow.runtime.serial_transport.comports", list)
    with pytest.raises(TritflowError, match="port: expected the board's serial port"):
        Accelerator(build.folder)
    with pytest.raises(TritflowError, match=r"absent: the serial port failed.*No such file"):
        Accelerator(build.folder, port=tmp_path / "absent")


def assert_board_works(build, network, encode_class):
    """Check the lint, and the logits and LEDs at baud rates 1.5% from nominal."""
    command = [find_tool("verilator"), "--lint-only", "-Wall", "--top-module", "tritflow_board"]
    result = subprocess.run([*command, *build.board_sources], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    port = SimulatedPort(BoardSimulator(build, compile_board(build)))
    assert port.board.lit_leds == 0
    accelerator, frames = connect_accelerator(build, port), trial_frames(network, 60, seed=1)
    logits = network.run(frames)
    class_indices, _ = classify_logits(network.real_logits(logits), {})
    assert len(set(class_indices)) > 1
    rate_errors = itertools.cycle([-0.015, 0, 0.015])
    for frame, expected, class_index in zip(frames, logits, class_indices, strict=True):
        port.board.baud_rate = port.baudrate * (1 + next(rate_errors))
        np.testing.assert_array_equal(accelerator.integer_logits(frame), [expected])
        assert port.board.lit_leds == encode_class(class_index)
        accelerator.transport.exchange_packet(b"\0", max_word_count=1, cycles=0)
        assert port.board.lit_leds == encode_class(class_index)


def test_leds_show_the_class_of_scaled_logits(build, network):
    assert_board_works(build, network, lambda index: 1 << index)


@pytest.mark.parametrize(
    ("board", "output_count", "scales", "cycles_per_frame", "encode_class"),
    [
        ("tang-nano-20k", 7, None, 9, lambda index: index + 1),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("ulx3s-85f", 1, (-0.3,), 20, lambda index: 1 << index),
                ("icebreaker", 1, (0.3,), 3000, lambda index: 1 << index),
                ("arty-a7-35t", 5, (1e-3, 0.0, 2e-3, 1e-3, 5e-4), 35, lambda index: index + 1),
                ("arty-a7-35t", 16, None, 200, lambda index: 0),
            ]
        ),
    ],
)
def test_other_boards_and_beat_widths(
    tmp_path, board, output_count, scales, cycles_per_frame, encode_class
):
    network = ChainFactory(2, (1, 5, 7)).dense(output_count).network()
    network = balance_classes(network, scales) if scales else network
    build = compile_model(network, tmp_path, board=board, cycles_per_frame=cycles_per_frame)
    assert cycles_per_frame >= 35 or build.manifest["bytes_per_beat"] > 1
    assert_board_works(build, network, encode_class)


@pytest.mark.parametrize(
    ("clock_mhz", "max_baud_rate", "expected"),
    [
        (12, 3_000_000, 3_000_000),
        (25, 3_000_000, 3_000_000),
        (16, 3_000_000, 2_000_000),
        (14, 3_000_000, 1_000_000),
        (100, 115_200, 115_200),
        (12, 12_000_000, 3_000_000),
    ],
)
def test_baud_rate_suits_the_clock(clock_mhz, max_baud_rate, expected):
    baud_rate, phase_width, phase_step = select_baud_generator(clock_mhz, max_baud_rate)
    assert baud_rate == expected
    assert clock_mhz * 1e6 * phase_step / 2**phase_width == pytest.approx(expected, rel=0.002)


def test_too_slow_clock_is_rejected():
    with pytest.raises(TritflowError, match=r"clock_mhz: expected at least 0\.0768"):
        select_baud_generator(0.032768, 3_000_000)


def test_emulate_runs_the_shipped_driver_on_a_pseudo_terminal(build, network, frames, tmp_path):
    np.save(tmp_path / "frames.npy", frames)
    (tmp_path / "app.py").write_text(
        "import os, sys, numpy as np; from tritflow_driver import Accelerator\n"
        "os.chdir(sys.argv[1])\n"
        "for _ in range(2):\n"
        "    with Accelerator(timeout=30) as accelerator:\n"
        "        np.save('logits.npy', accelerator.integer_logits(np.load('frames.npy')))\n"
    )
    emulate(build, tmp_path / "app.py", [str(tmp_path)])
    np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), network.run(frames))


def test_served_board_passes_the_self_test(build):
    compile_board(build)
    command = [sys.executable, "-m", "tritflow", "emulate", "--serve", build.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            Accelerator(build.folder, port=server.stdout.readline().strip(), timeout=30).close()
        finally:
            server.terminate()
    assert server.returncode == 128 + 15


def test_serve_rejects_a_board_with_a_processor(other_build, capfd):
    assert main(["emulate", "--serve", str(other_build.folder)]) == 1
    assert "board: expected one without a processor, got pynq-z2" in capfd.readouterr().err
