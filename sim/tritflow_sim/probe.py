"""Logs every stream of a design, and compares each beat with the integer model."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tritflow_common.templates import create_template_environment
from tritflow_hw.build import Build
from tritflow_hw.manifest import LayerEntry
from tritflow_ir.network import Network
from tritflow_ir.types import Integers
from tritflow_sim.stimulus import UNSTABLE_BEAT_MESSAGE, Stimulus, parse_response
from tritflow_sim.testbench import BEAT_DTYPE
from tritflow_sim.traffic import RunResult, SimulationError

TOP_MODULE = "tritflow_probe"
SIMULATOR_LOG = "simulator.log"
OVERFLOW_REPORT = re.compile(r"FIFO overflow in \S*?\bcore\.(.+), at cycle (\d+)")
_TEMPLATES = create_template_environment(Path(__file__).parent)
_CYCLE_BITS = 32
_X_VALUE = np.iinfo(np.int64).min


def write_probe(build: Build, directory: Path) -> Path:
    template = _TEMPLATES.get_template("probe.sv.j2")
    path = directory / f"{TOP_MODULE}.sv"
    path.write_text(template.render(dict(build.typed_manifest)), encoding="utf-8")
    return path


def count_logged_inputs(directory: Path) -> int:
    """Return the input beats that a running simulation has flushed to its log."""
    return sum(log.stat().st_size for log in directory.glob("inputs.log")) // (_CYCLE_BITS + 1)


def check_logs(
    directory: Path,
    build: Build,
    network: Network,
    quantised: Integers,
    stimulus: Stimulus,
    first_frame_index: int = 0,
) -> RunResult:
    """Read the logs in `directory`. Raise `SimulationError` for the earliest fault.

    `SIMULATOR_LOG` must hold the simulator's output. Messages number the frames from
    `first_frame_index`.
    """
    reset_cycle = _read_log(directory / "resets.log")[0].max()
    maps_by_frame = map(network.maps, quantised[:, None])
    feature_maps = [np.stack(layer_maps) for layer_maps in zip(*maps_by_frame, strict=True)]
    faults, count_errors = [], []
    simulator_output = (directory / SIMULATOR_LOG).read_text(encoding="utf-8")
    for location, cycle in OVERFLOW_REPORT.findall(simulator_output):
        faults.append(SimulationError.from_cycle(int(cycle), f"FIFO overflow in {location}"))
    for name, message in ("unknowns", "an output is X"), ("changes", UNSTABLE_BEAT_MESSAGE):
        cycles, _ = _read_log(directory / f"{name}.log")
        faults += [SimulationError.from_cycle(cycle, message) for cycle in cycles[:1]]
    sent = _create_beats(_read_log(directory / "inputs.log", 0, reset_cycle)[0])
    for index, layer in enumerate(build.typed_manifest.layers):
        bit_width, is_complete = layer.pixels * layer.lanes * layer.bits, stimulus.is_complete
        cycles, bits = _read_log(directory / f"layer{index}.log", bit_width, reset_cycle)
        if build.typed_manifest.architecture == "sequential":
            # An engine holds one frame at a time, and abandons a truncated one.
            sent_counts = np.searchsorted(sent["cycle"], cycles, "right")
            is_kept = is_complete[np.searchsorted(stimulus.frame_ends, sent_counts)]
            cycles, bits, is_complete = cycles[is_kept], bits[is_kept], is_complete[is_complete]
        faults += _find_layer_fault(
            layer, cycles, bits, feature_maps[index], is_complete, first_frame_index
        )
        expected_count = len(is_complete) * len(_compute_value_indices(layer))
        if len(cycles) != expected_count:
            count_errors.append(
                f"layer '{layer.name}': expected {expected_count} beats, got {len(cycles)}"
            )

    cycles, bits = _read_log(directory / "outputs.log", 33, reset_cycle)
    received = _create_beats(cycles)
    received["last"] = _decode_bits(bits[:, :1])
    received["word"] = _decode_bits(bits[:, 1:]).astype(np.int32)
    expected_logits = network.flatten_output(feature_maps[-1][:, 0])
    faults += _find_logit_fault(received, expected_logits, stimulus, first_frame_index)
    if faults:
        raise min(faults, key=lambda fault: fault.cycle)
    try:
        result = parse_response(stimulus, sent, received)
    except SimulationError as error:
        raise SimulationError("; ".join([str(error), *count_errors[:1]]), error.cycle) from None
    if count_errors:
        raise SimulationError(count_errors[0], received["cycle"][-1] + stimulus.drain_cycles)
    return result


def _find_layer_fault(
    layer: LayerEntry,
    cycles: Integers,
    bits: Integers,
    feature_maps: Integers,
    is_complete: np.ndarray,
    first_frame_index: int,
) -> Iterator[SimulationError]:
    """Yield the first value of a complete frame that differs from `feature_maps`, if any."""
    frame_layout = _compute_value_indices(layer)
    beats_per_frame, slot_count = frame_layout.shape
    beat_count = min(len(cycles), len(is_complete) * beats_per_frame)
    actual = _decode_bits(bits[:beat_count].reshape(beat_count, slot_count, layer.bits)[:, ::-1])
    sent_indices, beat_indices = np.divmod(np.arange(beat_count), beats_per_frame)
    frame_indices = (is_complete.cumsum() - 1)[sent_indices]
    value_indices = frame_layout[beat_indices]
    expected = feature_maps.reshape(len(feature_maps), -1)[frame_indices[:, None], value_indices]
    is_compared = (value_indices >= 0) & is_complete[sent_indices, None]
    for beat, slot in np.argwhere(is_compared & (actual != expected - layer.base))[:1]:
        row, column, channel = np.unravel_index(value_indices[beat, slot], layer.shape)
        value = "X" if actual[beat, slot] == _X_VALUE else actual[beat, slot] + layer.base
        yield SimulationError.from_cycle(
            cycles[beat],
            f"layer '{layer.name}', frame {first_frame_index + frame_indices[beat]}, "
            f"pixel ({row}, {column}), channel {channel}: "
            f"the RTL gives {value} and the integer model {expected[beat, slot]}",
        )


def _find_logit_fault(
    received: np.ndarray, expected: Integers, stimulus: Stimulus, first_frame_index: int
) -> Iterator[SimulationError]:
    """Yield the first logit of `received` that differs from `expected`, if any."""
    beats = received[: len(stimulus.outputs)]
    beats = beats[stimulus.is_logit[: len(beats)]]
    for index in np.flatnonzero(beats["word"] != expected.ravel()[: len(beats)])[:1]:
        frame_index, logit_index = divmod(index, expected.shape[1])
        values = beats["word"][index], expected[frame_index, logit_index]
        message = format_logit_mismatch(first_frame_index + frame_index, logit_index, *values)
        yield SimulationError.from_cycle(beats["cycle"][index], message)


def format_logit_mismatch(frame_index: int, logit_index: int, actual: int, expected: int) -> str:
    return (
        f"frame {frame_index}, logit {logit_index}: "
        f"the RTL gives {actual} and the integer model {expected}"
    )


def _compute_value_indices(layer: LayerEntry) -> Integers:
    """Return beats x slots: each slot's index into the flat feature map, or -1 for padding."""
    rows, columns, channels = layer.shape
    pixels, lanes = layer.pixels, layer.lanes
    indices = np.arange(rows * columns * channels).reshape(rows, columns, channels)
    if layer.beat_columns:
        grid = np.array(layer.beat_columns)
        return (
            np.where(grid[..., None] < 0, -1, indices[:, grid]).swapaxes(2, 3).reshape(-1, pixels)
        )
    padding = (0, 0), (0, -columns % pixels), (0, -channels % lanes)
    return np.pad(indices, padding, constant_values=-1).reshape(-1, pixels * lanes)


def _read_log(path: Path, bit_width: int = 0, after_cycle: int = -1) -> tuple[Integers, Integers]:
    """Return the logged cycles after `after_cycle`, and each one's bits, MSB first."""
    bits = np.fromfile(path, np.uint8).reshape(-1, _CYCLE_BITS + bit_width + 1)[:, :-1] - ord("0")
    cycles = _decode_bits(bits[:, :_CYCLE_BITS])
    return cycles[cycles > after_cycle], bits[cycles > after_cycle, _CYCLE_BITS:]


def _decode_bits(bits: Integers) -> Integers:
    """Convert the last axis to an integer, or to `_X_VALUE` if any bit is X or Z."""
    values = np.einsum("...i,i", bits, 1 << np.arange(bits.shape[-1])[::-1])
    if bits.max(initial=0) <= 1:  # A reduction along the short last axis is slow.
        return np.asarray(values)
    return np.where((bits > 1).any(axis=-1), _X_VALUE, values)


def _create_beats(cycles: Integers) -> np.ndarray:
    beats = np.zeros(len(cycles), BEAT_DTYPE)
    beats["cycle"] = cycles
    return beats
