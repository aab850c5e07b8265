"""Seeded Brevitas modules that cross the options of users' own networks."""

import io
import warnings
from contextlib import redirect_stdout

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas import quant
from brevitas.export import export_qonnx
from brevitas.inject.enum import FloatToIntImplType
from torch import nn

from tritflow.training import TernaryWeights

_WEIGHTS = (
    {"weight_quant": TernaryWeights},
    {"weight_quant": quant.Int8WeightPerChannelFloat, "weight_bit_width": 2},
    {"weight_quant": quant.Int8WeightPerTensorFloat, "weight_bit_width": 2},
    {"weight_quant": quant.SignedBinaryWeightPerTensorConst},
)


def create_random_module(seed):
    """A calibrated module in evaluation mode, and a batch of inputs for it."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    while True:
        module, inputs = _draw_module(rng)
        with torch.no_grad():
            if len(module(inputs).unique(dim=0)) > 1:  # A constant one would test nothing.
                return module, inputs


def _draw_module(rng):
    def choose(*choices):
        return choices[rng.integers(len(choices))]

    def draw_activation():
        rounding = choose(
            *[FloatToIntImplType[name] for name in ("ROUND", "ROUND", "FLOOR", "CEIL")]
        )
        options = {"bit_width": choose(2, 3, 4, 8), "float_to_int_impl_type": rounding}
        return choose(
            lambda: qnn.QuantReLU(**options),
            lambda: qnn.QuantReLU(**options),
            lambda: qnn.QuantIdentity(narrow_range=choose(False, True), **options),
            lambda: qnn.QuantIdentity(quant.ShiftedUint8ActPerTensorFloat, **options),
            lambda: qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst),
        )()

    rank, channels = choose(1, 2, 2), choose(1, 1, 3)
    inputs = torch.randn(24, channels, *map(int, rng.integers(7, 11, rank))) + 0.3
    inputs *= torch.rand(24, 1, *[1] * rank) * 2
    layers = [
        qnn.QuantIdentity(choose(quant.Int8ActPerTensorFloat, quant.ShiftedUint8ActPerTensorFloat))
    ]
    conv, norm = (
        (qnn.QuantConv1d, nn.BatchNorm1d) if rank == 1 else (qnn.QuantConv2d, nn.BatchNorm2d)
    )
    max_pool, average = (nn.MaxPool1d, nn.AvgPool1d) if rank == 1 else (nn.MaxPool2d, nn.AvgPool2d)
    for index in range(choose(1, 2, 3)):
        depthwise = channels > 1 and choose(False, True)
        outputs = channels if depthwise else choose(4, 5, 6)
        shape = {"padding": 1, "stride": choose(1, 2), "groups": channels if depthwise else 1}
        layers.append(
            conv(
                channels,
                outputs,
                choose(2, 3),
                bias=choose(False, True),
                **shape,
                **choose(*_WEIGHTS),
            )
        )
        tail = [norm(outputs, momentum=None), draw_activation()]
        if index == 0:
            tail.insert(choose(0, 1, 2), choose(nn.Identity(), max_pool(2), max_pool(3, 2, 1)))
            tail += choose([], [], [average(2, 1), qnn.QuantIdentity(bit_width=7)])
        layers, channels = layers + tail, outputs
    if rank == 2:
        as_integers = qnn.QuantIdentity(return_quant_tensor=True)
        layers += choose(
            [], [nn.AdaptiveAvgPool2d(1)], [as_integers, qnn.TruncAdaptiveAvgPool2d(1, bit_width=6)]
        )
    layers.append(nn.Flatten())
    features = nn.Sequential(*layers)(inputs).shape[1]
    layers.append(qnn.QuantLinear(features, 4, bias=choose(False, True), **choose(*_WEIGHTS)))
    layers += choose(
        [], [], [nn.BatchNorm1d(4, momentum=None)], [qnn.QuantIdentity()], [nn.Softmax(1)]
    )

    module = nn.Sequential(*layers)
    with torch.no_grad():
        for part in module.modules():
            if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
                part.weight.normal_()[0] = choose(0, -1, 1)
                part.bias.normal_(0.2, 0.5)
        for _ in range(3):
            module(inputs)
    return module.eval(), inputs


def export(module, inputs, path, *, dynamo=False):
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        export_qonnx(module, inputs[:1], export_path=str(path), dynamo=dynamo)
    return path
