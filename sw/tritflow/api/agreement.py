"""How an imported model's logits compare with float32 execution of its source.

The integer model gives a graph's real-number result. float32 can round a value that lies next to a
quantiser's boundary to the other side, so the two may differ on a few frames.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto, helper

from tritflow.modelfile import load_model
from tritflow.modelfile.onnx_graph import OnnxGraph, open_model, parse_graph
from tritflow.modelfile.reader import INPUT_TYPE_KEY
from tritflow.modelfile.record import RECORD_KEY
from tritflow.modelfile.rewrites import remove_host_outputs
from tritflow.modelfile.tensors import convert_to_tensors
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_common.progress import Progress
from tritflow_hw.frames import trial_frames
from tritflow_ir.activations import Requantiser
from tritflow_ir.network import Network

_SAMPLE_COUNT = 16
_MIN_SAMPLE_COUNT = 4
_MAX_NODE_EXECUTIONS = 640  # qonnx starts a runtime for each node of each frame.


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Counts of frames. Logits are the same if they round to the same integers."""

    peer: str
    frames: int
    same_logits: int
    same_labels: int
    largest_difference: float

    def __str__(self) -> str:
        text = f"{self.peer} gives the same logits on {self.same_logits} of {self.frames} frames"
        if self.same_logits == self.frames:
            return text
        return (
            f"{text} and the same label on {self.same_labels} (largest difference "
            f"{self.largest_difference:.3g}); the integer model is the graph's exact result"
        )


def create_sample_frames(
    network: Network, count: int = _SAMPLE_COUNT, *, ties: bool = True
) -> np.ndarray:
    """Return seeded frames in the data's own units that span the input quantiser's range.

    With `ties`, the later half lies on the quantiser's rounding boundaries, or one float32 away.
    """
    quantiser, rng = network.quantiser, np.random.default_rng(0)
    levels = trial_frames(network, count).astype(np.float64)
    tied = slice(count // 2 if ties else count, None)
    if quantiser.bipolar:
        levels[tied] *= rng.integers(2, size=levels[tied].shape)
    elif quantiser.rounding in ("ROUND", "HALF_UP", "HALF_DOWN"):
        levels[tied] += 0.5
    frames = ((levels - np.asarray(quantiser.zero_point)) * quantiser.scale).astype(np.float32)
    frames[tied] += np.spacing(frames[tied]) * rng.integers(-1, 2, frames[tied].shape)
    return frames


def measure_agreement(
    peer: str, outputs: np.ndarray, network: Network, frames: np.ndarray
) -> Agreement:
    """Compare a peer's `outputs` for `frames`, N x H x W x C, with the network's."""
    logits = network.real_logits(network.run(network.quantise(frames)))
    peer_logits = outputs.reshape(logits.shape)
    difference = np.abs(peer_logits - logits)
    is_same = difference <= np.abs(network.output_scale) / 2 + 1e-6 * np.abs(logits)
    chosen = np.take_along_axis(logits, peer_logits.argmax(axis=1)[:, None], axis=1)[:, 0]
    return Agreement(
        peer=peer,
        frames=len(frames),
        same_logits=int(is_same.all(axis=1).sum()),
        same_labels=int((chosen == logits.max(axis=1)).sum()),
        largest_difference=float(difference.max()),
    )


def compare_with_qonnx(
    path: PathLike, frames: np.ndarray | None = None, *, input_type: str | None = None
) -> Agreement:
    """Run a model file in qonnx's executor and as the integer model.

    `frames` is N x H x W (x C) in the data's own units; the default is a few seeded ones.
    """
    network = load_model(path, input_type=input_type)
    frames = None if frames is None else network.validate_frames(frames)
    return _measure_qonnx_agreement(open_model(path), network, frames)


def describe_import(path: PathLike, network: Network) -> str:
    """Return a line on how `path` compares with qonnx; empty if import fitted no constants."""
    activations = [layer.activation for layer in network.layers if layer.activation]
    is_dyadic = all(isinstance(each, Requantiser) and not each.offset.any() for each in activations)
    if is_dyadic or _has_record(model := open_model(path)):
        return ""
    count = min(
        _SAMPLE_COUNT, max(_MIN_SAMPLE_COUNT, _MAX_NODE_EXECUTIONS // len(model.graph.node))
    )
    try:
        return str(_measure_qonnx_agreement(model, network, None, count))
    except TritflowError as error:
        return f"not compared with float32 execution: {error}"


def _has_record(model: ModelProto) -> bool:
    return any(entry.key == RECORD_KEY for entry in model.metadata_props)


def _measure_qonnx_agreement(
    model: ModelProto, network: Network, frames: np.ndarray | None, count: int = _SAMPLE_COUNT
) -> Agreement:
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.util.cleanup import cleanup_model

    graph, _ = remove_host_outputs(parse_graph(model))
    if frames is None:  # An input of a declared type has no values between its levels.
        frames = create_sample_frames(network, count, ties=INPUT_TYPE_KEY not in network.metadata)
    batch_size, *dims = graph.input_dims
    source = next(value for value in model.graph.input if value.name == graph.input)
    source.type.tensor_type.shape.dim[0].dim_value = batch_size
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    _truncate_graph(model, graph)
    if _has_record(model):
        tensors = np.moveaxis(frames, 3, 1)
    else:
        tensors = convert_to_tensors(frames, network, dims)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Progress("Comparing with qonnx", len(tensors), "frames") as progress,
        ):
            wrapped = cleanup_model(ModelWrapper(model))
            batches = (np.stack([tensor] * batch_size) for tensor in progress.track(tensors))
            feeds = ({"global_in": batch.astype(dtype)} for batch in batches)
            outputs = np.stack([execute_onnx(wrapped, feed)["global_out"][0] for feed in feeds])
    except Exception as error:  # qonnx and onnxruntime raise plain Exceptions.
        cause = str(error).partition("\n")[0]
        raise TritflowError(f"qonnx cannot execute the model: {cause}") from error
    return measure_agreement("qonnx's float32 execution", outputs, network, frames)


def _truncate_graph(model: ModelProto, truncated: OnnxGraph) -> None:
    """Make the model compute the logits, as `truncated` does."""
    graph, [output] = model.graph, truncated.outputs
    needed_ops = {node.outputs[0]: node.op for node in truncated.nodes}
    for node in graph.node:
        if needed_ops.get(node.output[0]) == "Identity":
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    if [value.name for value in graph.output] != [output]:
        nodes = [node for node in graph.node if node.output[0] in needed_ops]
        infos = [value for value in graph.value_info if value.name != output]
        del graph.node[:], graph.output[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.value_info.extend(infos)
        graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
