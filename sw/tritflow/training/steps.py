"""The optimisation steps of one training stage."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritflow.training.config import Hyperparameters
from tritflow.training.distillation import compute_distillation_loss
from tritflow.training.optimiser import Optimiser


class StepSettings(NamedTuple):
    """Multiples of the peak learning rates, and the argument of the stage's `set_progress`."""

    rate_factor: float
    dense_rate_factor: float
    progress: float = 0


class StepRunner:
    """Trains `model`, after calling any `set_progress` before each step."""

    def __init__(
        self,
        model: nn.Module,
        hyperparameters: Hyperparameters,
        set_progress: Callable[[Tensor], None] | None = None,
    ) -> None:
        self.model, self.optimiser = model, Optimiser(model, hyperparameters)
        self.set_progress, self.smoothing = set_progress, hyperparameters.label_smoothing
        self.totals = self.optimiser.parameters[0].new_zeros(2)

    def run_epoch(
        self, batches: Iterable[Sequence[Tensor]], settings: Sequence[StepSettings]
    ) -> tuple[float, float]:
        """Return the mean loss on the labels, and the fraction of frames classified correctly."""
        self.totals.zero_()
        for batch, step_settings in zip(batches, self.totals.new_tensor(settings), strict=True):
            self.run_step(step_settings, *batch)
        loss, accuracy = (self.totals / len(settings)).tolist()
        return loss, accuracy

    def run_step(
        self,
        settings: Tensor,
        feature_maps: Tensor,
        targets: Tensor,
        teacher_logits: Tensor | None = None,
    ) -> None:
        rate_factor, dense_rate_factor, progress = settings.unbind()
        if self.set_progress:
            self.set_progress(progress)
        logits = self.model(feature_maps)
        loss = functional.cross_entropy(logits, targets, label_smoothing=self.smoothing)
        accuracy = (logits.argmax(1) == targets.argmax(1)).float().mean()
        self.totals += torch.stack([loss.detach(), accuracy])
        if teacher_logits is not None:
            loss = compute_distillation_loss(loss, logits, teacher_logits)
        self.optimiser.clear_gradients()
        loss.backward()
        self.optimiser.step(rate_factor, dense_rate_factor)
