"""The trained model, the integer model and qonnx's executor give the same logits."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from brevitas.export import export_qonnx
from brevitas.nn import QuantConv2d, QuantIdentity, QuantLinear
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from tritflow import compile_model, load_model, simulate, train
from tritflow.modelfile import to_onnx
from tritflow.training import TernaryWeights
from tritflow.training.architecture import load_architecture
from tritflow.training.batches import to_feature_maps
from tritflow.training.config import Hyperparameters, TrainingConfig
from tritflow.training.float_model import get_activation_step
from tritflow.training.integer_model import IntegerModel
from tritflow.training.trainer import Trainer
from tritflow_ir.ops import Add, Conv
from tritflow_ir.types import Shape


def compute_qonnx_logits(network, frames):
    model = ModelWrapper(to_onnx(network))
    frames = frames.reshape(-1, 1, *network.input_shape).astype(np.float32)
    return np.concatenate(
        [execute_onnx(model, {"input": np.moveaxis(f, 3, 1)})["logits"] for f in frames]
    )


def compute_integer_logits(network, frames):
    return network.real_logits(network.run(network.quantise(frames)))


@pytest.mark.parametrize(
    ("arch", "shape", "activation_bits", "multiplier_bits"),
    [
        ("reference", (12, 12), 8, 3),
        ("reference", (1, 37), 8, 1),
        ("reference", (13, 9, 3), 4, 8),
        ("reference", (2, 2), 1, 3),
        ("accurate", (21, 30, 2), 8, 6),
        ("accurate", (12, 12), 2, 1),
    ],
)
def test_export_is_bit_exact(make_stripes, tmp_path, arch, shape, activation_bits, multiplier_bits):
    bits = {"activation_bits": activation_bits, "multiplier_bits": multiplier_bits}
    architecture = replace(load_architecture(arch), **bits)
    blocks = tuple(replace(block, overrides=()) for block in architecture.blocks)
    architecture = replace(architecture, blocks=blocks)
    data = make_stripes(shape=shape)
    config = TrainingConfig(
        architecture=architecture, hyperparameters=Hyperparameters(epochs=3), progress=False
    )
    trainer = Trainer(data, config, tmp_path)
    model = trainer.train_integer_model()
    network = trainer.export_network(model)

    extremes = np.random.default_rng(0).choice(np.uint8([0, 255]), (8, *shape))
    extremes[0], extremes[1] = 0, 255
    frames = np.concatenate([extremes, data.x])
    logits = compute_integer_logits(network, frames)
    assert len(np.unique(logits, axis=0)) > 3
    assert np.array_equal(trainer.compute_logits(model, frames), logits)
    assert np.array_equal(compute_qonnx_logits(network, frames[[1, 2, -1]]), logits[[1, 2, -1]])
    for layer in network.layers:
        if isinstance(layer, Conv):
            requantiser = layer.activation
            assert requantiser.high == 2**activation_bits - 1
            assert np.abs(layer.bias).max() < 2**22
            assert (256 << requantiser.shift).max() <= 2**24
            odd_parts = requantiser.multiplier // (requantiser.multiplier & -requantiser.multiplier)
            assert odd_parts.max() < 2**multiplier_bits


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint16) * 4 + 2500,
        lambda x: (x / 3 - 110).astype(np.float32),
        lambda x: (x / 255).astype(np.float16),
        lambda x: x * 1e-12,
        lambda x: (x.astype(int) - 128).astype(np.int8),
        lambda x: np.stack([x * 1000.0, x / -1000.0], axis=-1),
        lambda x: x > 100,
    ],
    ids=["counts", "decibels", "unit", "watts", "signed", "unlike channels", "binary"],
)
def test_training_accepts_any_value_range(make_stripes, fast_options, convert):
    data = make_stripes()
    data = replace(data, x=convert(data.x))
    network = train(data, **fast_options | {"epochs": 12})
    logits = compute_integer_logits(network, data.x)
    assert np.mean(logits.argmax(axis=1) == data.y) > 0.9
    assert np.array_equal(compute_qonnx_logits(network, data.x[:2]), logits[:2])


@pytest.fixture
def fold_errors(monkeypatch):
    """Record each trained model's logit error from folding, relative to the logits' deviation."""
    errors = []

    def fold(model, sample, *bits):
        model.calibrate_batch_norm(sample)
        expected = model.eval()(sample).detach()
        folded = IntegerModel(model, sample, *bits)
        errors.append((folded(sample).detach() - expected).std() / expected.std())
        return folded

    monkeypatch.setattr("tritflow.training.trainer.IntegerModel", fold)
    return errors


@pytest.mark.parametrize("stem", ["", "separable = true"])
@pytest.mark.parametrize("peak", [1, 4])
def test_folding_preserves_logits_for_small_counts(
    make_stripes, fast_options, fold_errors, stem, peak
):
    fast_options["arch"].write_text(f"[stem]\nchannels = 6\nkernel = [4, 3]\nstride = 2\n{stem}")
    data = make_stripes()
    data = replace(data, x=np.uint8(data.x > 100) * np.uint8(peak))
    network = train(data, **fast_options | {"epochs": 100})
    assert fold_errors[0] < 0.1
    assert np.array_equal(
        compute_qonnx_logits(network, data.x[::16]), compute_integer_logits(network, data.x[::16])
    )


@pytest.fixture
def sparse_events(make_stripes):
    """Sparse binary frames whose ones are vertical pairs, horizontal pairs or isolated."""
    data = make_stripes(shape=(24, 24))
    events = np.uint8(np.random.default_rng(0).random(data.x.shape) < 0.005)
    for label in range(2):
        events[data.y == label] |= np.roll(events[data.y == label], 1, axis=label + 1)
    return replace(data, x=events)


@pytest.mark.parametrize(("bits", "blocks"), [(2, 0), (3, 0), (4, 0), (5, 0), (8, 0), (8, 1)])
def test_shift_folding_preserves_trained_activation_steps(
    sparse_events, fast_options, fold_errors, bits, blocks
):
    layers = "[stem]\nchannels = 6\n" + "[[blocks]]\nchannels = 8\n" * blocks
    fast_options["arch"].write_text(f"activation_bits = {bits}\n{layers}")
    train(sparse_events, **fast_options | {"epochs": 200})
    assert fold_errors[0] < 0.1


@pytest.mark.parametrize("multiplier_bits", [1, 3, 6])
@pytest.mark.parametrize("bits", [2, 4])
def test_folding_preserves_low_precision_background(
    sparse_events, fast_options, monkeypatch, bits, multiplier_bits
):
    backgrounds = []

    def fold(model, sample, *widths):
        model.calibrate_batch_norm(sample)
        model.eval().norms[0].register_forward_hook(
            lambda *hook_arguments: backgrounds.append(hook_arguments[2])
        )
        model(sample[:1] * 0)
        folded = IntegerModel(model, sample, *widths)
        backgrounds[0] = (
            (backgrounds[0] / get_activation_step(model.specs[0])).round().clamp(0, 2**bits - 1)
        )
        backgrounds.append(folded.folded[0].activate([sample[:1] * 0]))
        return folded

    monkeypatch.setattr("tritflow.training.trainer.IntegerModel", fold)
    widths = f"activation_bits = {bits}\nmultiplier_bits = {multiplier_bits}"
    fast_options["arch"].write_text(f"{widths}\n[stem]\nchannels = 64")
    network = train(sparse_events, **fast_options | {"epochs": 20})
    trained, folded = backgrounds
    assert trained.any() and trained.equal(folded)
    frames = sparse_events.x[::16]
    assert np.array_equal(
        compute_qonnx_logits(network, frames), compute_integer_logits(network, frames)
    )


@pytest.mark.parametrize("bits", [4, pytest.param(5, marks=pytest.mark.slow), 8])
def test_sparse_event_model_is_bit_exact_in_rtl(
    sparse_events, fast_options, fold_errors, tmp_path, bits
):
    fast_options["arch"].write_text(
        f"activation_bits = {bits}\nmultiplier_bits = 6\n[stem]\nchannels = 6"
    )
    data, events = sparse_events, sparse_events.x
    network = train(data, **fast_options | {"epochs": 100})
    assert fold_errors[0] < 0.1
    assert network.layers[0].activation.offset.any()
    frames = np.concatenate([events[::16], events[:1] * 255, 255 - events[:1]])
    assert np.array_equal(
        compute_qonnx_logits(network, frames), compute_integer_logits(network, frames)
    )
    simulate(compile_model(network, tmp_path / "rtl"), data)  # It raises if a logit differs.


RESIDUAL_LAYERS = """
[stem]
channels = 6
stride = 2
{}
[[blocks]]
channels = 6
residual = true
{}
[[blocks]]
channels = 8
stride = 2
residual = true
separable = false
{}
"""
RESIDUAL_ARCHITECTURES = {
    "bytes": RESIDUAL_LAYERS.format("", "", ""),
    "mixed": RESIDUAL_LAYERS.format(
        "weight_bits = 8\nactivation_bits = 5",
        "activation_bits = [5, 8]\nweight_bits = [4, 2]",
        "activation_bits = [7, 5]\nsparsity = [0.7, 0.2]\n[dense]\nweight_bits = 8",
    ),
}


@pytest.mark.parametrize(
    ("name", "multiplier_bits", "epochs"),
    [
        ("bytes", 5, 8),
        ("mixed", 5, 8),
        # Gains take more steps to converge to powers of two.
        pytest.param("bytes", 1, 120, marks=pytest.mark.slow),
        pytest.param("mixed", 1, 120, marks=pytest.mark.slow),
    ],
)
def test_residual_model_learns_and_is_bit_exact(
    make_stripes, fast_options, fold_errors, name, multiplier_bits, epochs
):
    fast_options["arch"].write_text(
        f"multiplier_bits = {multiplier_bits}{RESIDUAL_ARCHITECTURES[name]}"
    )
    data = make_stripes((44, 44, 44))
    network = train(data, **fast_options | {"epochs": epochs})
    assert fold_errors[0] < 0.1
    assert sum(isinstance(layer, Add) for layer in network.layers) == 2
    assert np.mean(compute_integer_logits(network, data.x).argmax(axis=1) == data.y) > 0.9
    extremes = np.random.default_rng(0).choice(np.uint8([0, 255]), (2, 12, 12))
    frames = np.concatenate([extremes, data.x[:1]])
    assert np.array_equal(
        compute_qonnx_logits(network, frames), compute_integer_logits(network, frames)
    )
    if name == "mixed":
        weighted = [layer for layer in network.layers if hasattr(layer, "weights")]
        assert [np.abs(layer.weights).max() for layer in weighted] == [127, 7, 1, 1, 1, 1, 127]
        assert np.mean(weighted[3].weights == 0) == pytest.approx(0.7, abs=0.01)
        activations = [layer.activation for layer in network.layers if layer.activation]
        assert [each.high for each in activations] == [31, 31, 255, 127, 31, 255]


@pytest.mark.slow
@pytest.mark.parametrize("name", RESIDUAL_ARCHITECTURES)
@pytest.mark.parametrize("requant", ["shift", "dyadic"])
def test_residual_model_is_bit_exact_in_rtl(make_stripes, fast_options, tmp_path, name, requant):
    fast_options["arch"].write_text(RESIDUAL_ARCHITECTURES[name])
    network = train(make_stripes(), requant=requant, **fast_options)
    simulate(compile_model(network, tmp_path / "rtl"), make_stripes())  # It raises on a mismatch.


def test_reference_preset_has_published_parameter_count(make_stripes, tmp_path):
    data = replace(make_stripes(shape=(64, 64)), classes=tuple("abcde"))
    config = TrainingConfig(
        architecture=load_architecture("reference"),
        hyperparameters=Hyperparameters(),
        progress=False,
    )
    trainer = Trainer(data, config, tmp_path)
    assert sum(parameter.numel() for parameter in trainer.create_model().parameters()) == 3029
    assert trainer.specs[0].window.padding == (4, 1, 4, 1)
    assert trainer.specs[-1].output == Shape(32, 32, 32)


@pytest.mark.parametrize("sparsity", [0, 0.45, 0.8])
@pytest.mark.parametrize("per_channel", [True, False])
def test_ternary_weights_have_requested_sparsity_and_gradients(sparsity, per_channel):
    torch.manual_seed(0)
    options = {"weight_sparsity": sparsity, "weight_scaling_per_output_channel": per_channel}
    layer = QuantLinear(50, 8, weight_quant=TernaryWeights, **options)
    get_signs = layer.quant_weight().int()
    assert set(get_signs.unique().tolist()) <= {-1, 0, 1}
    assert (get_signs == 0).sum() == round(400 * sparsity)
    assert layer.quant_weight().scale.numel() == (8 if per_channel else 1)
    layer(torch.rand(4, 50)).sum().backward()
    assert layer.weight.grad.all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_brevitas_export_preserves_ternary_weights(tmp_path, dynamo):
    torch.manual_seed(0)
    layer = QuantConv2d(3, 8, 3, bias=False, weight_quant=TernaryWeights)
    model, frame = torch.nn.Sequential(QuantIdentity(), layer), torch.randn(1, 3, 3, 3)
    model(frame)
    export_qonnx(model.eval(), frame, tmp_path / "own.onnx", dynamo=dynamo)
    [imported] = load_model(tmp_path / "own.onnx").layers
    assert np.array_equal(imported.weights, layer.quant_weight().int().permute(0, 2, 3, 1))


@pytest.mark.parametrize("shape", [(32, 32), (26, 38)])
@pytest.mark.parametrize("level", [10, 20])
def test_pool_preserves_features_with_large_mean_and_small_range(
    make_stripes, fast_options, shape, level
):
    config = TrainingConfig(
        architecture=load_architecture(fast_options["arch"]),
        hyperparameters=Hyperparameters(),
        progress=False,
    )
    data = make_stripes(shape=shape)
    trainer = Trainer(data, config, fast_options["arch"].parent)
    model, feature_maps = trainer.create_model(), to_feature_maps(trainer.loader.frames)
    model.freeze_convolutions()
    torch.nn.init.constant_(model.norms[-1].bias, level)
    model.calibrate_batch_norm(feature_maps)
    expected = model.eval()(feature_maps).detach().numpy()
    folded = IntegerModel(model, feature_maps, 8)
    network = trainer.export_network(folded)
    assert network.layers[-2].activation.offset.any()
    logits = compute_integer_logits(network, data.x)
    assert np.array_equal(trainer.compute_logits(folded, data.x), logits)
    assert np.array_equal(compute_qonnx_logits(network, data.x[:3]), logits[:3])
    assert (logits - expected).std() < expected.std() / 20
