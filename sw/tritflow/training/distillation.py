"""Distillation (Hinton et al. 2015): a larger FP32 teacher provides soft targets."""

from dataclasses import replace
from math import ceil

from torch import Tensor
from torch.nn import functional

from tritflow.training.architecture import Architecture, Augmentation, Block
from tritflow.training.config import TrainingConfig

TEACHER = Architecture(
    name="teacher",
    blocks=(
        Block(16, (5, 5), (2, 2), separable=False),
        Block(32, (3, 3), (2, 2), separable=False),
        Block(64, (3, 3), (2, 2), separable=False),
        Block(128, (5, 7), (1, 1), separable=True),
    ),
    augmentation=Augmentation(warp=True),
)

# For a student whose stem discards the same detail. It has under half of the multiplications.
COARSE_TEACHER = replace(
    TEACHER,
    blocks=(
        Block(16, (6, 6), (4, 4), separable=False),
        Block(32, (3, 3), (2, 1), separable=False),
        Block(64, (3, 3), (2, 2), separable=False),
        Block(128, (3, 7), (1, 1), separable=True),
    ),
)

_EPOCH_FRACTION, _COARSE_EPOCH_FRACTION = 0.65, 0.45  # Of the student's epoch count.
_MIN_SAMPLE_COUNT = 2000  # An undertrained teacher would lower the student's accuracy.
_TEMPERATURE, _DISTILLATION_WEIGHT = 2, 0.7


def create_teacher_config(
    config: TrainingConfig, student_epochs: int, frame_count: int
) -> TrainingConfig:
    """Return the teacher's config: it has more capacity, so it is regularised more strongly."""
    is_coarse = min(config.architecture.blocks[0].stride) >= min(COARSE_TEACHER.blocks[0].stride)
    teacher, fraction = (
        (COARSE_TEACHER, _COARSE_EPOCH_FRACTION) if is_coarse else (TEACHER, _EPOCH_FRACTION)
    )
    min_epochs = ceil(_MIN_SAMPLE_COUNT / max(frame_count, config.hyperparameters.batch_size))
    epochs = max(3, min_epochs, round(student_epochs * fraction))
    hyperparameters = replace(
        config.hyperparameters,
        epochs=epochs,
        augmentation_strength=1.2,
        weight_decay=0.02,
        label_smoothing=0.1,
    )
    return replace(config, architecture=teacher, hyperparameters=hyperparameters)


def compute_distillation_loss(label_loss: Tensor, logits: Tensor, teacher_logits: Tensor) -> Tensor:
    targets = (teacher_logits / _TEMPERATURE).softmax(1)
    soft_loss = functional.cross_entropy(logits / _TEMPERATURE, targets) * _TEMPERATURE**2
    return label_loss.lerp(soft_loss, _DISTILLATION_WEIGHT)
