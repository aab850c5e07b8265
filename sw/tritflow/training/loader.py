"""Each epoch's batches. They depend only on the seed and the epoch, so a run can resume."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from tritflow.training.batches import (
    augment_batch,
    compute_value_ranges,
    mix_batch,
    sample_balanced_indices,
    to_feature_maps,
)
from tritflow.training.config import TrainingConfig
from tritflow.training.runtime import prefetch

_MAX_CALIBRATION_FRAMES, _MAX_CALIBRATION_VALUES = 512, 2**24


def create_generator(seed: int, stream: int) -> Generator:
    """Return an independent random stream, so that a resumed run draws the same numbers."""
    return Generator().manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))


class BatchLoader:
    """Samples and augments quantised N x H x W x C `frames`, over `epoch_count` epochs."""

    def __init__(
        self,
        frames: np.ndarray,
        labels: np.ndarray,
        class_count: int,
        config: TrainingConfig,
        epoch_count: int,
        device: torch.device,
    ) -> None:
        self.frames, self.labels = torch.from_numpy(frames), torch.tensor(labels).long()
        self.class_count, self.epoch_count, self.device = class_count, epoch_count, device
        self.hyperparameters = config.hyperparameters
        self.augmentation = config.architecture.augmentation
        self.value_ranges = compute_value_ranges(self.frames).to(device)

    def load_epoch(self, epoch: int, teacher: nn.Module | None) -> Iterator[tuple[Tensor, ...]]:
        """Yield batches of one size: feature maps, target probabilities and any teacher logits."""
        return prefetch(self._generate_batches(epoch, teacher))

    def load_calibration_batch(self, max_tensor_size: int) -> tuple[Tensor, Tensor]:
        """Return frames augmented as in the last epoch, and their targets, for statistics."""
        max_frame_count = _MAX_CALIBRATION_VALUES // max(max_tensor_size, self.frames[0].numel())
        frame_count = max(2, min(_MAX_CALIBRATION_FRAMES, max_frame_count))
        generator = create_generator(self.hyperparameters.seed, stream=1)
        indices = self._sample_indices(frame_count, generator)[:frame_count]
        return self._load_frames(indices, self.epoch_count, generator)

    def _generate_batches(
        self, epoch: int, teacher: nn.Module | None
    ) -> Iterator[tuple[Tensor, ...]]:
        generator = create_generator(self.hyperparameters.seed, stream=epoch + 2)
        order = self._sample_indices(self.hyperparameters.batch_size, generator)
        step_count = self.hyperparameters.get_step_count(len(self.labels))
        batch_size = len(order) // step_count
        for indices in order[: step_count * batch_size].split(batch_size):
            with torch.no_grad():
                feature_maps, targets = self._load_frames(indices, epoch, generator)
                teacher_logits = [teacher(feature_maps)] if teacher else []
            yield feature_maps, targets, *teacher_logits

    def _load_frames(
        self, indices: Tensor, epoch: int, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Return augmented feature maps and their targets. `fade` decays the strength by epoch."""
        feature_maps = to_feature_maps(self.frames.index_select(0, indices).to(self.device))
        targets = functional.one_hot(self.labels[indices], self.class_count).float().to(self.device)
        if not self.hyperparameters.augment:
            return feature_maps, targets
        decay = self.augmentation.fade * epoch / self.epoch_count
        strength = self.hyperparameters.augmentation_strength * (1 - decay)
        feature_maps = augment_batch(
            feature_maps, self.value_ranges, strength, generator, self.augmentation
        )
        if self.augmentation.mix:
            return mix_batch(feature_maps, targets, strength, generator)
        return feature_maps, targets

    def _sample_indices(self, min_count: int, generator: Generator) -> Tensor:
        """Return one epoch of frame indices, repeated to `min_count` for stable statistics."""
        repeat_count = ceil(min_count / len(self.labels))
        indices = sample_balanced_indices(self.labels.repeat(repeat_count), generator)
        return indices % len(self.labels)
