"""Converts a Brevitas module to a `Network` or a build."""

from __future__ import annotations  # So that `inspect.signature` needs no lazy import.

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from tritflow.api.agreement import Agreement, create_sample_frames, measure_agreement
from tritflow.api.compile import compile_model
from tritflow.modelfile.onnx_graph import open_model, parse_graph
from tritflow.modelfile.reader import INPUT_TYPE_KEY, read_graph
from tritflow.modelfile.rewrites import remove_host_outputs
from tritflow.modelfile.tensors import convert_to_tensors
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_ir.network import Network

logger = get_logger(__name__)

if TYPE_CHECKING:
    from torch import Tensor, nn


def compile_brevitas(
    module: nn.Module,
    example: Tensor,
    output: PathLike,
    *,
    classes: Sequence[str] = (),
    input_type: str | None = None,
    **options: Any,
) -> Build:
    """Compile a Brevitas module. `options` are those of `compile_model`.

    `example` is a batch of the module's input; only its shape matters. `input_type` is that of
    `from_brevitas`.
    """
    network = from_brevitas(module, example, classes=classes, input_type=input_type)
    return compile_model(network, output, **options)


def from_brevitas(
    module: nn.Module,
    example: Tensor,
    *,
    classes: Sequence[str] = (),
    input_type: str | None = None,
) -> Network:
    """Return the integer model of `module` in evaluation mode. `module` is not modified.

    `input_type` is a QONNX datatype, such as "UINT8", for a module that does not quantise its
    input. A comparison with the module's own logits on sample frames is logged.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TritflowError(f"module: expected a torch.nn.Module, got {type(module).__name__}")
    if not isinstance(example, torch.Tensor):
        raise TritflowError(f"example: expected a torch.Tensor, got {type(example).__name__}")
    training_modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        with (
            Progress("Importing the module"),
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            graph = parse_graph(_export_to_qonnx(module, example[:1]))
            network = replace(read_graph(graph, input_type), classes=tuple(map(str, classes)))
            truncated, output_function = remove_host_outputs(graph)
            if truncated.outputs == tuple(graph.outputs) and not output_function:
                logger.info("%s", _compare_with_module(module, example, network))
    finally:
        for submodule, training in training_modes.items():
            submodule.training = training
    return network


def _export_to_qonnx(module: nn.Module, frame: Tensor) -> onnx.ModelProto:
    from brevitas.export import export_qonnx

    try:
        module(frame)
    except (RuntimeError, ValueError) as error:
        raise TritflowError(
            f"example: expected an input that the module accepts, "
            f"got shape {tuple(frame.shape)}: {error}"
        ) from error
    with tempfile.TemporaryDirectory(prefix="tritflow-export-") as temporary_directory:
        path = str(Path(temporary_directory, "model.onnx"))
        export_qonnx(module, frame, export_path=path, dynamo=False)
        model = open_model(path)

    # The exporter stores float weights for QONNX to round, which is not how every quantiser
    # (Brevitas's own ternary one, for one) computes them. Store the quantised weights instead.
    layers: list[Any] = [layer for layer in module.modules() if hasattr(layer, "quant_weight")]
    quantised_weights = {
        _to_numpy(layer.weight).tobytes(): _to_numpy(layer.quant_weight()) for layer in layers
    }
    for tensor in model.graph.initializer:
        weights = quantised_weights.get(onnx.numpy_helper.to_array(tensor).tobytes())
        if weights is not None:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights.reshape(tensor.dims), tensor.name))
    return model


def _compare_with_module(module: nn.Module, example: Tensor, network: Network) -> Agreement:
    frames = create_sample_frames(network, ties=INPUT_TYPE_KEY not in network.metadata)
    tensors = example.new_tensor(convert_to_tensors(frames, network, example.shape[1:]))
    outputs = np.stack([_to_numpy(module(tensor[None])) for tensor in tensors])
    return measure_agreement("The Brevitas module", outputs, network, frames)


def _to_numpy(tensor: Any) -> np.ndarray:
    return getattr(tensor, "value", tensor).detach().cpu().numpy()
