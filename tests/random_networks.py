"""Seeded networks for tests and benchmarks: random ones, the reference topology, edge cases."""

import numpy as np

from tritflow_hw.frames import trial_frames
from tritflow_ir.activations import Requantiser, Thresholds
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import Conv, Dense, MaxPool, SumPool, Window
from tritflow_ir.quantiser import ROUNDERS, InputQuantiser
from tritflow_ir.types import Shape

BYTES = InputQuantiser()
SIGNED_BYTES = InputQuantiser(low=-128, high=127)
BIPOLAR = InputQuantiser(low=-1, high=1, bipolar=True)
POINT = Window((1, 1))
SAME_3X3 = Window((3, 3), padding=(1, 1, 1, 1))


class ChainFactory:
    """Builds a network layer by layer, fitting each activation to the sums of sample frames.

    An `activation` argument is None, or a function of the sums such as `requantiser()` gives.
    """

    def __init__(self, seed, shape, quantiser=BYTES, samples=16):
        self.rng = np.random.default_rng(seed)
        self.input_shape, self.quantiser, self.layers = Shape(*shape), quantiser, []
        stub = self.network([MaxPool(name="stub", window=POINT)])
        self.maps = trial_frames(stub, samples, seed).astype(np.int64)

    @property
    def shape(self):
        return Shape(*self.maps.shape[1:])

    def network(self, layers=None):
        return Network(
            input_shape=self.input_shape,
            nodes=chain_layers(layers or self.layers),
            quantiser=self.quantiser,
        )

    def conv(self, outputs, window, activation=None, *, weights=None, bias=None, **options):
        inputs = 1 if options.get("depthwise") else self.shape.channels
        weights, bias = self._draw_parameters((outputs, *window.kernel, inputs), weights, bias)
        return self._add(Conv, activation, window=window, weights=weights, bias=bias, **options)

    def depthwise(self, window, activation=None, **options):
        return self.conv(self.shape.channels, window, activation, depthwise=True, **options)

    def dense(self, outputs, activation=None, *, weights=None, bias=None):
        weights, bias = self._draw_parameters((outputs, *self.shape), weights, bias)
        return self._add(Dense, activation, weights=weights, bias=bias)

    def max_pool(self, window, activation=None):
        return self._add(MaxPool, activation, window=window)

    def sum_pool(self, window, activation=None, **options):
        return self._add(SumPool, activation, window=window, **options)

    def global_pool(self, activation=None):
        return self.sum_pool(Window(self.shape[:2]), activation)

    def _draw_parameters(self, shape, weights, bias):
        """Ternary weights with 45% zeros, and biases that roughly centre the sums."""
        if weights is None:
            weights = self.rng.choice([-1, 0, 1], shape, p=[0.275, 0.45, 0.275])
        weights = np.broadcast_to(weights, shape)
        if bias is None:
            mean, spread = self.maps.mean(), self.maps.std() + 1
            bias = self.rng.normal(-mean * weights.sum(axis=(1, 2, 3)), spread).round()
        return weights, np.broadcast_to(bias, shape[:1]).astype(np.int64)

    def _add(self, kind, activation, **fields):
        name = f"{kind.__name__.lower()}{len(self.layers)}"
        self.maps = kind(name=name, **fields).accumulate([self.maps])
        if activation:
            activation = activation(self.rng, self.maps.reshape(-1, self.shape.channels))
            self.maps = activation(self.maps)
        self.layers.append(kind(name=name, activation=activation, **fields))
        return self


def requantiser(bits=8, *, signed=False, rounding="HALF_UP", multiplier_bits=6, general=False):
    """A requantiser that spreads the sums over its range and saturates on a few of them.

    It has no offsets and only positive multipliers unless `general`.
    """
    low = -(2 ** (bits - 1)) if signed else 0
    high = low + 2**bits - 1

    def fit(rng, sums):
        channels = sums.shape[1]
        multiplier = rng.integers(2 ** (multiplier_bits - 1), 2**multiplier_bits, channels)
        max_magnitude = 4 * sums.std(axis=0) if general else np.quantile(np.abs(sums), 0.98, axis=0)
        shift = np.log2((max_magnitude + 1) * multiplier / max(high - low * general, 1)).round()
        shift = shift.clip(0).astype(np.int64)
        offset = np.zeros(channels)
        if general:
            multiplier *= rng.choice([1, -1, 0], channels, p=[0.62, 0.35, 0.03])
            offset = (low + high) / 2 * 2.0**shift - sums.mean(axis=0) * multiplier
        return Requantiser(multiplier, shift, offset.astype(np.int64), low, high, rounding)

    return fit


def thresholds(steps=3, low=0, *, bipolar=False):
    """Thresholds at quantiles of the sums, rising in some channels and falling in others."""

    def fit(rng, sums):
        direction = rng.choice([1, 1, -1], sums.shape[1])
        if bipolar:
            levels = np.full(2, 0.5)
        else:
            levels = (np.arange(steps) + rng.uniform(0.6, 1.4)) / (steps + 1)
        values = np.quantile(sums * direction, levels, axis=0).T.astype(np.int64) + 1
        return Thresholds(values, direction, -1 if bipolar else low)

    return fit


def create_random_network(seed, *, max_side=9, max_channels=5, max_layers=4):
    """A small network; over many seeds every layer type meets every option.

    Draws whose logits hardly depend on the input would test little, and are drawn again.
    """
    for attempt in range(100):
        chain = _draw_chain(
            np.random.default_rng([seed, attempt]), max_side, max_channels, max_layers
        )
        if len(np.unique(chain.maps, axis=0)) >= 4:
            return chain.network()
    raise AssertionError(f"seed {seed} gives no network whose logits vary")


def _draw_chain(rng, max_side, max_channels, max_layers):
    rows, columns = (int(side) for side in rng.integers(1, max_side + 1, 2))
    if rng.random() < 0.15:
        rows, columns = 1, rows + columns
    channels = min(_choose(rng, 1, 1, 1, 2, 3, 4), max_channels)
    narrow = InputQuantiser(high=_choose(rng, 1, 3, 15)), InputQuantiser(low=-8, high=7)
    quantiser = _choose(rng, BYTES, BYTES, BYTES, SIGNED_BYTES, BIPOLAR, *narrow)
    chain = ChainFactory(int(rng.integers(2**32)), (rows, columns, channels), quantiser)
    for _ in range(rng.integers(1, max_layers + 1)):
        _add_random_layer(chain, int(rng.integers(1, max_channels + 1)))
    return chain


def _add_random_layer(chain, outputs):
    rng = chain.rng
    kinds = ["conv"] * 3 + ["depthwise"] * 2 + ["pointwise", "max", "sum", "global", "dense"]
    kind = _choose(rng, *kinds)
    window = _draw_window(rng, chain.shape, over_pad=kind != "max")
    # Sums are passed on only while they are narrow, so that none can outgrow 32 bits.
    activation = _draw_activation(rng, optional=int(np.abs(chain.maps).max()) < 2**9)
    pad_value = _choose(rng, 0, 0, int(rng.choice(chain.maps.ravel())), int(chain.maps.max()))
    weights = _choose(rng, *[None] * 18, 1, -1)
    if kind == "conv":
        chain.conv(outputs, window, activation, pad_value=pad_value, weights=weights)
    elif kind == "depthwise":
        chain.depthwise(window, activation, pad_value=pad_value, weights=weights)
    elif kind == "pointwise":
        chain.conv(outputs, POINT, activation, weights=weights)
    elif kind == "dense":
        chain.dense(outputs, activation, weights=weights)
    elif kind == "max":
        chain.max_pool(window, _choose(rng, None, activation))
    elif kind == "sum":
        chain.sum_pool(window, activation, pad_value=pad_value)
    else:
        chain.global_pool(activation)


def _draw_window(rng, shape, over_pad):
    """With `over_pad`, a few windows hold nothing but padding."""

    def draw_axis(size):
        kernel = _choose(rng, 1, 2, 3, 3, 4, 5, size)
        max_padding = kernel + 1 if over_pad and rng.random() < 0.15 else kernel - 1
        uneven = tuple(int(pad) for pad in rng.integers(0, min(max_padding, 4) + 1, 2))
        before, after = _choose(rng, (0, 0), (min(kernel // 2, 2),) * 2, uneven)
        if size == 1 and rng.random() < 0.7:
            before = after = 0
        kernel = min(kernel, size + before + after)
        return kernel, _choose(rng, 1, 1, 1, 2, 2, 3), before, after

    kernel, stride, before, after = zip(
        draw_axis(shape.rows), draw_axis(shape.columns), strict=True
    )
    return Window(kernel, stride, before + after)


def _draw_activation(rng, optional):
    kind = _choose(rng, *["requantiser"] * 5, "thresholds", "bipolar", *[None] * 2 * optional)
    if kind == "requantiser":
        return requantiser(
            _choose(rng, 8, 8, 8, 7, 6, 5, 4, 3, 2, 1),
            signed=_choose(rng, False, True),
            rounding=_choose(rng, "HALF_UP", *ROUNDERS),
            multiplier_bits=_choose(rng, 1, 1, 2, 3, 6, 6, 12, 24),
            general=_choose(rng, False, True),
        )
    if kind == "thresholds":
        return thresholds(_choose(rng, 1, 2, 3, 3, 7, 15), _choose(rng, 0, -1, -2))
    return thresholds(bipolar=True) if kind else None


def _choose(rng, *choices):
    return choices[rng.integers(len(choices))]


def create_reference_like_network(
    seed=0, *, side=64, widths=(16, 32, 32), classes=5, multiplier_bits=6
):
    """The reference topology with random weights. One multiplier bit gives pure shifts."""
    relu = requantiser(multiplier_bits=multiplier_bits)
    chain = ChainFactory(seed, (side, side, 1), samples=8)
    chain.conv(widths[0], Window((10, 4), (2, 2), (4, 1, 4, 1)), relu)
    for width in widths[1:]:
        chain.depthwise(SAME_3X3, relu).conv(width, POINT, relu)
    return chain.global_pool(requantiser(multiplier_bits=1)).dense(classes).network()


def create_tiny_network(seed=0):
    """A convolution, a depthwise layer, a pool and a dense layer: quick in every tool."""
    relu = requantiser(multiplier_bits=3)
    chain = ChainFactory(seed, (6, 6, 1)).conv(3, Window((3, 3), (2, 2), (1, 1, 1, 1)), relu)
    return chain.depthwise(SAME_3X3, relu).global_pool(relu).dense(3).network()


def create_perceptron(seed=0, *, inputs=64, widths=(48, 10)):
    """Dense layers with two-bit activations. At slow rates their weights fill deep ROMs."""
    chain = ChainFactory(seed, (1, inputs, 1), InputQuantiser(high=3))
    for width in widths[:-1]:
        chain.dense(width, thresholds())
    return chain.dense(widths[-1]).network()


def _generate_edge_case_chains():
    relu, wide = requantiser(), requantiser(general=True)
    one_zero_channel = np.array([1, 0, -1])[:, None, None, None]
    largest = np.array([2**22 - 1, -(2**22), 2**31 - 2**12, 2**12 - 2**31])

    def start_chain(*shape, quantiser=BYTES):
        return ChainFactory(1, shape, quantiser)

    yield (
        "kernel_no_multiple_of_stride",
        start_chain(9, 11, 1).conv(3, Window((5, 3), (3, 2)), relu),
    )
    yield "stride_beyond_kernel", start_chain(8, 9, 2).conv(2, Window((2, 1), (3, 4)), relu)
    yield "kernel_as_large_as_map", start_chain(5, 6, 2).conv(3, Window((5, 6)), relu).dense(2)
    yield (
        "kernel_larger_than_map",
        start_chain(2, 2, 2).conv(3, Window((5, 5), padding=(2,) * 4), relu),
    )
    yield (
        "odd_depthwise",
        start_chain(5, 5, 1).conv(7, POINT, wide).depthwise(SAME_3X3, relu).dense(3),
    )
    yield "max_pool_1_stride_2", start_chain(7, 6, 3).max_pool(Window((1, 1), (2, 2))).dense(2)
    yield "sum_pool_1_stride_2", start_chain(6, 7, 1).sum_pool(Window((1, 1), (2, 2)), relu)
    yield "padded_max_pool", start_chain(5, 4, 2, quantiser=SIGNED_BYTES).max_pool(SAME_3X3)
    yield (
        "all_positive",
        start_chain(5, 5, 3).conv(2, SAME_3X3, weights=1, bias=0).dense(2, weights=1),
    )
    yield (
        "all_negative",
        start_chain(5, 5, 3).conv(2, SAME_3X3, weights=-1, bias=0).dense(2, weights=-1),
    )
    yield (
        "zero_channel",
        start_chain(4, 5, 2).conv(3, SAME_3X3, relu, weights=one_zero_channel).dense(2),
    )
    yield (
        "zero_depthwise_channel",
        start_chain(4, 4, 3).depthwise(SAME_3X3, weights=one_zero_channel),
    )
    yield "zero_layer", start_chain(3, 3, 2).conv(2, POINT, relu, weights=0, bias=9).dense(2)
    yield "largest_biases", start_chain(3, 4, 1).conv(4, SAME_3X3, bias=largest)
    yield "largest_biases_requantised", start_chain(3, 4, 1).conv(4, SAME_3X3, wide, bias=largest)
    yield "prime_sizes", start_chain(7, 13, 3).conv(5, SAME_3X3, relu).global_pool(wide).dense(3)
    yield "over_padded", start_chain(3, 4, 2).conv(2, Window((2, 2), (1, 2), (3, 4, 2, 3)), relu)
    yield "pad_value", start_chain(4, 5, 2).conv(2, SAME_3X3, wide, pad_value=131).dense(2)
    yield "pool_pad_value", start_chain(4, 5, 2).sum_pool(SAME_3X3, relu, pad_value=77)
    yield (
        "one_row",
        start_chain(1, 19, 3).conv(4, Window((1, 5), (1, 2), (0, 2, 0, 1)), relu).dense(3),
    )
    yield "one_column", start_chain(11, 1, 1).conv(2, Window((3, 1), padding=(1, 0, 1, 0)), relu)
    yield "one_pixel", start_chain(1, 1, 13).dense(6, relu).dense(3)
    yield "one_byte", start_chain(1, 1, 1).dense(1, weights=-1)
    yield "more_logits_than_pixels", start_chain(2, 2, 1).dense(23)
    yield "no_activations", start_chain(5, 5, 1).conv(2, SAME_3X3).depthwise(SAME_3X3).global_pool()
    yield "activation_alone", start_chain(3, 3, 3).max_pool(POINT, wide)
    yield (
        "thresholds",
        start_chain(4, 4, 2).conv(3, SAME_3X3, thresholds(2, -1)).dense(4, thresholds()),
    )
    sign = thresholds(bipolar=True)
    yield "bipolar", start_chain(4, 4, 3, quantiser=BIPOLAR).conv(3, SAME_3X3, sign).dense(3)
    for rounding in ROUNDERS:
        # One-bit multipliers and short shifts make ties common.
        ties = requantiser(signed=True, rounding=rounding, multiplier_bits=1, general=True)
        yield rounding.lower(), start_chain(4, 4, 6, quantiser=SIGNED_BYTES).conv(4, SAME_3X3, ties)


def create_edge_case_networks():
    """Named cases that streaming designs commonly get wrong."""
    return {name: chain.network() for name, chain in _generate_edge_case_chains()}
