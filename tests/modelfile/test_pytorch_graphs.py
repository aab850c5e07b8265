"""PyTorch modules through hls4ml's converter. Axes have equal sizes, so shapes hide no mix-up."""

import hls4ml
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from hls4ml_models import (
    NARROW_TYPE,
    assert_outputs_match,
    create_inputs,
    round_to_narrow_type,
    set_precisions,
)
from tritflow.api.hls4ml_graph import from_hls4ml
from tritflow_common.errors import TritflowError

VECTOR, SEQUENCE, IMAGE = (4,), (4, 4), (4, 4, 4)


class Forward(nn.Module):
    """Calls `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def create_cnn():
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2, 1),
        nn.Conv2d(4, 4, 2, padding=1),
        nn.BatchNorm2d(4),
    )


def create_convolutions(count):
    return [nn.Conv2d(4, 4, 3, padding=1) for _ in range(count)]


def apply_residual_block(x, stem, first, second):
    x = functional.relu(stem(x), inplace=True)
    y = second(first(x).relu())
    y += x
    return y.relu()


MODELS = {
    "square_linear": ((8,), nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))),
    "linear": (
        VECTOR,
        nn.Sequential(nn.Linear(4, 6, False), nn.Dropout(), nn.Linear(6, 3), nn.BatchNorm1d(3)),
    ),
    "linear_on_sequence": (SEQUENCE, nn.Sequential(nn.Linear(4, 4))),
    "conv2d": (IMAGE, create_cnn()),
    "flatten_linear": (IMAGE, nn.Sequential(nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(64, 64))),
    "flatten_input": (IMAGE, nn.Sequential(nn.Flatten(), nn.Linear(64, 4))),
    "unequal_axes": ((1, 5, 7), nn.Sequential(nn.Conv2d(1, 3, (2, 3), (2, 1), (1, 0), bias=False))),
    "dilation": (IMAGE, nn.Sequential(nn.Conv2d(4, 4, 2, padding=1, dilation=(1, 2)))),
    "conv1d": (
        SEQUENCE,
        nn.Sequential(nn.Conv1d(4, 4, 4, padding=2), nn.AvgPool1d(2, 1), nn.BatchNorm1d(4)),
    ),
    "conv1d_same": (
        SEQUENCE,
        nn.Sequential(nn.Conv1d(4, 4, 2, padding="same", dilation=3), nn.Flatten()),
    ),
    "input_batch_norm": (IMAGE, nn.Sequential(nn.BatchNorm2d(4), nn.MaxPool2d(2))),
    "padded_pools": (IMAGE, nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, (1, 2), 1))),
    "ceil_mode": (
        IMAGE,
        nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.Flatten(), nn.Linear(16, 4)),
    ),
    "pad": (IMAGE, nn.Sequential(nn.ConstantPad2d((1, 0, 0, 2), 0), nn.Conv2d(4, 4, 2))),
    "functional": (
        IMAGE,
        Forward(
            lambda x, conv, linear: linear(functional.max_pool2d(conv(x).relu(), 2).view(-1, 16)),
            nn.Conv2d(4, 4, 1),
            nn.Linear(16, 4),
        ),
    ),
    "view_as_image": (
        (16,),
        Forward(lambda x, conv: torch.flatten(conv(x.view(-1, 1, 4, 4)), 1), nn.Conv2d(1, 4, 2)),
    ),
    "uncounted_padding": (IMAGE, nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=False))),
    "ceil_mode_average": (IMAGE, nn.Sequential(nn.AvgPool2d(3, 2, ceil_mode=True))),
    "upsample_crop": (
        IMAGE,
        nn.Sequential(nn.Upsample(scale_factor=(2, 3)), nn.ConstantPad2d((-7, -1, 1, -5), 0)),
    ),
    "upsample_sequence": (SEQUENCE, nn.Sequential(nn.Upsample(scale_factor=2))),
    "residual": (IMAGE, Forward(apply_residual_block, *create_convolutions(3))),
    "subtract": (IMAGE, Forward(lambda x, conv: x - conv(x), *create_convolutions(1))),
    **{
        f"concatenate{dim}": (
            IMAGE,
            Forward(
                lambda x, a, b, dim=dim: torch.cat([b(x), a(x).relu()], dim=dim),
                *create_convolutions(2),
            ),
        )
        for dim in (1, 2, -1)
    },
    "unsqueeze": (SEQUENCE, Forward(lambda x, conv: conv(x.unsqueeze(2)), nn.Conv2d(4, 4, 1))),
    "squeeze": (
        IMAGE,
        Forward(lambda x, pool, fc: fc(pool(x).squeeze()), nn.AvgPool2d(4), nn.Linear(4, 4)),
    ),
}
LAYOUT_SETTINGS = [
    (conversion, transpose_outputs)
    for conversion in ("full", "internal", "off")
    for transpose_outputs in (False, True)
]


def randomise_parameters(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.ndim:
            tensor.copy_(torch.randint(-1, 2, tensor.shape))
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
    return module.eval()


def convert_module(
    module, shape, conversion="full", transpose_outputs=False, types=None, **options
):
    options.setdefault("backend", "Tritflow")
    config = hls4ml.utils.config_from_pytorch_model(
        module,
        shape,
        granularity="name",
        backend=options["backend"],
        channels_last_conversion=conversion,
        transpose_outputs=transpose_outputs,
    )
    return hls4ml.converters.convert_from_pytorch_model(
        module, hls_config=set_precisions(config, **types or {}), **options
    )


def run_module(module, inputs):
    with torch.no_grad():
        return module(torch.from_numpy(inputs)).numpy()


@pytest.mark.parametrize(("conversion", "transpose_outputs"), LAYOUT_SETTINGS)
@pytest.mark.parametrize("name", MODELS)
def test_graph_matches_pytorch(name, conversion, transpose_outputs):
    shape, module = MODELS[name]
    inputs = create_inputs(shape)
    expected = run_module(randomise_parameters(module), inputs)
    if conversion == "internal":
        inputs = np.moveaxis(inputs, 1, -1)
    if conversion != "off" and not transpose_outputs:
        expected = np.moveaxis(expected, 1, -1)
    model = convert_module(module, shape, conversion, transpose_outputs)
    assert_outputs_match(model, inputs, expected)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        *(
            ("_1", nn.Sequential(nn.Conv2d(4, 4, 1), activation))
            for activation in (nn.LeakyReLU(0.3), nn.PReLU(), nn.PReLU(4), nn.ELU(1.7), nn.Tanh())
        ),
        ("leaky_relu", Forward(lambda x, f: functional.leaky_relu(f(x), 0.3), nn.Conv2d(4, 4, 1))),
        ("elu", Forward(lambda x, f: functional.elu(f(x), 1.7), nn.Conv2d(4, 4, 1))),
    ],
)
def test_activation_before_narrow_type_matches_pytorch(name, module):
    for layer in randomise_parameters(module).modules():
        if isinstance(layer, nn.PReLU):
            layer.weight.data.uniform_(0, 1.5)
        elif isinstance(layer, nn.Conv2d):
            layer.weight.data *= 0.2371
    model = convert_module(module, IMAGE, "off", types={name: NARROW_TYPE})
    inputs = create_inputs(IMAGE)
    assert_outputs_match(model, inputs, round_to_narrow_type(run_module(module, inputs)))


@pytest.mark.slow
@pytest.mark.parametrize(("conversion", "transpose_outputs"), LAYOUT_SETTINGS[:4])
def test_axis_order_matches_vitis_backend(conversion, transpose_outputs, tmp_path):
    module = randomise_parameters(nn.Sequential(nn.Conv2d(4, 4, 2), nn.ReLU()))
    outputs = []
    for backend in ("Vitis", "Tritflow"):
        options = {"backend": backend, "output_dir": str(tmp_path / backend)}
        model = convert_module(module, IMAGE, conversion, transpose_outputs, **options)
        model.compile()
        # Small inputs keep the ReLU within hls4ml's default type, which wraps.
        outputs.append(model.predict(np.sign(create_inputs(IMAGE))))
    np.testing.assert_array_equal(*outputs)


def test_predict_matches_pytorch_in_rtl(tmp_path):
    layers = nn.Conv1d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(9, 9), nn.Softmax(dim=1)
    module, inputs = randomise_parameters(nn.Sequential(*layers)), create_inputs((2, 4))
    model = convert_module(module, (2, 4), "internal", output_dir=str(tmp_path / "build"))
    model.compile()
    actual = model.predict(inputs.swapaxes(1, 2))
    np.testing.assert_allclose(actual, run_module(module, inputs), atol=1e-6)
    with pytest.raises(TritflowError, match=r"overflow the precision.*SAT"):
        model.predict(np.full((4, 2), 8.0))


def test_conversion_leaves_training_module_unchanged():
    module = randomise_parameters(create_cnn()).train()
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    convert_module(module, IMAGE)
    assert module.training
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_weight_edit_applies_in_hls4ml_axis_order():
    model = convert_module(nn.Sequential(nn.Linear(4, 4, bias=False)), VECTOR)
    matrix, inputs = np.triu(np.ones((4, 4))), create_inputs(VECTOR)
    model.graph["_0"].weights["weight"].data = matrix
    assert_outputs_match(model, inputs, inputs @ matrix)


def test_saved_graph_converts_to_equal_network(tmp_path):
    module = randomise_parameters(create_cnn())
    config = hls4ml.utils.config_from_pytorch_model(module, IMAGE, default_precision="fixed<32,16>")
    config["LayerName"] = {"input_1": {"Precision": "fixed<4,4>"}}  # hls4ml cannot load `auto`.
    model = hls4ml.converters.convert_from_pytorch_model(
        module, backend="Tritflow", hls_config=config
    )
    model.save(tmp_path / "graph.fml")
    loaded = hls4ml.converters.load_saved_model(tmp_path / "graph.fml")
    assert from_hls4ml(loaded) == from_hls4ml(model)


def create_hooked_module():
    module = nn.Sequential(nn.ReLU())
    module[0].register_forward_hook(lambda module, inputs, output: -output)
    return module


def update_alias(x, function):
    alias = x
    alias += function(x)
    return alias + x


def return_earlier_result(x, first, second):
    result = first(x)
    second(result)
    return result


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.MaxPool2d(2, dilation=2)), "'_0'.*dilations: expected 1"),
        (nn.Sequential(nn.AvgPool2d(2, divisor_override=3)), "'_0'.*divisor_override"),
        (nn.Sequential(nn.Threshold(0, 5)), "Threshold.*not supported"),
        (nn.Sequential(nn.Upsample(scale_factor=2.1)), "scale_factor: expected integers"),
        (nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear")), "expected 'nearest'"),
        (nn.Sequential(nn.LeakyReLU(-0.5)), "not monotonic"),
        (Forward(lambda x, f: torch.add(x, f(x), alpha=2), nn.ReLU()), "two tensors.*alpha"),
        (Forward(lambda x, f: x * f(x), nn.ReLU()), "mul.*not supported"),
        (Forward(lambda x, f: f(x) + x, nn.ReLU(inplace=True)), "in place"),
        (Forward(update_alias, nn.ReLU()), "in place"),
        (nn.Sequential(nn.Softmax(dim=1)), "axis: expected"),
        (nn.Sequential(nn.Flatten(), nn.Softmax(dim=0)), "axis: expected"),
        (Forward(lambda x, relu: relu(x[:, :2]), nn.ReLU()), "getitem.*not supported"),
        (Forward(lambda x: x.view(-1, 4)), "'view'.*batch axis"),
        (Forward(return_earlier_result, nn.MaxPool2d(2), nn.ReLU()), "must return its last"),
        (create_hooked_module(), "'0' has a forward hook"),
    ],
)
def test_unsupported_module_is_rejected(module, message):
    with pytest.raises(TritflowError, match=message):
        from_hls4ml(convert_module(module, IMAGE))


def test_graph_of_another_backend_is_rejected():
    with pytest.raises(TritflowError, match="backend: expected 'Tritflow'"):
        from_hls4ml(convert_module(nn.Sequential(nn.Linear(4, 4)), VECTOR, backend="Vitis"))
