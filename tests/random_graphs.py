"""Seeded graphs with nested branches, mixed weight widths and every operation."""

import numpy as np

from random_networks import BYTES, SIGNED_BYTES, requantiser, thresholds
from tritflow_hw.frames import trial_frames
from tritflow_ir import ops
from tritflow_ir.graph import Node, infer_node_type
from tritflow_ir.network import Network
from tritflow_ir.ops import POINTWISE, Window
from tritflow_ir.passes import remove_dead_nodes
from tritflow_ir.quantiser import ROUNDERS, InputQuantiser
from tritflow_ir.types import Shape

TWELVE_BITS = InputQuantiser(high=4095)
SIGNED_WORDS = InputQuantiser(low=-32768, high=32767)
_WEIGHT_RANGES = (
    (-1, 1),
    (-2, 1),
    (-3, 3),
    (-8, 7),
    (0, 15),
    (-32, 31),
    (-128, 127),
    (0, 255),
    (-255, 255),
)


class GraphFactory:
    """Adds nodes, fitting each activation to sample frames. Methods take and return tensor indices.

    An `activation` is None, or a fitting function such as `requantiser()` returns.
    """

    def __init__(self, seed, shape, quantiser=BYTES):
        self.rng, self.nodes = np.random.default_rng(seed), []
        self.input_shape, self.quantiser = Shape(*shape), quantiser
        stub = self._create_network([Node(ops.MaxPool(name="stub", window=POINTWISE), (0,))])
        self.samples = [trial_frames(stub, 16, seed).astype(np.int64)]
        self.types = [stub.input_type]

    def get_shape(self, tensor):
        return self.types[tensor].shape

    def get_max_magnitude(self, tensor):
        return int(self.types[tensor].bounds.max_magnitudes.max())

    def build_network(self, **fields):
        """The last tensor is the output."""
        return self._create_network(remove_dead_nodes(self.nodes), **fields)

    def add_node(self, kind, inputs, activation=None, **fields):
        fields["name"] = f"{kind.__name__.lower()}{len(self.nodes)}"
        samples = kind(**fields).accumulate([self.samples[tensor] for tensor in inputs])
        if activation:
            activation = activation(self.rng, samples.reshape(-1, samples.shape[3]))
            samples = activation(samples)
        self.nodes.append(Node(kind(activation=activation, **fields), tuple(inputs)))
        self.types.append(infer_node_type(self.nodes[-1], self.types).output_type)
        self.samples.append(samples)
        return len(self.nodes)

    def add_conv(self, tensor, output_count, window, activation=None, *, bits=2, **fields):
        """With no `output_count`, the convolution is depthwise."""
        channel_count = self.get_shape(tensor).channels
        shape = output_count or channel_count, *window.kernel, channel_count if output_count else 1
        fields = self._draw_parameters(tensor, shape, bits) | fields
        options = {"window": window, "depthwise": not output_count}
        return self.add_node(ops.Conv, [tensor], activation, **options, **fields)

    def add_dense(self, tensor, output_count, activation=None, *, bits=2, **fields):
        parameters = self._draw_parameters(tensor, (output_count, *self.get_shape(tensor)), bits)
        return self.add_node(ops.Dense, [tensor], activation, **parameters | fields)

    def add_sum(self, tensors, activation=None, *, max_multiplier=1):
        shape = len(tensors), self.get_shape(tensors[0]).channels
        multipliers = np.ones(shape, int)
        if max_multiplier > 1:
            multipliers = self.rng.integers(-max_multiplier, max_multiplier + 1, shape)
        return self.add_node(ops.Add, tensors, activation, multipliers=multipliers)

    def _draw_parameters(self, tensor, shape, bits):
        """Weights are binary at 1 bit and ternary at 2. A fifth of wider ones are extreme."""
        half = 2 ** (bits - 1)
        if bits <= 2:
            weights = self.rng.choice([-1, 1] if bits == 1 else [-1, 0, 1], shape)
        else:
            weights = self.rng.integers(-half, half, shape)
            extremes = self.rng.choice([-half, half - 1], shape)
            weights = np.where(self.rng.random(shape) < 0.2, extremes, weights)
        samples = self.samples[tensor]
        bias = self.rng.normal(-samples.mean() * weights.sum(axis=(1, 2, 3)), samples.std() + 1)
        return {"weights": weights, "bias": bias.round().astype(np.int64)}

    def _create_network(self, nodes, **fields):
        return Network(
            input_shape=self.input_shape, nodes=tuple(nodes), quantiser=self.quantiser, **fields
        )


def create_resnet(widths=(16, 32, 64), blocks_per_stage=3, side=32, bits=4):
    """By default ResNet-20. Each stage after the first starts with a strided shortcut."""
    factory = GraphFactory(0, (side, side, 3))

    def add_conv(tensor, width, stride=1, activation=None):
        return factory.add_conv(tensor, width, _create_window(3, stride), activation, bits=bits)

    tensor = add_conv(0, widths[0], activation=requantiser(bits))
    for stage, width in enumerate(widths):
        for block in range(blocks_per_stage):
            stride, shortcut = 2 if stage and not block else 1, tensor
            tensor = add_conv(tensor, width, stride, requantiser(bits))
            tensor = add_conv(tensor, width, activation=requantiser(8, signed=True))
            if stride > 1:
                window, activation = _create_window(1, stride), requantiser(8, signed=True)
                shortcut = factory.add_conv(shortcut, width, window, activation, bits=bits)
            tensor = factory.add_sum([tensor, shortcut], requantiser(bits))
    return _add_classifier(factory, tensor)


def create_mobilenet(side=32, bits=4):
    """MobileNetV2's 17 inverted residual blocks, at a quarter of its width."""
    factory = GraphFactory(0, (side, side, 3))

    def add_conv(tensor, width, kernel=1, stride=1, *, signed=False):
        window, activation = _create_window(kernel, stride), requantiser(bits, signed=signed)
        return factory.add_conv(tensor, width, window, activation, bits=bits)

    tensor = add_conv(add_conv(add_conv(0, 8, 3), 0, 3), 4, signed=True)
    stages = (6, 2, 1), (8, 3, 2), (16, 4, 2), (24, 3, 1), (40, 3, 2), (80, 1, 1)
    for width, block_count, stride in stages:
        for block in range(block_count):
            expanded = add_conv(tensor, 6 * factory.get_shape(tensor).channels)
            output = add_conv(add_conv(expanded, 0, 3, 1 if block else stride), width, signed=True)
            if block:
                output = factory.add_sum([output, tensor], requantiser(bits, signed=True))
            tensor = output
    return _add_classifier(factory, add_conv(tensor, 320))


def _create_window(kernel, stride):
    return Window((kernel, kernel), (stride, stride), (kernel // 2,) * 4)


def _add_classifier(factory, tensor):
    window = Window(factory.get_shape(tensor)[:2])
    factory.add_dense(factory.add_node(ops.SumPool, [tensor], requantiser(8), window=window), 10)
    return factory.build_network()


def create_random_graph(seed, *, max_side=8, max_channels=4, max_depth=2):
    """Graphs whose logits hardly depend on the input would test little, and are drawn again."""
    for attempt in range(100):
        rng = np.random.default_rng([seed, attempt])
        shape = *rng.integers(1, max_side + 1, 2).tolist(), int(rng.integers(1, 4))
        quantiser = _choose(rng, BYTES, BYTES, SIGNED_BYTES, TWELVE_BITS, SIGNED_WORDS)
        factory = GraphFactory(int(rng.integers(2**32)), shape, quantiser)
        drawer = _GraphDrawer(factory, max_channels)
        tensor = 0
        for _ in range(rng.integers(1, 3)):
            tensor = drawer.draw_branches(
                drawer.draw_resampling(tensor), max_depth, _choose(rng, 1, 1, 2)
            )
        if rng.random() < 0.6:
            factory.add_dense(drawer.narrow_tensor(tensor), 3, bits=drawer.draw_weight_bits())
        if len(np.unique(factory.samples[-1], axis=0)) >= 4:
            return factory.build_network(channels_first_output=bool(rng.random() < 0.5))
    raise AssertionError(f"seed {seed} gives no graph whose logits vary")


def create_mixed_chain(seed):
    """Convolutions and dense layers, each with weights of 1 to 9 bits."""
    rng = np.random.default_rng(seed)
    shape = *rng.integers(1, 7, 2).tolist(), int(rng.integers(1, 5))
    factory = GraphFactory(seed, shape, (BYTES, SIGNED_BYTES)[seed % 2])

    def draw_activation():
        if rng.random() < 0.3:
            return thresholds(int(rng.choice([1, 3, 15, 100])))
        bits, multiplier_bits = int(rng.choice([3, 4, 8])), int(rng.choice([1, 6, 20]))
        return requantiser(
            bits, signed=seed % 3 == 0, multiplier_bits=multiplier_bits, general=True
        )

    def draw_weights(*shape):
        low, high = rng.choice(_WEIGHT_RANGES)
        weights = rng.integers(low, high + 1, shape)
        return weights * (rng.random(shape) < rng.choice([0.3, 1, 1]))

    tensor = 0
    for _ in range(rng.integers(0, 3)):
        size, stride = int(rng.choice([1, 2, 3])), int(rng.choice([1, 1, 2]))
        window = Window((size, size), (stride, stride), (size // 2,) * 2 + ((size - 1) // 2,) * 2)
        channel_count, output_count = factory.get_shape(tensor).channels, int(rng.integers(0, 7))
        weights = draw_weights(
            output_count or channel_count, size, size, channel_count if output_count else 1
        )
        tensor = factory.add_conv(tensor, output_count, window, draw_activation(), weights=weights)
    for activation in (draw_activation(), None)[rng.integers(2) :]:
        weights = draw_weights(int(rng.integers(2, 8)), *factory.get_shape(tensor))
        tensor = factory.add_dense(tensor, len(weights), activation, weights=weights)
    return factory.build_network()


class _GraphDrawer:
    def __init__(self, factory, max_channels):
        self.factory, self.rng, self.max_channels = factory, factory.rng, max_channels

    def draw_weight_bits(self):
        return _choose(self.rng, 1, 2, 2, 3, 4, 4, 6, 8, 8)

    def draw_activation(self, optional=False):
        rng = self.rng
        if optional and rng.random() < 0.35:
            return None
        if rng.random() < 0.25:
            return thresholds(_choose(rng, 1, 3, 7, 15), _choose(rng, 0, -2))
        return requantiser(
            _choose(rng, 8, 8, 6, 4, 3),
            signed=_choose(rng, False, True),
            rounding=_choose(rng, "HALF_UP", *ROUNDERS),
            multiplier_bits=_choose(rng, 1, 3, 6, 12),
            general=_choose(rng, False, True, True),
        )

    def narrow_tensor(self, tensor, max_magnitude=2**10):
        """Add an activation if the values could make the next layer's sums exceed 32 bits."""
        if self.factory.get_max_magnitude(tensor) <= max_magnitude:
            return tensor
        return self.factory.add_node(
            ops.MaxPool, [tensor], self.draw_activation(), window=POINTWISE
        )

    def draw_layer(self, tensor, output_count, stride=1):
        """A layer whose output size is the input's over `stride`, rounded up."""
        rng, factory = self.rng, self.factory
        tensor = self.narrow_tensor(tensor, 2**16)
        kernel = _choose(rng, (1, 1), (1, 1), (3, 3), (3, 3), (1, 3), (2, 2), (5, 1))
        before = [int(rng.choice([size // 2, size // 2, 0, size - 1])) for size in kernel]
        after = [size - 1 - pad for size, pad in zip(kernel, before, strict=True)]
        window, activation = (
            Window(kernel, (stride, stride), (*before, *after)),
            self.draw_activation(True),
        )
        keeps_channels = output_count == factory.get_shape(tensor).channels
        kind = _choose(rng, "conv", "depthwise", "max", "sum") if keeps_channels else "conv"
        if kind in ("max", "sum"):
            pool = ops.MaxPool if kind == "max" else ops.SumPool
            return factory.add_node(pool, [tensor], activation, window=window)
        pad_value = _choose(rng, 0, int(rng.choice(factory.samples[tensor].ravel())))
        options = {"bits": self.draw_weight_bits(), "pad_value": pad_value}
        return factory.add_conv(
            tensor, output_count * (kind == "conv"), window, activation, **options
        )

    def draw_path(self, tensor, output_count, stride, depth):
        """No layer, or some layers and nested branches, or down to half size and up again."""
        rng, factory, shape = self.rng, self.factory, self.factory.get_shape(tensor)
        if (output_count, stride) == (shape.channels, 1) and rng.random() < 0.4:
            return tensor
        if stride == 1 and not (shape.rows % 2 or shape.columns % 2) and rng.random() < 0.3:
            tensor = self.draw_layer(tensor, output_count, 2)
            return factory.add_node(ops.Upsample, [tensor], block=(2, 2))
        if depth > 1 and rng.random() < 0.4:
            tensor = self.draw_branches(tensor, depth - 1)
        elif rng.random() < 0.4:
            tensor = self.draw_layer(tensor, self._draw_channel_count())
        return self.draw_layer(tensor, output_count, stride)

    def draw_branches(self, tensor, depth, stride=1):
        rng, factory = self.rng, self.factory
        branch_count = _choose(rng, 2, 2, 2, 3)
        is_sum, same_count = rng.random() < 0.65, factory.get_shape(tensor).channels
        counts = [_choose(rng, same_count, self._draw_channel_count()) for _ in range(branch_count)]
        counts = counts[:1] * branch_count if is_sum else counts
        paths = [self.draw_path(tensor, count, stride, depth) for count in counts]
        if not is_sum:
            return factory.add_node(ops.Concat, paths, self.draw_activation(True))
        max_multiplier = _choose(rng, 1, 1, 4, 300, 2**20)
        is_narrow = max_multiplier * sum(map(factory.get_max_magnitude, paths)) < 2**24
        activation = self.draw_activation(True) if is_narrow else thresholds(15)
        return factory.add_sum(paths, activation, max_multiplier=max_multiplier)

    def draw_resampling(self, tensor):
        rng, factory, shape = self.rng, self.factory, self.factory.get_shape(tensor)
        kind = _choose(rng, None, None, "layer", "layer", "upsample", "shuffle", "multiply")
        block = _choose(rng, (2, 2), (2, 2), (1, 2), (3, 1), (2, 3))
        if kind == "multiply":
            fields = {"factors": rng.integers(1, 10, shape[:2]), "zero_point": _choose(rng, 0, 5)}
            tensor = self.narrow_tensor(tensor, 2**16)
            return factory.add_node(
                ops.PixelMultiply, [tensor], self.draw_activation(True), **fields
            )
        if kind == "layer":
            return self.draw_layer(tensor, self._draw_channel_count())
        if kind is None or shape.rows * shape.columns > 30:
            return tensor
        if kind == "upsample":
            return factory.add_node(ops.Upsample, [tensor], self.draw_activation(True), block=block)
        tensor = self.draw_layer(tensor, block[0] * block[1] * _choose(rng, 1, 2))
        return factory.add_node(ops.DepthToSpace, [tensor], self.draw_activation(True), block=block)

    def _draw_channel_count(self):
        return int(self.rng.integers(1, self.max_channels + 1))


def _choose(rng, *choices):
    return choices[rng.integers(len(choices))]
