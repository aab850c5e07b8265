"""Adds weighted layers and sums to a symbolic tensor, one term at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tritflow.modelfile.symbolic.exact import (
    divide_or_zero,
    get_denominators,
)
from tritflow.modelfile.symbolic.layout import (
    is_permutation,
)
from tritflow.modelfile.symbolic.sums import Term, find_linear_sum
from tritflow.modelfile.symbolic.tensor import MAX_MERGED_STEPS, SymbolicTensor
from tritflow.modelfile.symbolic.weights import (
    ScaledWeights,
    factor_weights,
    fold_input_scales,
    split_wide_weights,
)
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import (
    Conv,
    Dense,
    Operation,
    Window,
)
from tritflow_ir.types import Integers

_MAX_DENSE_WEIGHTS = 2**23
_MAX_ZERO_POINT_DENOMINATOR = 16
_MAX_EAGER_MULTIPLIER = 256  # Of the smaller multiplier. Beyond it, an ordered sum is narrower.


def add_convolution(
    tensor: SymbolicTensor,
    weights: np.ndarray,
    window: Window,
    *,
    depthwise: bool,
    transposed: bool = False,
) -> None:
    """`weights` and `window` are on the axes of the tensor's source."""
    factored = factor_weights(weights)

    def convolve_term(term: SymbolicTensor) -> None:
        pad_value = materialise_operand(term, needs_zero=any(window.padding))
        options = {"window": window, "depthwise": depthwise, "pad_value": pad_value}
        _add_weighted_layers(term, Conv, [factored], options, transposed)

    distribute_over_terms(tensor, convolve_term)


def apply_dense(tensor: SymbolicTensor, matrix: np.ndarray) -> None:
    """`matrix` is outputs x the tensor's elements, in the tensor's own order."""
    if (weight_count := len(matrix) * tensor.shape.size) > _MAX_DENSE_WEIGHTS:
        raise TritflowError(
            f"expected at most {_MAX_DENSE_WEIGHTS:,} weights, got {weight_count:,}"
        )
    factored = factor_weights(matrix[:, None, None])
    weights = np.zeros((len(matrix), tensor.shape.size), np.int64)
    if is_permutation(tensor.layout, tensor.shape):
        weights[:, tensor.layout.ravel()] = factored.weights[:, 0, 0]
    else:
        np.add.at(weights.T, tensor.layout.ravel(), factored.weights[:, 0, 0].T)
    # An element that upsampling repeats has the sum of its weights, which can need more layers.
    parts = split_wide_weights(factored._replace(weights=weights.reshape(-1, *tensor.shape)))

    def multiply_term(term: SymbolicTensor) -> None:
        materialise_operand(term)
        _add_weighted_layers(term, Dense, parts, {})

    distribute_over_terms(tensor, multiply_term)


def add_aligned_tensor(tensor: SymbolicTensor, other: SymbolicTensor) -> None:
    """Add a tensor with the same layout. Terms with unrelated scales wait for a quantiser."""
    for operand in tensor, other:
        materialise_operand(operand)
    terms = tensor.take_terms()
    for term in other.take_terms():
        index = next((i for i, each in enumerate(terms) if _has_related_scale(each, term)), None)
        if index is None:
            terms.append(term)
        else:
            pair = _fork_term(tensor, terms[index])
            pair.addends = (term,)
            pair.merge_addends()
            terms[index] = Term(pair.source, pair.values)
    tensor.replace_source(*terms[0])
    tensor.addends, tensor.owns_source = tuple(terms[1:]), False


def distribute_over_terms(
    tensor: SymbolicTensor, apply_linear: Callable[[SymbolicTensor], None]
) -> None:
    parts = [_fork_term(tensor, term) for term in tensor.take_terms()[1:]]
    apply_linear(tensor)
    for part in parts:
        apply_linear(part)
        add_aligned_tensor(tensor, part)


def materialise_operand(tensor: SymbolicTensor, *, needs_zero: bool = False) -> int:
    """Make the tensor an affine function of its source.

    With `needs_zero`, return the one integer that stands for zero in every channel.
    """
    tensor.require_affine()
    if not (needs_zero and tensor.values.stages):
        tensor.materialise_stages()  # With no stages, this moves integer offsets into the bias.
    if not needs_zero:
        return 0
    scale, offset = tensor.values.scale, tensor.values.offset
    zero = divide_or_zero(-offset, scale)
    factor = math.lcm(*get_denominators(zero))
    is_exact = not (zero * scale + offset).any()
    if factor > _MAX_ZERO_POINT_DENOMINATOR or abs(zero).max() >= 2**24 or not is_exact:
        raise TritflowError(
            "the layer pads with zero, which is not on its input's grid; "
            "put a quantiser with an integer zero point directly before it"
        )
    zero_points = (zero * factor).astype(np.int64)
    if factor > 1 or np.ptp(zero_points):
        recode_integers(tensor, 0 * zero_points + factor, -zero_points)
        zero_points = 0 * zero_points
    if tensor.values.stages:
        tensor.materialise_stages()
    return int(zero_points[0])


def recode_integers(tensor: SymbolicTensor, factor: Integers, shift: Integers) -> None:
    values = tensor.values
    if values.stages and np.ptp(values.integer_bounds) * factor.max() > MAX_MERGED_STEPS:
        tensor.materialise_stages()
    tensor.values = tensor.values.recode_integers(factor, shift)


def _has_related_scale(first: Term, second: Term) -> bool:
    total = find_linear_sum([first, second])
    return (
        total.bit_width <= 32 and abs(total.multipliers).min(axis=0).max() <= _MAX_EAGER_MULTIPLIER
    )


def _fork_term(tensor: SymbolicTensor, term: Term) -> SymbolicTensor:
    part = tensor.fork()
    part.replace_source(*term)
    part.addends, part.owns_source = (), False
    return part


def _add_weighted_layers(
    tensor: SymbolicTensor,
    kind: Callable[..., Operation],
    parts: Sequence[ScaledWeights],
    options: dict[str, object],
    transposed: bool = False,
) -> None:
    operand, values, depthwise = tensor.fork(), tensor.values, bool(options.get("depthwise"))
    groups = [
        group
        for factored in parts
        for group in fold_input_scales(factored, values.scale, values.offset, depthwise=depthwise)
    ]
    for index, (weights, scale, offset) in enumerate(groups):
        part, bias = operand.fork() if index else tensor, np.zeros(len(weights), np.int64)
        layer = kind(name=tensor.name, weights=weights, bias=bias, **options)
        part.add_layer(layer, transposed=transposed)
        part.apply_affine(scale, offset)
        if index:
            add_aligned_tensor(tensor, part)
