"""Checks a PyTorch module against allowlists, and corrects the graph that hls4ml parsed from it.

Weights get the axis order that they have in hls4ml's own back ends. Tensors stay channels-first:
hls4ml's channels-last pass changes the result of a `view` or of a `Linear` on several axes.
"""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer
from hls4ml.utils.torch import CustomFXTracer
from torch import fx, nn
from torch.nn import functional

from tritflow.modelfile.reader import add_error_context
from tritflow_common.errors import TritflowError

_MAX_POOL = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
_AVERAGE_POOL = (
    *("kernel_size", "stride", "padding"),
    *("ceil_mode", "count_include_pad", "divisor_override"),
)
_SUM_OPERATIONS = (
    *(operator.add, torch.add, "add"),
    *(operator.sub, torch.sub, torch.subtract, "sub", "subtract"),
)
# The supported modules, functions and methods, each with the parameters that are read here, in
# positional order. The parameters of a reshape are represented by the shape of its result.
_PARAMETERS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d), ("kernel_size", "stride", "padding", "dilation")),
    **dict.fromkeys((nn.MaxPool1d, nn.MaxPool2d), _MAX_POOL),
    **dict.fromkeys((functional.max_pool1d, functional.max_pool2d), _MAX_POOL),
    **dict.fromkeys((nn.AvgPool1d, nn.AvgPool2d), _AVERAGE_POOL),
    **dict.fromkeys((functional.avg_pool1d, functional.avg_pool2d), _AVERAGE_POOL),
    **dict.fromkeys((nn.Softmax, functional.softmax, torch.softmax, "softmax"), ("dim",)),
    **dict.fromkeys((nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d, nn.Dropout), ()),
    **dict.fromkeys((nn.ConstantPad1d, nn.ConstantPad2d), ()),
    **dict.fromkeys((nn.ReLU, functional.relu, torch.relu, "relu"), ()),
    **dict.fromkeys((nn.Sigmoid, torch.sigmoid, "sigmoid"), ()),
    **dict.fromkeys((nn.Flatten, torch.flatten, "flatten", "view"), ()),
    **dict.fromkeys((torch.squeeze, "squeeze", torch.unsqueeze, "unsqueeze"), ()),
    **dict.fromkeys((nn.LeakyReLU, functional.leaky_relu, nn.PReLU, nn.ELU, functional.elu), ()),
    **dict.fromkeys((nn.Tanh, torch.tanh, "tanh"), ()),
    **dict.fromkeys((nn.Upsample, nn.UpsamplingNearest2d), ("scale_factor", "mode")),
    **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), ("dim",)),
    **dict.fromkeys(_SUM_OPERATIONS, ()),
}


def import_pytorch_source(model: ModelGraph) -> None:
    source = model.config.get_config_value("PytorchModel")
    if not isinstance(source, nn.Module):
        raise TritflowError(f"model: expected a torch.nn.Module, got {type(source).__name__}")
    for name, submodule in source.named_modules():
        if submodule._forward_hooks or submodule._forward_pre_hooks:
            raise TritflowError(
                f"PyTorch module '{name or type(source).__name__}' has a forward hook, "
                "which hls4ml's parser drops; remove the hook"
            )
    module = copy.deepcopy(source).eval().float()
    graph = CustomFXTracer().trace(module)
    interpreter = fx.Interpreter(module, graph=graph)
    input_node, *nodes, output_node = graph.nodes
    batch_size = _get_batch_size(nodes)
    shape = batch_size, *model.get_input_variables()[0].shape
    sample = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    tensors, previous = {input_node: sample}, input_node
    for node in nodes:
        target = module.get_submodule(node.target) if node.op == "call_module" else node.target
        operation = type(target) if node.op == "call_module" else target
        with add_error_context(
            f"PyTorch node '{node.name}' ({getattr(operation, '__name__', operation)})"
        ):
            if not node.op.startswith("call") or operation not in _PARAMETERS:
                raise TritflowError(
                    "the operation is not supported; expected one of torch.nn's own convolution, "
                    "linear, pooling, batch normalisation, activation, sum, concatenation or "
                    "reshaping operations"
                )
            if operation in _SUM_OPERATIONS and (node.kwargs or len(node.all_input_nodes) != 2):
                raise TritflowError(
                    f"arguments: expected two tensors, got {(*node.args, *node.kwargs.items())}"
                )
            arguments = _get_arguments(node, target, _PARAMETERS[operation])
            interpreter.env = {each: tensors[each].clone() for each in node.all_input_nodes}
            tensors[node] = _run_node(interpreter, node, batch_size)
            if operation is not nn.Dropout:
                _correct_layer(model.graph[node.name], arguments, tensors[node].shape)
        previous = node
    if output_node.args[0] not in (previous, (previous,), [previous]):
        raise TritflowError(
            f"forward() must return its last result '{previous}', got {output_node.args[0]}"
        )
    if any(len(node.users) > 1 for node in graph.nodes):
        _reject_shared_updates(module, sample, expected=tensors[previous])


def _reject_shared_updates(module: nn.Module, sample: torch.Tensor, expected: torch.Tensor) -> None:
    """`expected` is the result when each operation gets its own copy of its inputs."""
    with torch.no_grad():
        result = module(sample)
    actual = result if isinstance(result, torch.Tensor) else result[0]
    if not torch.allclose(actual, expected, atol=1e-5 * float(expected.abs().max())):
        raise TritflowError(
            "forward() modifies a tensor in place that it reads again later, which hls4ml's "
            "parser does not represent; use inplace=False, and `a = a + b` instead of `a += b`"
        )


def _get_batch_size(nodes: Sequence[fx.Node]) -> int:
    """The batch size that a `view` fixes, or else 2, so that `squeeze()` keeps the batch axis."""
    sizes = [node.args[1] for node in nodes if node.target == "view" and len(node.args) > 1]
    return next((size for size in sizes if isinstance(size, int) and size > 0), 2)


def _get_arguments(node: fx.Node, target: Any, names: Sequence[str]) -> dict[str, Any]:
    if node.op == "call_module":
        arguments = {name: getattr(target, name) for name in names if hasattr(target, name)}
    else:
        arguments = dict(zip(names, node.args[1:], strict=False)) | dict(node.kwargs)
    for name in ("return_indices", "divisor_override", "dtype"):
        if arguments.get(name):
            raise TritflowError(f"{name} is not supported, got {arguments[name]!r}")
    if (mode := arguments.get("mode", "nearest")) != "nearest":  # hls_config would overwrite it.
        raise TritflowError(f"mode: expected 'nearest', got {mode!r}")
    if np.mod(arguments.get("scale_factor", 1), 1).any():
        raise TritflowError(f"scale_factor: expected integers, got {arguments['scale_factor']}")
    return arguments


def _run_node(interpreter: fx.Interpreter, node: fx.Node, batch_size: int) -> torch.Tensor:
    try:
        with torch.no_grad():
            tensor = interpreter.run_node(node)
    except RuntimeError as error:
        raise TritflowError(f"the configured input shape fails: {error}") from error
    if tensor.ndim < 2 or len(tensor) != batch_size:
        raise TritflowError(
            f"the operation changes the batch axis: expected shape ({batch_size}, ...), "
            f"got {tuple(tensor.shape)}"
        )
    return tensor


def _correct_layer(layer: Layer, arguments: dict[str, Any], output_shape: Sequence[int]) -> None:
    layer.get_output_variable().shape = list(output_shape[1:])
    if weight := layer.get_attr("weight"):
        # (outputs, inputs, *kernel) becomes (*kernel, inputs, outputs).
        weight.data = np.moveaxis(weight.data, (0, 1), (-1, -2))
        weight.shape = list(weight.data.shape)
    if "kernel_size" in arguments:
        axis_count = 1 if layer.class_name.endswith("1D") else 2
        if len(output_shape) != axis_count + 2:
            raise TritflowError(f"expected a tensor of rank {axis_count + 2}, got {output_shape}")
        layer.attributes.update(_get_window_attributes(arguments, axis_count))
    elif layer.class_name == "Softmax":
        # Without `dim`, PyTorch normalises axis 0 of a tensor of rank 3, and otherwise axis 1.
        axis = arguments.get("dim")
        layer.set_attr("axis", int(len(output_shape) != 3) if axis is None else axis)


def _get_window_attributes(arguments: dict[str, Any], axis_count: int) -> dict[str, Any]:
    def expand_to_pair(value: Any, row_default: int) -> list[int]:
        return [row_default, *np.broadcast_to(value, axis_count).tolist()][-2:]

    kernel = expand_to_pair(arguments["kernel_size"], 1)
    stride = expand_to_pair(arguments.get("stride") or arguments["kernel_size"], 1)
    dilation = expand_to_pair(arguments.get("dilation", 1), 1)
    padding = arguments.get("padding", 0)
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(dilation, kernel, strict=True)]
    else:
        totals = [2 * size for size in expand_to_pair(0 if padding == "valid" else padding, 0)]
    return {
        "stride_height": stride[0],
        "stride_width": stride[1],
        "dilation_height": dilation[0],
        "dilation": dilation[1],
        "pad_top": totals[0] // 2,
        "pad_left": totals[1] // 2,
        "pad_bottom": totals[0] - totals[0] // 2,
        "pad_right": totals[1] - totals[1] // 2,
        "ceil_mode": bool(arguments.get("ceil_mode")),
        "count_pad": bool(arguments.get("count_include_pad", True)),
    }
