"""A tensor of the source graph, and the pointwise operations on it, which add no layer."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tritflow.modelfile.symbolic.builder import GraphBuilder, require_channel_limit
from tritflow.modelfile.symbolic.exact import Exact, divide_or_zero, is_integer, to_exact
from tritflow.modelfile.symbolic.fitting import MAX_THRESHOLDS, fit_activation
from tritflow.modelfile.symbolic.host import MAX_INPUT_BITS, fold_host_steps
from tritflow.modelfile.symbolic.layout import create_input_layout, create_nchw_layout
from tritflow.modelfile.symbolic.monotonic import Affine, Boundaries, Clip, MonotonicFunction
from tritflow.modelfile.symbolic.sums import Term, find_linear_sum, fit_ordered_sum
from tritflow.modelfile.symbolic.values import UNBOUNDED, UNQUANTISED_MESSAGE, Values
from tritflow_common.errors import TritflowError
from tritflow_ir.graph import INPUT_TENSOR
from tritflow_ir.ops import POINTWISE, Add, MaxPool, Operation, WeightedOperation
from tritflow_ir.ops.elementwise import MAX_ADD_BIT_WIDTH
from tritflow_ir.quantiser import InputQuantiser, Step, to_constant, to_tuples
from tritflow_ir.types import IntegerType, TensorType

# Up to this many steps, two quantisers in a row cost less as one table of thresholds.
MAX_MERGED_STEPS = 15
MAX_FLOAT32 = float(np.finfo(np.float32).max)


class SymbolicTensor:
    """`deferred(values + addends)`, where `values` is a function of the graph's tensor `source`.

    `layout` places the elements in that feature map, of `shape`. Until the input is quantised,
    operations are also listed in `host_steps`. `name` is that of the node being imported.
    """

    def __init__(self, builder: GraphBuilder) -> None:
        """Create the graph's input."""
        self.builder, self.name, self.source = builder, "", INPUT_TENSOR
        self.shape, self.layout = create_input_layout(builder.dims, builder.axes)
        require_channel_limit(self.channel_count)
        unbounded = TensorType.from_range(self.shape, -UNBOUNDED, UNBOUNDED)
        self.values = Values.from_integers(unbounded.bounds)
        self.addends: tuple[Term, ...] = ()
        self.deferred: tuple[MonotonicFunction, ...] = ()
        self.host_steps: tuple[Step, ...] | None = ()
        self.has_exact_values = True  # False after a host step that `values` cannot express.
        self.has_input_geometry = True
        self.owns_source = True  # False if rewriting the source's node would duplicate it.

    @property
    def channel_count(self) -> int:
        return self.shape.channels

    @property
    def is_on_host(self) -> bool:
        return self.host_steps is not None

    def fork(self) -> SymbolicTensor:
        return copy.copy(self)

    def prepare_fan_out(self) -> None:
        """Compute pending quantisers once, before several nodes each take a `fork`."""
        if self.is_on_host and self.builder.declared and self.has_exact_values:
            self.require_integers()
        if not self.is_on_host:
            with suppress(TritflowError):  # Each consumer's own quantiser may take the clip.
                self.values = self.values.fold_clip()
            self.materialise_stages()
        self.owns_source = False

    def apply_affine(self, scale: Exact | int = 1, offset: Exact | int = 0) -> None:
        self.record_host_step("Mul", scale)
        self.record_host_step("Add", offset)
        self._update_affine(scale, offset)

    def divide(self, divisor: Exact) -> None:
        if not divisor.all():
            raise TritflowError("division by zero")
        self.record_host_step("Div", divisor)
        self._update_affine(1 / divisor, 0)

    def clip(self, floor: Exact, ceiling: Exact) -> None:
        for name, limit in ("Max", floor), ("Min", ceiling):
            if np.any(abs(limit) < MAX_FLOAT32):
                self.record_host_step(name, limit)
        if not self.has_exact_values:
            return
        if self.deferred or self.addends:
            self.apply_function(Clip(*map(self._broadcast_to_channels, (floor, ceiling))))
        else:
            self.values = self.values.apply_clip(floor, ceiling)

    def apply_function(self, function: MonotonicFunction) -> None:
        """Defer `function` to the next quantiser."""
        self.require_integers()
        self.deferred = (*self.deferred, function)

    def round(self, mode: str, low: int, high: int) -> None:
        """Round to an integer from `low` to `high`."""
        max_host_bits = 8 if self.builder.declared and self.has_exact_values else MAX_INPUT_BITS
        if self.is_on_host and IntegerType(low, high).bit_width <= max_host_bits:
            self._quantise_input(InputQuantiser(low=low, high=high, rounding=mode))
            return
        self.require_integers()
        if (self.deferred or self.addends) and high - low <= MAX_THRESHOLDS:
            boundaries = Boundaries.from_rounding(mode, low, high, self.channel_count)
            self.count_boundaries(boundaries, low)
            return
        self.merge_addends(MAX_ADD_BIT_WIDTH)
        self._replay_deferred(level_count=high - low + 1)
        rounded = self.values.apply_rounding(mode, low, high)
        follows_quantiser = len(rounded.stages) > len(self.values.stages) > 0
        if follows_quantiser and np.ptp(rounded.integer_bounds) > MAX_MERGED_STEPS:
            self.materialise_stages()
            rounded = self.values.apply_rounding(mode, low, high)
        self.values = rounded

    def round_to_sign(self) -> None:
        """Give -1 below zero and +1 from zero up. Inside the network that is one bit, 0 or 1."""
        if self.is_on_host:
            self._quantise_input(InputQuantiser(low=-1, high=1, bipolar=True))
        else:
            self.apply_affine(offset=1)
            self.round("FLOOR", 0, 1)
            self.apply_affine(2, -1)

    def count_boundaries(self, boundaries: Boundaries, low: int = 0) -> None:
        """Give `low` plus the number of `boundaries` that each value reaches."""
        positions = boundaries.positions
        if self.host_steps is not None and not (self.builder.declared and self.has_exact_values):
            table = np.sort(positions.T.astype(np.float64))
            is_strict = boundaries.is_strict.T
            if is_strict.any():
                table = np.where(is_strict, np.nextafter(table, np.inf, dtype=np.float32), table)
            rows = table[:1] if (table == table[0]).all() else table
            self.host_steps = (*self.host_steps, ("MultiThreshold", to_tuples(rows.tolist())))
            self.has_exact_values = False
            self.round("ROUND", 0, len(positions))
            self.apply_affine(offset=low)
            return
        self.require_integers()
        for function in reversed(self.deferred):
            boundaries = function.pull_back(boundaries)
        self.deferred = ()
        if len(self.addends) == 1:
            terms = self.take_terms()
            multipliers, thresholds = fit_ordered_sum(terms, boundaries, low)
            self._add_sum_node(terms, multipliers)
            self.values = Values.from_integers(self.values.source_bounds, (thresholds,))
        else:
            self.merge_addends(MAX_ADD_BIT_WIDTH)
            self.values = self.values.count_boundaries(boundaries, low)

    def record_host_step(self, name: str, constant: Exact | int) -> None:
        """List an operation for the host to repeat, if the input is not yet quantised."""
        is_per_pixel = np.ndim(constant) > 1
        if self.host_steps is not None:
            self.host_steps = (*self.host_steps, (name, to_constant(np.asarray(constant))))
            self.has_exact_values &= not is_per_pixel and name != "Round"
        elif is_per_pixel:
            raise TritflowError("the quantiser's scale differs from pixel to pixel; give it one")

    def require_integers(self) -> None:
        """From here on the input must be quantised, if only by its declared datatype."""
        if not self.is_on_host:
            return
        if not (self.builder.declared and self.has_exact_values):
            raise TritflowError(
                f"the input arrives without a quantiser of {MAX_INPUT_BITS} bits or fewer; start "
                "the model with one, such as QuantIdentity, or give --input-type, such as UINT8"
            )
        real, quantiser = self.values, self.builder.declared
        self.use_input_quantiser(quantiser)
        scale = real.scale * to_exact(quantiser.scale)
        self.values = replace(real, source_bounds=self.values.source_bounds, scale=scale)

    def use_input_quantiser(self, quantiser: InputQuantiser) -> None:
        """Make the tensor the integers that `quantiser` gives."""
        if self.builder.quantiser not in (None, quantiser):
            raise TritflowError(
                "two branches quantise the input differently; quantise it once, before they part"
            )
        self.builder.set_input(self.shape, quantiser)
        self.values = Values.from_integers(self.builder.tensor_types[INPUT_TENSOR].bounds)
        self.host_steps, self.has_exact_values = None, True

    def require_affine(self) -> None:
        """Make the tensor a sum of affine functions of integers, which a layer can sum."""
        self.require_integers()
        if self.deferred:
            raise TritflowError(UNQUANTISED_MESSAGE)
        self.values = self.values.fold_clip()

    def materialise_stages(self) -> None:
        """Add a node for the pending quantisers, leaving only an affine step and a clip."""
        values = self.values
        if not values.stages:
            self._fold_offset_into_bias()
            return
        try:
            activation = fit_activation(values.stages, values.source_bounds)
        except TritflowError as error:
            raise TritflowError(f"the preceding activation: {error}") from error
        layer = MaxPool(name=self.name, window=POINTWISE, activation=activation)
        self.replace_source(self.builder.add_node(layer, self.source), replace(values, stages=()))

    def get_owned_linear_layer(self) -> WeightedOperation | None:
        """Return the convolution or dense layer whose accumulators only this tensor reads."""
        if self.source == INPUT_TENSOR or not self.owns_source or self.values.stages:
            return None
        layer = self.builder.nodes[self.source - 1].layer
        return layer if isinstance(layer, WeightedOperation) else None

    def rewrite_source(self, layer: Operation, values: Values) -> None:
        """Read `layer`, on the same inputs, in place of the source's node."""
        inputs = self.builder.nodes[self.source - 1].inputs
        self.replace_source(self.builder.add_node(layer, *inputs), values)

    def replace_source(self, source: int, values: Values | None = None) -> None:
        """Make the tensor `values` of `source`; by default, its integers."""
        self.source, self.owns_source = source, True
        self.shape, bounds = self.builder.tensor_types[source]
        self.values = (
            replace(values, source_bounds=bounds) if values else Values.from_integers(bounds)
        )

    def add_layer(self, layer: Operation, *, transposed: bool = False) -> None:
        """Make the tensor the NCHW output of `layer`, which reads the source."""
        self.replace_source(self.builder.add_node(layer, self.source))
        layout = create_nchw_layout(self.shape)
        self.layout = layout.swapaxes(2, 3) if transposed else layout
        self.has_input_geometry = False

    def take_terms(self) -> list[Term]:
        """Return every term of the sum, and remove all but the first from the tensor."""
        terms, self.addends = [Term(self.source, self.values), *self.addends], ()
        return terms

    def merge_addends(self, max_bit_width: int = 32) -> None:
        """Compute the sum exactly, as one tensor of integers."""
        if not self.addends:
            return
        terms = self.take_terms()
        total = find_linear_sum(terms)
        if total.bit_width > max_bit_width:
            raise TritflowError(
                f"a sum of {len(terms)} tensors with unrelated scales needs {total.bit_width} "
                f"bits, over the limit of {max_bit_width}; give the added or concatenated "
                "branches one scale, or follow each sum with a quantiser of 10 bits or fewer"
            )
        self._add_sum_node(terms, total.multipliers.astype(np.int64))
        self.values = self.values.apply_affine(total.step, total.offset)

    def _add_sum_node(self, terms: Sequence[Term], multipliers: np.ndarray) -> None:
        layer = Add(name=self.name, multipliers=multipliers)
        self.replace_source(self.builder.add_node(layer, *(term.source for term in terms)))

    def _broadcast_to_channels(self, constant: Exact | int) -> Exact:
        return 0 * self.values.scale + constant

    def _update_affine(self, scale: Exact | int, offset: Exact | int) -> None:
        if self.deferred:
            self.apply_function(Affine(*map(self._broadcast_to_channels, (scale, offset))))
        elif self.has_exact_values:
            self.values = self.values.apply_affine(scale, offset)
            self.addends = tuple(
                Term(source, values.apply_affine(scale, 0)) for source, values in self.addends
            )

    def _replay_deferred(self, level_count: int) -> None:
        functions, self.deferred = self.deferred, ()
        for function in functions:
            if isinstance(function, Affine):
                self.apply_affine(*function)
            elif isinstance(function, Clip):
                self.clip(*function)
            else:
                raise TritflowError(
                    f"a quantiser after a curved activation: expected at most "
                    f"{MAX_THRESHOLDS + 1:,} levels, got {level_count:,}"
                )

    def _quantise_input(self, rounding: InputQuantiser) -> None:
        rounding = replace(rounding, dtype=self.builder.input_dtype)
        quantiser, bounds = fold_host_steps(rounding, self.host_steps or (), self.shape)
        self.use_input_quantiser(quantiser)
        self.values = self.values.apply_clip(to_exact(bounds.low), to_exact(bounds.high))

    def _fold_offset_into_bias(self) -> None:
        """Move each offset that is a multiple of its scale into the source's bias."""
        if (layer := self.get_owned_linear_layer()) is None:
            return
        ratio = divide_or_zero(self.values.offset, self.values.scale)
        fits = abs(ratio) + self.values.source_bounds.max_magnitudes.astype(object) < 2**31
        bias = np.where(is_integer(ratio) & fits, ratio, 0).astype(np.int64)
        if bias.any():
            values = self.values.compensate_recoding(0 * bias + 1, bias)
            self.rewrite_source(replace(layer, bias=layer.bias + bias), values)
