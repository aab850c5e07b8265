"""Hyperparameters, the epochs of each stage, and the configuration of a training run."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from tritflow.training.architecture import MIN_BATCH_SIZE, Architecture, ConvolutionSpec
from tritflow.training.area_budget import AreaBudget
from tritflow_common.errors import TritflowError
from tritflow_ir.types import Shape

if TYPE_CHECKING:
    from tritflow.training.starting_point import StartingPoint

_DEFAULT_SAMPLE_COUNT = 180_000
_MAX_DEFAULT_EPOCHS, _MIN_DEFAULT_EPOCHS = 200, 10
_MIN_EPOCHS = 3  # One for each stage except tuning.
_MIN_TUNING_STEPS = 10  # Fewer would perturb the gains without letting them converge.
_MIN_BLEND_FRACTION, _MAX_BLEND_FRACTION = 0.5, 0.95  # Of the ternary stage.
_MIN_STEPS_PER_EPOCH = 14  # A small data set needs these steps more than it needs larger batches.
_RECOVERY_STEPS = 50  # Reserved, if possible, for after the last weights become ternary.


class Stages(NamedTuple):
    """The epoch range of each stage."""

    fp32: range
    ternary: range
    tuning: range
    integer: range


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Learning rates are peak values, and fractions are of the total epoch count."""

    epochs: int | None = None
    seed: int = 0
    augment: bool = True
    augmentation_strength: float = 1
    batch_size: int = MIN_BATCH_SIZE
    muon_learning_rate: float = 0.03
    adam_learning_rate: float = 0.05
    integer_learning_rate: float = 0.0005
    weight_decay: float = 0  # Not applied to the convolutions, whose norm is fixed.
    label_smoothing: float = 0.02
    damping: float = 0.025
    fp32_fraction: float = 0.1
    tuning_fraction: float = 0.16
    integer_fraction: float = 0.02

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < _MIN_EPOCHS:
            raise TritflowError(f"epochs: expected {_MIN_EPOCHS} or more, got {self.epochs}")
        if not 0 <= self.seed < 2**32:
            raise TritflowError(f"seed: expected 0 to {2**32 - 1}, got {self.seed}")

    def enlarge_batch(self, frame_count: int, max_batch_size: int) -> Hyperparameters:
        """Use larger batches, which cost less for each frame, if an epoch keeps enough steps."""
        batch_size = min(max_batch_size, frame_count // _MIN_STEPS_PER_EPOCH)
        return replace(self, batch_size=max(self.batch_size, batch_size))

    def scale_learning_rates(self, factor: float) -> Hyperparameters:
        return replace(
            self,
            muon_learning_rate=self.muon_learning_rate * factor,
            adam_learning_rate=self.adam_learning_rate * factor,
        )

    def get_stages(self, frame_count: int) -> Stages:
        default_epochs = min(
            max(round(_DEFAULT_SAMPLE_COUNT / frame_count), _MIN_DEFAULT_EPOCHS),
            _MAX_DEFAULT_EPOCHS,
        )
        epoch_count = self.epochs or default_epochs
        ternary_start = max(self.fp32_fraction > 0, round(self.fp32_fraction * epoch_count))
        integer_start = epoch_count - max(1, round(self.integer_fraction * epoch_count))
        tuning_epochs = round(self.tuning_fraction * epoch_count)
        tuning_start = (
            integer_start - tuning_epochs
            if tuning_epochs * self.get_step_count(frame_count) >= _MIN_TUNING_STEPS
            else integer_start
        )
        return Stages(
            range(ternary_start),
            range(ternary_start, tuning_start),
            range(tuning_start, integer_start),
            range(integer_start, epoch_count),
        )

    def get_blend_fraction(self, frame_count: int) -> float:
        """Return the fraction of the ternary stage over which the weights become ternary."""
        step_count = len(self.get_stages(frame_count).ternary) * self.get_step_count(frame_count)
        return min(max(1 - _RECOVERY_STEPS / step_count, _MIN_BLEND_FRACTION), _MAX_BLEND_FRACTION)

    def get_step_count(self, frame_count: int) -> int:
        """Return the number of optimiser steps per epoch."""
        return max(1, frame_count // self.batch_size)


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The configuration of a run. It is pickled for worker processes.

    With a `start`, that has the layers, and `architecture` only the training settings.
    """

    architecture: Architecture
    hyperparameters: Hyperparameters
    budget: AreaBudget | None = None
    start: StartingPoint | None = None
    device: str | None = None
    progress: bool = True

    def build_layers(
        self, shape: Shape, class_count: int
    ) -> tuple[list[ConvolutionSpec], ConvolutionSpec]:
        """Return the convolutions and the dense layer."""
        if self.start:
            return [layer.spec for layer in self.start.layers], self.start.dense.spec
        architecture = self.architecture
        return architecture.build_convolutions(shape), architecture.build_dense(class_count)
