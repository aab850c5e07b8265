"""`train --init`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tritflow import TritflowError, crossval, load_model, simulated_dataset, ternarise, train
from tritflow.cli import main
from tritflow.pretrained import GLASGOW
from tritflow.training.batches import to_feature_maps
from tritflow.training.float_model import FloatModel
from tritflow.training.network_source import convert_network, recover_architecture
from tritflow_ir.ops import WeightedOperation

RELEASED_MODEL = Path(__file__).parents[1] / "stored" / "v1" / "trained.onnx"
RESIDUAL_BLOCKS = """
[[blocks]]
channels = 8
residual = true
activation_bits = 4

[[blocks]]
channels = 12
stride = 2
separable = false
residual = true
weight_bits = 4
"""


def measure_accuracy(network, data):
    return np.mean(network.run(network.quantise(data.x)).argmax(axis=1) == data.y)


def list_weights(network):
    return [layer.weights for layer in network.layers if isinstance(layer, WeightedOperation)]


@torch.no_grad()
def check_starting_point(network, frames):
    """The starting point has the network's weights, and nearly its logits."""
    quantised = network.quantise(frames)
    sample, generator = to_feature_maps(torch.tensor(quantised)), torch.Generator()
    start = convert_network(network, network.input_shape, network.classes)
    model = FloatModel([layer.spec for layer in start.layers], start.dense.spec, generator)
    start.initialise_model(model, sample, generator)
    for layer, weights in zip(
        (*model.convolutions, model.dense), list_weights(network), strict=True
    ):
        assert np.array_equal(layer.get_integer_weights().permute(0, 2, 3, 1), weights)
    expected = network.real_logits(network.run(quantised))
    expected = expected - expected.mean(axis=0)
    assert np.abs(model.eval()(sample).numpy() - expected).mean() < 0.2 * expected.std()


@pytest.mark.parametrize("path", [GLASGOW, RELEASED_MODEL], ids=["current", "released"])
def test_pretrained_model_is_the_starting_point(path):
    check_starting_point(load_model(path), simulated_dataset().x[::10])


@pytest.mark.parametrize("requant", ["shift", "dyadic"])
def test_residual_model_is_the_starting_point(requant, make_stripes, fast_options):
    fast_options["arch"].write_text(fast_options["arch"].read_text() + RESIDUAL_BLOCKS)
    data = make_stripes()
    network = train(data, requant=requant, **fast_options | {"epochs": 10})
    check_starting_point(network, data.x)
    assert recover_architecture(network).requantiser == requant


def test_command_takes_new_classes_size_and_units(make_stripes, tmp_path, capsys):
    data = make_stripes(shape=(32, 48))
    data = replace(data, x=data.x / 4 - 90)
    data.save(tmp_path / "data.npz")
    output = tmp_path / "tuned.onnx"
    arguments = ["train", tmp_path / "data.npz", "--init", GLASGOW, "-o", output, "--epochs", 30]
    assert not main(list(map(str, arguments)))
    network, initial = load_model(output), load_model(GLASGOW)
    assert network.classes == data.classes and measure_accuracy(network, data) > 0.9
    assert [each.shape for each in list_weights(network)[:-1]] == [
        each.shape for each in list_weights(initial)[:-1]
    ]
    assert network.metadata["credit"] == initial.metadata["credit"]


def test_known_classes_keep_their_weights_in_any_order(make_stripes, fast_options):
    data = make_stripes()
    initial = train(data, **fast_options | {"epochs": 20})
    reordered = replace(data, y=2 - data.y, classes=data.classes[::-1])
    options = {"init": initial, "epochs": 3, "jobs": 1, "progress": False}
    assert min(crossval(reordered, folds=2, **options).integer) > 90


def test_model_of_tiny_frames_takes_larger_ones(make_stripes):
    options = {"epochs": 3, "progress": False}
    initial = train(make_stripes(shape=(4, 4)), init=GLASGOW, **options)
    assert train(make_stripes(), init=initial, **options).input_shape == (12, 12, 1)


def test_pool_with_one_output_keeps_its_window(make_stripes):
    data, options = make_stripes((16, 16)), {"epochs": 3, "progress": False}
    convolution, linear = nn.Conv2d(1, 1, (2, 1), 3, bias=False), nn.Linear(1, 1)
    convolution.weight.data[:] = torch.tensor([[1], [-1]])
    linear.weight.data[:], linear.bias.data[:] = -0.1, 10
    module = nn.Sequential(convolution, nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), linear)
    tuned = train(data, init=ternarise(module, data, **options), **options)
    assert tuned.layers[1].window.kernel == (3, 3)


def test_bad_init_is_rejected(make_stripes, tmp_path):
    data, initial = make_stripes(), load_model(GLASGOW)
    colour = replace(data, x=np.stack([data.x] * 3, axis=-1))
    for arguments, message in [
        ({"init": replace(initial, metadata={})}, "a model that Tritflow trained"),
        ({"arch": "compact"}, "arch: expected none with init"),
        ({"max_luts": 2000}, "max_luts: expected none with init"),
        ({"data": colour}, "frames of 1 channels, like the model's, got 3"),
        ({"init": RELEASED_MODEL, "output": RELEASED_MODEL}, "is an input"),
    ]:
        with pytest.raises(TritflowError, match=message):
            train(**{"data": data, "init": initial} | arguments)
