"""Converts a float PyTorch module to the starting point of a run, by tracing it."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from tritflow.training.architecture import Precision
from tritflow.training.source_builder import SourceBuilder, Value
from tritflow.training.starting_point import SourceLayer
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_ir.ops import Window
from tritflow_ir.types import Shape

# These keep every value and the order of the values. Each reader checks the shape that it gets.
_RESHAPES = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone"),
    *("to", "detach", "alias", "type_as", "dropout", "feature_dropout", "alpha_dropout"),
    "feature_alpha_dropout",
)
# All become a ReLU. Training makes up for the difference, with the module as the teacher.
_RECTIFIERS = (
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("hardswish", "softplus"),
)
_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
_REDUCTIONS = ("mean", "amax", "max")


class ModuleConverter(fx.Interpreter):
    """Runs the traced module on `example`, and passes each operation to a `SourceBuilder`.

    The module's input is `input_scale * byte + input_offset`, for frames of `shape`.
    """

    def __init__(
        self,
        module: nn.Module,
        example: Tensor,
        shape: Shape,
        input_scale: Tensor,
        input_offset: Tensor,
        precision: Precision,
    ) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # About exporting, as of pruned weights.
                traced = torch.export.export(module, (example,)).module(check_guards=False)
        except Exception as error:  # The tracer raises many types, and runs the user's code.
            reason = str(error).strip().partition("\n")[0]
            raise TritflowError(f"module: torch.export cannot trace it: {reason}") from error
        traced.graph.eliminate_dead_code()
        super().__init__(traced, garbage_collect_values=False)
        self.extra_traceback = False
        self.example, self.precision, self.builder = example, precision, SourceBuilder(shape)
        self.input = self.builder.input.apply_affine(input_scale, input_offset)
        self.values: dict[fx.Node, Value] = {}
        self.outputs_probabilities = False

    @torch.no_grad()
    def convert_layers(self, end_weight_bits: int) -> tuple[list[SourceLayer], SourceLayer]:
        """Return the layers. The first and last with weights get `end_weight_bits` bits."""
        self.end_weight_bits = end_weight_bits
        self.run(self.example.clone())
        [output] = self.graph.output_node().all_input_nodes
        if output not in self.values:
            raise TritflowError("module: expected an output that depends on the input")
        with add_error_context("module"):
            layers, dense = self.builder.finish(self.values[output], "module")
        if len(dense.weights) == 1:  # A binary classifier's logit is the difference of two.
            dense.spec = dense.spec._replace(output=Shape(1, 1, 2))
            dense.weights = torch.cat([-dense.weights, dense.weights]) / 2
            dense.bias = torch.cat([-dense.bias, dense.bias]) / 2
        return layers, dense

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        self.env[node] = result[0] if isinstance(result, tuple) else result
        if node.op == "placeholder":
            self.values[node] = self.input
        elif node.op == "call_function" and result is not None and self._list_operands(node):
            name = self._create_name(node)
            with add_error_context(f"module: layer '{name}'"):
                value = self._convert_node(node, name)
            reader_count = sum(user.meta.get("val") is not None for user in node.users)
            self.values[node] = value._replace(is_shared=value.is_shared or reader_count > 1)
        return result

    def _list_operands(self, node: fx.Node) -> list[fx.Node]:
        return [each for each in node.all_input_nodes if each in self.values]

    def _create_name(self, node: fx.Node) -> str:
        """Return the submodule's path, or else the node's name, as a unique name."""
        path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
        is_unused = path and all(path != layer.spec.name for layer in self.builder.layers)
        return path if is_unused else f"{path}.{node.name}".lstrip(".")

    def _convert_node(self, node: fx.Node, name: str) -> Value:
        kind = _get_kind(node)
        first, *others = self._list_operands(node)
        value = self.values[first]
        if kind in _RESHAPES and self.env[node].is_floating_point():
            return value
        if kind == "getitem" and self.env[node].is_floating_point():  # Not a pool's indices.
            return value
        if kind in _RECTIFIERS or (kind == "hardtanh" and node.args[1:2] == (0,)):
            return self.builder.activate(name, value, self.precision.activation_bits)
        if kind in ("softmax", "log_softmax", "sigmoid") and _is_last_operation(node):
            self.outputs_probabilities = kind != "log_softmax"
            return value
        if kind in ("add", "sub") and others:
            factor = node.kwargs.get("alpha", 1) * (1 if kind == "add" else -1)
            return self.builder.add(name, value, self.values[others[0]].apply_affine(factor))
        converters: dict[str, Callable[..., Value]] = {
            "conv": self._convert_convolution,
            "linear": self._convert_linear,
            "pad": self._check_padding,
            "batch_norm": self._convert_affine,
            **dict.fromkeys(("add", "sub", "rsub", "mul", "div", "neg"), self._convert_affine),
            **dict.fromkeys(_POOLS, self._convert_pool),
            **dict.fromkeys(_REDUCTIONS, self._convert_reduction),
        }
        is_square = kind == "mul" and node.args.count(first) > 1
        is_nonlinear = kind == "div" and (node.args[1] is first or node.kwargs.get("rounding_mode"))
        if kind not in converters or others or is_square or is_nonlinear:
            raise TritflowError(
                "expected a convolution, a linear layer, batch norm, a ReLU, a pool or a residual "
                f"addition, got {kind}; to keep it, quantise the model with Brevitas"
            )
        return converters[kind](node, name, value, kind)

    def _get_arguments(self, node: fx.Node) -> dict[str, Any]:
        """Return the node's arguments by name, with their defaults and example values."""
        named = node.normalized_arguments(self.module, normalize_to_only_use_kwargs=True).kwargs
        return dict(self.map_nodes_to_values(named, node))

    def _check_padding(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        """Return `value`. The windows that read it take the padding, in any mode, as zeros."""
        widths = list(node.args[1])
        if len(widths) > 2 * (self.env[node].ndim - 2) or min(widths) < 0:
            raise TritflowError(f"pad: expected added rows or columns, got {widths}")
        if any(_get_kind(user) not in ("conv", "max_pool", "avg_pool") for user in node.users):
            raise TritflowError("pad: expected a convolution or a pool directly after it")
        return value

    def _convert_convolution(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        arguments, shape = self._get_arguments(node), self.builder.get_shape(value)
        weights, groups = arguments["weight"], arguments["groups"]
        if set(arguments["dilation"]) != {1}:
            raise TritflowError(f"dilation: expected 1, got {arguments['dilation']}")
        depthwise = 1 < groups == shape.channels == len(weights)
        if groups > 1 and not depthwise:
            raise TritflowError(f"groups: expected 1, or one for each channel, got {groups}")
        if weights.ndim == 3:  # The rows of a frame may serve as the channels.
            self._require_shape(node, (shape.channels * shape.rows, shape.columns))
            weights = weights.unflatten(1, (-1, shape.rows))
        else:
            self._require_shape(node, (shape.channels, shape.rows, shape.columns))
        padding = arguments["padding"]
        if isinstance(padding, str):
            padding = [(size - 1) // 2 * (padding == "same") for size in weights.shape[2:]]
            padding = padding[-len(arguments["stride"]) :]
        window = self._create_window(node, shape, weights.shape[2:], arguments["stride"], padding)
        return self._add_weights(node, name, value, weights, window, depthwise)

    def _convert_linear(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        rows, columns, channels = shape = self.builder.get_shape(value)
        self._require_shape(node, (shape.size,))
        weights = self._get_arguments(node)["weight"].reshape(-1, channels, rows, columns)
        return self._add_weights(node, name, value, weights, Window((rows, columns)), False)

    def _add_weights(
        self,
        node: fx.Node,
        name: str,
        value: Value,
        weights: Tensor,
        window: Window,
        depthwise: bool,
    ) -> Value:
        precision, bias = self.precision, self._get_arguments(node)["bias"]
        if not all(_reaches_weights(node, edges) for edges in ("all_input_nodes", "users")):
            precision = precision._replace(weight_bits=self.end_weight_bits)
        bias = torch.zeros(len(weights)) if bias is None else bias
        return self.builder.convolve(
            name, value, weights.detach(), bias.detach(), window, precision, depthwise=depthwise
        )

    def _convert_affine(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        """Find each channel's scale and offset from the operation's results for two constants."""
        [operand] = self._list_operands(node)
        example, results = self.env[operand], []
        if kind == "batch_norm" and self._get_arguments(node)["training"]:
            raise TritflowError("expected running statistics, got track_running_stats=False")
        for constant in (0, 1024):
            self.env[operand] = torch.full_like(example, constant)
            results.append(super().run_node(node))
        self.env[operand] = example
        by_channel = torch.stack(results)[:, 0].reshape(2, len(value.scale), -1)
        if results[0].shape != example.shape or (by_channel != by_channel[..., :1]).any():
            raise TritflowError("expected one constant for each channel, got some by position")
        offset, total = by_channel[..., 0]
        return value.apply_affine((total - offset) / 1024, offset)

    def _convert_reduction(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        rows, columns, channels = self.builder.get_shape(value)
        input_shape, dims = self.env[node.args[0]].shape, self._get_arguments(node).get("dim")
        dims = [dims] if isinstance(dims, int) else dims or [0]
        axes = sorted(axis % len(input_shape) for axis in dims)
        if axes[0] < 2 or input_shape[1] != channels:
            raise TritflowError(f"axes: expected rows or columns, got {axes}")
        kernel = rows, columns
        if math.prod(input_shape[axis] for axis in axes) != rows * columns:
            self._require_shape(node, (channels, rows, columns))
            kernel = (rows, 1) if axes == [2] else (1, columns)
        return self.builder.pool(name, value, Window(kernel), is_max=kind != "mean")

    def _convert_pool(self, node: fx.Node, name: str, value: Value, kind: str) -> Value:
        arguments, shape = self._get_arguments(node), self.builder.get_shape(value)
        input_shape = self.env[node.args[0]].shape
        is_1d = len(input_shape) == 3 and shape.rows == 1
        self._require_shape(node, (shape.channels, *shape[is_1d:2]))
        if kind.startswith("adaptive"):
            sizes = list(zip(input_shape[2:], self.env[node].shape[2:], strict=True))
            if any(size % output_size for size, output_size in sizes):
                raise TritflowError(f"output_size: expected divisors of the input's, got {sizes}")
            kernel = stride = [size // output_size for size, output_size in sizes]
            padding = [0]
        elif set(arguments.get("dilation", [1])) != {1}:
            raise TritflowError(f"dilation: expected 1, got {arguments['dilation']}")
        else:
            kernel, padding = arguments["kernel_size"], arguments["padding"]
            stride = arguments["stride"] or kernel
        kernel = [1 if is_1d else kernel[0], kernel[-1]]
        window, area = self._create_window(node, shape, kernel, stride, padding), math.prod(kernel)
        pooled = self.builder.pool(name, value, window, is_max="max" in kind)
        return pooled.apply_affine(area / (arguments.get("divisor_override") or area))

    def _create_window(
        self,
        node: fx.Node,
        shape: Shape,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
    ) -> Window:
        """Pad the bottom and the right by what the node's output size needs."""
        *_, rows, columns = output_shape = self.env[node].shape
        strides, starts = (stride[0], stride[-1]), (padding[0], padding[-1])
        if len(output_shape) == 3:
            rows, strides, starts = 1, (1, stride[0]), (0, padding[0])
        _, (left, right, top, bottom) = _split_padding(node.args[0])
        starts, ends = (starts[0] + top, starts[1] + left), (starts[0] + bottom, starts[1] + right)
        bottom, right = (
            max(end, (count - 1) * step + extent - size - start)
            for count, step, extent, size, start, end in zip(
                (rows, columns), strides, kernel, shape[:2], starts, ends, strict=True
            )
        )
        return Window((kernel[0], kernel[1]), strides, (*starts, bottom, right))

    def _require_shape(self, node: fx.Node, expected: tuple[int, ...]) -> None:
        operand, _ = _split_padding(node.args[0])
        if (actual := tuple(self.env[operand].shape[1:])) != expected:
            raise TritflowError(f"input: expected shape {expected} after the batch, got {actual}")


def _get_kind(node: fx.Node) -> str:
    """Return the operator's name without its overload, in-place suffix or dimension count."""
    operator = getattr(node.target, "__name__", "").partition(".")[0].rstrip("_")
    return operator.removesuffix("1d").removesuffix("2d")


def _split_padding(node: fx.Node) -> tuple[fx.Node, list[int]]:
    """Return `node` without any padding, and the widths at its left, right, top and bottom."""
    operand, widths = node.args[:2] if _get_kind(node) == "pad" else (node, ())
    return operand, [*widths, 0, 0, 0, 0][:4]


def _is_last_operation(node: fx.Node) -> bool:
    return all(
        user.op == "output" or (_get_kind(user) in _RESHAPES and _is_last_operation(user))
        for user in node.users
    )


def _reaches_weights(node: fx.Node, edges: str) -> bool:
    """Whether following the attribute `edges` from `node` reaches a convolution or linear layer."""
    pending, visited = list(getattr(node, edges)), set()
    while pending:
        if (other := pending.pop()) not in visited:
            if _get_kind(other) in ("conv", "linear"):
                return True
            visited.add(other)
            pending += getattr(other, edges)
    return False
