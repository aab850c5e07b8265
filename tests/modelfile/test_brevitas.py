import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import Int32Bias, SignedTernaryWeightPerTensorConst

from brevitas_networks import create_random_module, export
from real_graph import assert_imports_exactly, compute_network_outputs
from tritflow.api.brevitas import compile_brevitas, from_brevitas
from tritflow.modelfile import load_model
from tritflow.modelfile.tensors import convert_to_frames
from tritflow.training import TernaryWeights
from tritflow_common.errors import TritflowError
from tritflow_sim.harness import run_frames


def list_seeds(quick, every):
    slow = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, every))
    return pytest.mark.parametrize("seed", [*range(quick), *slow])


@list_seeds(10, 150)
def test_the_torchscript_exporter(seed, tmp_path):
    module, inputs = create_random_module(seed)
    assert_imports_exactly(export(module, inputs, tmp_path / "m.onnx"), inputs.numpy())


@list_seeds(1, 20)
def test_the_dynamo_exporter(seed, tmp_path):
    module, inputs = create_random_module(seed)
    assert_imports_exactly(export(module, inputs, tmp_path / "m.onnx", dynamo=True), inputs.numpy())


@list_seeds(1, 12)
def test_one_call_gives_rtl_that_matches(seed, tmp_path):
    module, inputs = create_random_module(seed)
    build = compile_brevitas(module, inputs, tmp_path / "build", classes="abcd")
    network = assert_imports_exactly(export(module, inputs, tmp_path / "m.onnx"), inputs.numpy())
    frames = network.quantise(convert_to_frames(inputs.numpy(), network, inputs.shape[1:]))
    assert np.array_equal(run_frames(build, frames, quick=True).logits, network.run(frames))
    assert load_model(build.model).classes == tuple("abcd")


@pytest.mark.parametrize(
    "options",
    [
        {"weight_quant": TernaryWeights, "bias_quant": Int32Bias},
        {"weight_quant": SignedTernaryWeightPerTensorConst, "weight_threshold": 0.9},
    ],
)
def test_the_network_has_the_weights_that_the_module_uses(options, capsys):
    torch.manual_seed(0)
    first = qnn.QuantIdentity(return_quant_tensor=True)
    module, inputs = (
        torch.nn.Sequential(first, qnn.QuantLinear(40, 5, **options)),
        torch.randn(8, 40),
    )
    module(inputs)
    network = from_brevitas(module, inputs)
    assert module.training
    expected = module.eval()(inputs).detach().numpy()
    np.testing.assert_allclose(
        compute_network_outputs(network, inputs.numpy()), expected, atol=1e-5
    )
    assert "same logits on 16 of 16 frames" in capsys.readouterr().err


def test_from_brevitas_rejects_invalid_arguments():
    layers = qnn.QuantLinear(8, 2, weight_quant=TernaryWeights), torch.nn.BatchNorm1d(2)
    module, example = torch.nn.Sequential(qnn.QuantIdentity(), *layers), torch.randn(8, 8)
    for arguments, cause in (
        ((module.state_dict(), example), "module: expected a torch.nn.Module"),
        ((module, example.numpy()), "example: expected a torch.Tensor"),
        ((module, example[:, None, None]), "example: expected an input that the module accepts"),
    ):
        with pytest.raises(TritflowError, match=cause):
            from_brevitas(*arguments)
    assert from_brevitas(module, example, classes=np.array([3, 7])).classes == ("3", "7")
