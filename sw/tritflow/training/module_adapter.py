"""Connects a user's float PyTorch module to frames and their bytes."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from tritflow.training.architecture import Precision
from tritflow.training.batches import to_feature_maps
from tritflow.training.inputs import choose_quantiser
from tritflow.training.module_source import ModuleConverter
from tritflow.training.starting_point import StartingPoint
from tritflow_common.errors import TritflowError
from tritflow_ir.types import Shape

_BATCH_SIZE = 256


class ModuleAdapter(nn.Module):
    """A copy of `module` in evaluation mode, for N x H x W x C `frames` times `input_scale`.

    `forward` takes feature maps of the bytes of `quantiser`, and returns logits.
    """

    scale: Tensor
    offset: Tensor

    def __init__(self, module: nn.Module, frames: np.ndarray, input_scale: float) -> None:
        super().__init__()
        self.module = _copy_module(module).cpu().float().eval().requires_grad_(False)
        self.shape, self.input_scale = Shape(*frames.shape[1:]), input_scale
        self.quantiser, self.outputs_probabilities = choose_quantiser(frames), False
        scale = torch.tensor(self.quantiser.scale).flatten().expand(self.shape.channels)
        self.register_buffer("scale", scale * input_scale)
        self.register_buffer("offset", -self.scale * torch.tensor(self.quantiser.zero_point))
        self.input_dims, self.class_count = self._find_input_dims()

    def forward(self, feature_maps: Tensor) -> Tensor:
        values = feature_maps * self.scale.view(-1, 1, 1) + self.offset.view(-1, 1, 1)
        outputs = self._run_module(values)
        return outputs.clamp(min=1e-30).log() if self.outputs_probabilities else outputs

    def predict_labels(self, frames: np.ndarray) -> np.ndarray:
        """Return the module's own predictions, for frames that are not quantised."""
        batches = np.split(frames, range(_BATCH_SIZE, len(frames), _BATCH_SIZE))
        feature_maps = (to_feature_maps(torch.tensor(batch)) for batch in batches)
        logits = [self._run_module(each * self.input_scale) for each in feature_maps]
        return torch.cat(logits).argmax(1).numpy()

    def create_starting_point(self, precision: Precision, end_weight_bits: int) -> StartingPoint:
        example = torch.zeros(2, *self.input_dims)
        converter = ModuleConverter(
            self.module, example, self.shape, self.scale, self.offset, precision
        )
        layers, dense = converter.convert_layers(end_weight_bits)
        self.outputs_probabilities = converter.outputs_probabilities
        return StartingPoint(
            layers=layers, dense=dense, quantiser=self.quantiser, is_quantised=False, teacher=self
        )

    def _run_module(self, feature_maps: Tensor) -> Tensor:
        inputs = feature_maps.reshape(-1, *self.input_dims)
        if len(self.input_dims) == 3:  # The module may `view` its channels-first maps.
            inputs = inputs.clone(memory_format=torch.contiguous_format)
        outputs = self.module(inputs).reshape(len(inputs), -1)
        if outputs.shape[1] == 1:  # A binary classifier's score of its second class.
            pair = [1 - outputs, outputs] if self.outputs_probabilities else [0 * outputs, outputs]
            return torch.cat(pair, 1)
        return outputs

    def _find_input_dims(self) -> tuple[tuple[int, ...], int]:
        """Return the first channels-first shape that the module takes, and its class count."""
        rows, columns, channels = self.shape
        errors = []
        for dims in (channels, rows, columns), (channels * rows, columns), (self.shape.size,):
            try:
                outputs = self.module(torch.zeros(3, *dims))
            except Exception as error:  # It runs the user's code, which may assert a shape.
                errors.append(str(error).partition("\n")[0] or type(error).__name__)
                continue
            if isinstance(outputs, Tensor) and outputs.shape[:1] == (3,):
                return dims, max(2, outputs[0].numel())
            errors.append("it does not return one tensor with a row for each frame")
        raise TritflowError(
            f"module: expected it to classify a batch of shape (N, {channels}, {rows}, {columns}), "
            f"but: {errors[0]}"
        )


def _copy_module(module: nn.Module) -> nn.Module:
    """`deepcopy` rejects computed tensors, which pruning and weight norm keep as attributes."""
    detached = {
        id(value): value.detach().clone()
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, detached)
