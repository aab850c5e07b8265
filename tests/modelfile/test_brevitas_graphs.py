"""`from_brevitas` on modules with skip connections, wide weights or no input quantiser."""

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import Int8WeightPerChannelFloat, Int8WeightPerTensorFloat
from torch import nn

from real_graph import compute_network_outputs
from tritflow import TritflowError, from_brevitas
from tritflow_ir.ops import Add, WeightedOperation


class ResidualBlock(nn.Module):
    """`join` is "shared" for one quantiser on both operands, "separate", or "float" for none."""

    def __init__(self, join, stride, **options):
        super().__init__()
        self.branch = nn.Sequential(
            qnn.QuantConv2d(4, 4, 3, stride, 1, **options),
            nn.BatchNorm2d(4),
            qnn.QuantReLU(bit_width=4),
            qnn.QuantConv2d(4, 4, 3, 1, 1, **options),
        )
        self.skip = nn.Identity() if stride == 1 else qnn.QuantConv2d(4, 4, 1, stride, **options)
        self.add = qnn.QuantEltwiseAdd() if join == "shared" else torch.add
        if join == "separate":
            self.branch.append(qnn.QuantIdentity())
            self.skip = nn.Sequential(self.skip, qnn.QuantIdentity(bit_width=6))
        self.activation = qnn.QuantReLU()

    def forward(self, maps):
        return self.activation(self.add(self.branch(maps), self.skip(maps)))


@pytest.mark.parametrize(
    ("join", "weight_quant"),
    [
        ("shared", Int8WeightPerTensorFloat),
        ("separate", Int8WeightPerChannelFloat),
        ("float", Int8WeightPerTensorFloat),
    ],
)
def test_residual_module_with_8_bit_weights_matches_network(join, weight_quant):
    torch.manual_seed(0)
    module = nn.Sequential(
        qnn.QuantIdentity(),
        qnn.QuantConv2d(1, 4, 3, padding=1, weight_quant=weight_quant),
        qnn.QuantReLU(),
        ResidualBlock(join, 1, weight_quant=weight_quant),
        ResidualBlock(join, 2, weight_quant=weight_quant),
        nn.Flatten(),
        qnn.QuantLinear(4 * 3 * 3, 5, weight_quant=weight_quant),
    )
    inputs = torch.randn(64, 1, 6, 6)
    # After a single batch, a scale is a small rational multiple of the one before a shared
    # quantiser, which puts many activations exactly on rounding ties.
    for batch in inputs.split(16):
        module(batch)
    network = from_brevitas(module, inputs)

    assert sum(isinstance(layer, Add) for layer in network.layers) == 2
    weighted_layers = [layer for layer in network.layers if isinstance(layer, WeightedOperation)]
    assert [layer.weight_type.bit_width for layer in weighted_layers] == [8] * 7
    expected = module.eval()(inputs).detach().numpy()
    assert len(np.unique(expected, axis=0)) == len(inputs)
    errors = np.abs(compute_network_outputs(network, inputs.numpy()) - expected).max(axis=1)
    # float32 rounds an occasional activation to the other side of a boundary.
    assert (errors < 1e-5).sum() >= len(inputs) - 2


def test_input_type_replaces_missing_input_quantiser():
    torch.manual_seed(0)
    module, inputs = qnn.QuantLinear(6, 3), torch.randint(256, (16, 6)).float()
    with pytest.raises(TritflowError, match=r"input.type"):
        from_brevitas(module, inputs)
    network = from_brevitas(module, inputs, input_type="UINT8")
    expected = module(inputs).detach().numpy()
    np.testing.assert_allclose(
        compute_network_outputs(network, inputs.numpy()), expected, atol=1e-3
    )
    with pytest.raises(TritflowError, match="input_type does not apply"):
        from_brevitas(nn.Sequential(qnn.QuantIdentity(), module), inputs, input_type="UINT8")
