"""`ternarise`: tracing a float module, and training from it."""

import copy
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from tritflow import TritflowError, compile_model, load_model, simulate, ternarise, train
from tritflow.training.architecture import Precision
from tritflow.training.batches import to_feature_maps
from tritflow.training.float_model import FloatModel
from tritflow.training.integer_model import IntegerModel
from tritflow.training.module_adapter import ModuleAdapter
from tritflow.training.module_data import collate_examples
from tritflow.training.record import read_training_record
from tritflow.training.shift_rounding import ShiftRounding
from tritflow_ir.network import Network
from tritflow_ir.ops import WeightedOperation


class Function(nn.Module):
    """Applies `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def create_convolution(inputs, outputs, kernel=3, stride=1, **options):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def create_head(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 3))


def add_in_place(x, first, second, shortcut):
    y = second(functional.relu(first(x), inplace=True))
    y += shortcut(x)
    return y.relu_()


def create_residual_network():
    identity = create_convolution(6, 6), create_convolution(6, 6), nn.Identity()
    projected = create_convolution(6, 8, 3, 2), create_convolution(8, 8)
    return nn.Sequential(
        create_convolution(1, 6),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Function(add_in_place, *identity),
        Function(add_in_place, *projected, create_convolution(6, 8, 1, 2)),
        create_head(8),
    )


MODULES = {
    "residual": create_residual_network,
    "no batch norm, pool before ReLU, flattened": lambda: Function(
        lambda x, a, b, c: functional.log_softmax(
            c(
                functional.dropout(
                    b(functional.max_pool2d(a(x), 2).relu().view(len(x), -1)), 0.5, False
                ).relu()
            ),
            1,
        ),
        nn.Conv2d(1, 4, 3),
        nn.Linear(100, 8),
        nn.Linear(8, 3),
    ),
    "normalised input, batch norm after ReLU": lambda: nn.Sequential(
        Function(lambda x: (x - 0.3) / 0.2),
        *(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(3, ceil_mode=True)),
        *(nn.Conv2d(4, 4, 2), nn.ReLU(), nn.AvgPool2d(3, 1), nn.Flatten(), nn.Linear(4, 3)),
        nn.Softmax(1),
    ),
    "pre-activation": lambda: nn.Sequential(
        nn.Conv2d(1, 4, (2, 4), padding="same"),
        Function(
            lambda x, branch: x + branch(x),
            nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, padding=1)),
        ),
        *(nn.BatchNorm2d(4), nn.ReLU(), nn.AvgPool2d(3), nn.Flatten(), nn.Linear(64, 3)),
    ),
    "linear bottleneck, two dense layers": lambda: nn.Sequential(
        *(create_convolution(1, 4), nn.ReLU(), create_convolution(4, 3, 1)),
        Function(
            lambda x, branch: branch(x) + x,
            nn.Sequential(
                *(create_convolution(3, 6, 1), nn.ReLU(), create_convolution(6, 6, groups=6)),
                *(nn.ReLU(), create_convolution(6, 3, 1)),
            ),
        ),
        *(Function(lambda x: x.mean((2, 3))), nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU()),
        nn.Linear(8, 3),
    ),
    "rows as channels": lambda: nn.Sequential(
        *(nn.Conv1d(12, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(6, 6, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(6, 3)),
    ),
    "convolution as the classifier": lambda: nn.Sequential(
        *(create_convolution(1, 4), nn.ReLU(), nn.Conv2d(4, 3, 1), nn.AdaptiveAvgPool2d(1))
    ),
    "pooled input and shortcut": lambda: nn.Sequential(
        nn.AvgPool2d(2),
        *(create_convolution(1, 4), nn.ReLU()),
        Function(lambda x, a, b: a(x) + b(x), create_convolution(4, 4, 3, 2), nn.MaxPool2d(2)),
        *(nn.ReLU(), create_head(4)),
    ),
    "explicit padding": lambda: nn.Sequential(
        *(nn.ZeroPad2d((2, 0, 0, 1)), nn.Conv2d(1, 4, 3, (2, 1), (1, 0)), nn.ReLU()),
        *(nn.ZeroPad2d((0, 1, 1, 0)), nn.MaxPool2d(2), nn.Conv2d(4, 4, (4, 1)), nn.ReLU()),
        *(nn.Flatten(2), nn.ConstantPad1d((2, 0), 0), nn.Conv1d(4, 4, 3), nn.ReLU()),
        *(Function(lambda x: x.max(2)[0]), nn.Linear(4, 3)),
    ),
    "arithmetic, pruned weights": lambda: nn.Sequential(
        *(prune.l1_unstructured(nn.Conv2d(1, 4, 3), "weight", 0.3), nn.ReLU()),
        Function(lambda x: torch.arange(4.0).view(4, 1, 1) / 8 + (x + x)),
        Function(lambda x, branch: x - branch(x), nn.Conv2d(4, 4, 1)),
        *(nn.ReLU(), nn.AvgPool2d(2, divisor_override=1), create_head(4)),
    ),
    "two pools before a hidden layer": lambda: nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)),
    ),
    "depthwise branch": lambda: nn.Sequential(
        *(create_convolution(1, 6), nn.ReLU()),
        Function(lambda x, branch: x + branch(x), create_convolution(6, 6, groups=6)),
        *(nn.ReLU(), create_head(6)),
    ),
    "perceptron": lambda: nn.Sequential(nn.Linear(144, 8), nn.ReLU(), nn.Linear(8, 3)),
}


def create_random_module(name):
    torch.manual_seed(0)
    module = MODULES[name]()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 0.5, 1)  # Some are negative.
            nn.init.normal_(layer.bias, 0.3, 0.3)
            nn.init.normal_(layer.running_mean, 0, 0.1)
    return module


def fit_module(module, data):
    inputs, labels = torch.tensor(data.x[:, None]) / 255, torch.tensor(data.y)
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        functional.cross_entropy(module(inputs), labels).backward()
        optimiser.step()
    return module


def initialise_model(start, sample):
    generator = torch.Generator()
    model = FloatModel([layer.spec for layer in start.layers], start.dense.spec, generator)
    start.initialise_model(model, sample, generator)
    return model.eval()


def measure_error(actual, expected):
    """Return the largest error in the differences between logits, relative to their spread."""
    actual, expected = (each - each.mean(1, keepdim=True) for each in (actual, expected))
    return float((actual - expected).abs().max() / expected.std(0).max())


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize("name", MODULES)
@torch.no_grad()
def test_conversion_preserves_the_function_and_exports_exactly(name, make_stripes):
    frames = make_stripes((64, 64, 64)).x[..., None]
    sample = to_feature_maps(torch.tensor(frames))
    adapter = ModuleAdapter(create_random_module(name), frames, 1 / 255)
    start = adapter.create_starting_point(Precision(weight_bits=8), end_weight_bits=8)
    model = initialise_model(start, sample)
    assert measure_error(model(sample), adapter(sample)) < 0.03

    model.freeze_convolutions()
    with torch.enable_grad():
        rounding = ShiftRounding(model, multiplier_bits=8)  # Wide sums leave only a shift.
    for _ in range(30):
        rounding.set_progress(1)
        model.calibrate_batch_norm(sample)
    expected = model.eval()(sample)
    integer_model = IntegerModel(model, sample, multiplier_bits=8)
    nodes, scale = integer_model.export_nodes()
    network = Network(input_shape=adapter.shape, nodes=nodes, output_scale=scale)
    logits = torch.tensor(network.real_logits(network.run(frames))).float()
    assert logits.equal(integer_model(sample))
    assert measure_error(logits - logits.mean(0), expected - expected.mean(0)) < 0.6
    assert (logits.mean(0) - expected.mean(0)).diff().abs().max() < 0.05


@pytest.fixture
def fitted(make_stripes):
    torch.manual_seed(0)
    data = make_stripes()
    return fit_module(create_residual_network(), data), data


def test_ternarise_keeps_accuracy_and_leaves_the_module_unchanged(fitted, tmp_path, capsys):
    module, data = fitted
    state = copy.deepcopy(module.state_dict())
    options = {"input_scale": 1 / 255, "epochs": 20, "progress": False}
    network = ternarise(module, data, tmp_path / "model.onnx", test_data=data, **options)
    accuracy = 100 * np.mean(network.run(network.quantise(data.x)).argmax(axis=1) == data.y)
    assert accuracy > 90
    assert (
        f"48 test frames: 100.0% before (float), {accuracy:.1f}% after" in capsys.readouterr().out
    )
    assert module.training
    assert all(value.equal(state[key]) for key, value in module.state_dict().items())
    first, *hidden, last = (
        layer.weight_type.max_magnitude
        for layer in network.layers
        if isinstance(layer, WeightedOperation)
    )
    assert (first, set(hidden), last) == (127, {1}, 127)
    assert load_model(tmp_path / "model.onnx") == network and network.classes == data.classes

    tuned = train(data, init=network, epochs=4, progress=False)
    assert [layer.describe() for layer in tuned.layers] == [
        layer.describe() for layer in network.layers
    ]


def test_labels_are_matched_to_the_outputs(make_stripes):
    torch.manual_seed(0)
    data = make_stripes()
    module = fit_module(nn.Sequential(nn.Flatten(), nn.Linear(144, 3)), data)
    tensors, two_classes = (data.x[:, None], data.y), data.subset(data.y < 2)
    reordered = replace(two_classes, y=1 - two_classes.y, classes=data.classes[1::-1])
    for options in [
        {"data": data, "test_data": reordered},
        {"data": tensors, "test_data": tensors, "classes": ["2", "0", "1"]},
        {"data": replace(data, classes=("10", "0", "1")), "test_data": ([data.x[:1]], [0])},
    ]:
        network = ternarise(module, input_scale=1 / 255, epochs=3, progress=False, **options)
        assert read_training_record(network.metadata).holdout.fp32 == 100


def test_loader_gives_each_sampled_frame_in_order():
    examples = TensorDataset(torch.arange(10.0)[:, None], torch.arange(10) % 2)
    for options, expected in [
        ({"shuffle": True}, list(range(10))),
        ({"sampler": SubsetRandomSampler([7, 1, 4, 2, 9])}, [1, 2, 4, 7, 9]),
    ]:
        loader = DataLoader(examples, 4, drop_last=True, **options)
        assert collate_examples(loader, nn.Identity()).x.ravel().tolist() == expected


@pytest.mark.parametrize("last", [torch.squeeze, lambda x: x.sigmoid().view(-1)])
def test_single_output_detects_a_rare_class(last, make_stripes):
    """The module has false alarms, so it is less accurate than a constant."""
    data = make_stripes((4, 40))
    labels = (data.y == 0) & (np.arange(len(data)) > 1)
    convolution = nn.Conv2d(1, 2, (3, 1), 3, (0, 1), padding_mode="reflect")
    linear = nn.Linear(2, 1)
    convolution.weight.data[:] = torch.tensor([[1], [-0.5], [-0.5]])
    convolution.bias.data[:], linear.weight.data[:], linear.bias.data[:] = 0, 10, -6
    module = Function(
        lambda x, pool, a, b: last(b(a(pool(x.unsqueeze(1))).relu().mean((2, 3)))),
        *(nn.MaxPool2d((1, 2)), convolution, linear),
    )
    examples = data.x / 255, labels[:, None].astype(np.float32)
    network = ternarise(module, examples, test_data=examples, epochs=3, progress=False)
    score = read_training_record(network.metadata).holdout
    assert score.fp32_confusion == [[40, 2], [0, 2]] and score.integer > 90
    [first] = (layer for layer in network.layers if layer.name == "layers.1")
    assert first.weight_type.max_magnitude == 127


@pytest.mark.slow
@pytest.mark.parametrize("activation_bits", [4, 8])
@pytest.mark.parametrize("name", MODULES)
def test_ternarised_model_is_bit_exact_in_rtl(name, activation_bits, make_stripes, tmp_path):
    data = make_stripes()
    torch.manual_seed(0)
    module = MODULES[name]()
    inputs = torch.tensor(data.x) / 255
    dims = ModuleAdapter(module, data.x[..., None], 1).input_dims
    fit_module(Function(lambda x, a: a(x.reshape(-1, *dims)).flatten(1), module), data)
    examples = TensorDataset(inputs[:, None], torch.tensor(data.y))
    options = {"activation_bits": activation_bits, "epochs": 60, "progress": False}
    network = ternarise(module, examples, classes=data.classes, **options)
    quantised = network.quantise(inputs.numpy())
    assert np.mean(network.run(quantised).argmax(axis=1) == data.y) > 0.9
    simulate(compile_model(network, tmp_path / "rtl"))  # It raises on a mismatch.


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Tanh(), "layer '2': expected a convolution, .* got tanh"),
        (Function(lambda x: x * x), "got mul"),
        (Function(lambda x: 1 / (x + 1)), "got reciprocal"),
        (Function(lambda x: torch.cat([x[:, :2], x[:, 2:]], 1)), "got slice"),
        (Function(lambda x: x * torch.arange(12.0)), "one constant for each channel"),
        (Function(lambda x: x.reshape(-1, 4, 6, 24)), "expected shape (4, 12, 12)"),
        (Function(lambda x: torch.ones(1) / (x + 1)), "got div"),
        (Function(lambda x: x.div(2, rounding_mode="floor")), "got div"),
        (Function(lambda x: x.reshape(-1, 4, 12, 6, 2).mean(4)), "expected shape (4, 12, 12)"),
        (nn.Sigmoid(), "got sigmoid"),
        (nn.ZeroPad2d(1), "pad: expected a convolution or a pool"),
        (nn.ZeroPad2d(-1), "pad: expected added rows or columns"),
        (nn.Conv2d(4, 4, 3, dilation=2), "dilation: expected 1"),
        (nn.Conv2d(4, 4, 3, groups=2), "groups: expected 1"),
        (Function(lambda x: x if x.sum() > 0 else -x), "cannot trace"),
    ],
)
def test_unsupported_layer_is_rejected(layer, message, make_stripes):
    module = nn.Sequential(create_convolution(1, 4), nn.ReLU(), layer, create_head(4))
    with pytest.raises(TritflowError, match=message if ".*" in message else re.escape(message)):
        ternarise(module, make_stripes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": "model.pt"}, "module: expected a torch.nn.Module"),
        ({"module": nn.Conv2d(3, 4, 3)}, r"classify a batch of shape \(N, 1, 12, 12\)"),
        ({"data": np.zeros((4, 12, 12))}, "data: expected a Dataset"),
        ({"data": (np.zeros((2, 12, 12)), ["a", "b"])}, "data: .* one class index for each"),
        ({"test_data": (np.zeros((2, 12, 12)), [0, 1])}, r"test_data: .* got \(1, 12, 12\)"),
        ({"test_data": (np.zeros((2, 1, 12, 12)), [1, 3])}, "test_data: .* 0 to 2, .* got 3"),
        ({"classes": np.array(["a", "b"])}, "a name for each of the module's 3 outputs"),
        ({"classes": ["none", "across", "down"]}, "in the order of its outputs"),
        ({"weight_bits": 1}, "weight_bits: expected 2 to 8"),
        ({"input_scale": 1e-6}, "input_scale that it was trained with"),
    ],
)
def test_bad_argument_is_rejected(options, message, make_stripes):
    torch.manual_seed(0)
    data = make_stripes()
    module = nn.Sequential(nn.Flatten(), nn.Linear(144, 8), nn.ReLU(), nn.Linear(8, 3))
    arguments = {"module": fit_module(module, data), "data": data, "input_scale": 1 / 255}
    with pytest.raises(TritflowError, match=message):
        ternarise(**arguments | options)
