from dataclasses import replace

import pytest
import torch

from tritflow import train
from tritflow.training import trainer
from tritflow.training.architecture import load_architecture
from tritflow.training.float_model import FloatModel
from tritflow.training.integer_model import IntegerModel
from tritflow.training.shift_rounding import ShiftRounding
from tritflow_ir.types import Shape


def create_frozen_model(arch, activation_bits=8):
    """Return a model with random gains, and its calibration frames."""
    generator = torch.Generator().manual_seed(0)
    architecture = replace(load_architecture(arch), activation_bits=activation_bits)
    specs = architecture.build_convolutions(Shape(32, 32, 1))
    model = FloatModel(specs, architecture.build_dense(3), generator)
    model.freeze_convolutions()
    for norm in model.norms:
        torch.nn.init.uniform_(norm.weight, 0.5, 2, generator)
    feature_maps = torch.randint(256, (64, 1, 32, 32), generator=generator).float()
    model.calibrate_batch_norm(feature_maps)
    return model, feature_maps


def measure_folding_error(model, feature_maps):
    """Return the logit error from folding to shifts, relative to the logits' deviation."""
    expected = model.eval()(feature_maps).detach()
    actual = IntegerModel(model, feature_maps, multiplier_bits=1)(feature_maps).detach()
    return float((actual - expected).std() / expected.std())


@pytest.mark.parametrize("arch", ["reference", "accurate"])
def test_shift_rounding_reduces_folding_error(arch):
    model, feature_maps = create_frozen_model(arch)
    unrounded = measure_folding_error(model, feature_maps)
    rounding = ShiftRounding(model)
    for _ in range(40):
        rounding.set_progress(1)
        model.calibrate_batch_norm(feature_maps)
    assert measure_folding_error(model, feature_maps) < unrounded / 3


@pytest.mark.parametrize("layer", [0, 2])
def test_dead_channel_does_not_reduce_resolution(layer):
    model, feature_maps = create_frozen_model("reference")
    with torch.no_grad():
        model.norms[layer].bias[0] = -100
    model.calibrate_batch_norm(feature_maps)
    folded = IntegerModel(model, feature_maps, multiplier_bits=3).folded
    for preceding_layer in folded[: layer + 2]:
        feature_maps = preceding_layer(feature_maps, 0.5).clamp(0, 255).floor()
    assert feature_maps.max() > 100


@pytest.mark.parametrize("activation_bits", [8, 4])
def test_gains_freeze_progressively_in_layer_order(activation_bits):
    model, feature_maps = create_frozen_model("reference", activation_bits)
    rounding, trainable_counts = ShiftRounding(model), []
    for progress in 0, 0.3, 0.8, 1:
        rounding.set_progress(progress)
        model.zero_grad()
        model(feature_maps).square().sum().backward()
        trainable_counts.append([int(norm.weight.grad.count_nonzero()) for norm in model.norms])
        assert all(norm.bias.grad.any() for norm in model.norms)
    start, early, late, end = trainable_counts
    assert early[1] < start[1] and early[-1] == start[-1]
    assert late[1] == 0 and 0 < late[-1] < start[-1]
    assert not any(end)


@pytest.mark.parametrize("requant", ["dyadic", "shift"])
def test_tuning_freezes_weights_and_rounds_shift_gains(
    make_stripes, fast_options, monkeypatch, requant
):
    log_gains = []

    def fold(model, *other_arguments):
        assert not any(convolution.weight.requires_grad for convolution in model.convolutions)
        convolution, norm = model.convolutions[-1], model.norms[-1]
        gains = norm.weight.abs() * convolution.frozen_scale.flatten() / norm.running_var.sqrt()
        log_gains.append(gains.detach().log2())
        return IntegerModel(model, *other_arguments)

    monkeypatch.setattr(trainer, "IntegerModel", fold)
    train(make_stripes((40, 40, 40)), requant=requant, **fast_options | {"epochs": 100})
    assert ((log_gains[0] - log_gains[0].round()).abs().max() < 0.1) == (requant == "shift")


@pytest.mark.parametrize("variance", [0, 1e-44, 1e-20, 1e12])
@pytest.mark.parametrize("weight", [0, 1e-12, -0.02, 1])
def test_gains_stay_bounded_for_extreme_variance(variance, weight):
    model, _ = create_frozen_model("reference")
    for norm in model.norms[1::2]:
        norm.running_var.fill_(variance)
        torch.nn.init.constant_(norm.weight, weight)
    rounding = ShiftRounding(model)
    for _ in range(150):
        rounding.set_progress(1)
    assert all(norm.weight.abs().max() < 3 for norm in model.norms)
