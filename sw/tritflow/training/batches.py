"""Class-balanced, augmented batches. All randomness comes from the `generator` argument."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from tritflow.training.architecture import Augmentation

_MAX_REPEATS = 10  # More would overfit the few frames of a rare class.
_MAX_TIME_SHIFT = 0.15  # As a fraction of the frame's length.
_MAX_LOG_STRETCH = 0.2  # Natural logarithm of the largest factor.
_MAX_LOG_GAIN = 0.1
_MAX_WARP, _WARP_HARMONIC_COUNT = 0.06, 4  # The fundamental's amplitude, in frame lengths.
_MAX_OFFSET, _BACKGROUND_LEVEL = 25 / 256, 1 / 8  # As fractions of the value range.


def sample_balanced_indices(labels: Tensor, generator: Generator) -> Tensor:
    """Return one epoch of frame indices, oversampling rare classes to about equal frequency.

    Each class is distributed evenly over the epoch. A batch with a random class distribution would
    shift the batch norm statistics, and with them every logit.
    """
    counts = labels.bincount()
    repeats = (len(labels) / (counts.count_nonzero() * counts)).clamp(max=_MAX_REPEATS)
    by_class = _shuffle_within_classes(torch.arange(len(labels)), labels, generator)
    cumulative_weights = repeats[labels[by_class]].double().cumsum(0)
    # Systematic sampling selects each frame once when the classes are already balanced.
    sample_spacing = cumulative_weights[-1] / len(labels)
    sample_points = (torch.arange(len(labels)).double() + 0.5) * sample_spacing
    selected = by_class[torch.searchsorted(cumulative_weights, sample_points)]
    indices = _shuffle_within_classes(selected, labels, generator)
    class_sizes = labels[indices].bincount().tolist()
    positions = [
        (torch.arange(size) + torch.rand((), generator=generator)) / size for size in class_sizes
    ]
    return indices[torch.cat(positions).argsort()]


def _shuffle_within_classes(indices: Tensor, labels: Tensor, generator: Generator) -> Tensor:
    shuffled = indices[torch.randperm(len(indices), generator=generator)]
    return shuffled[labels[shuffled].argsort(stable=True)]


def to_feature_maps(frames: Tensor) -> Tensor:
    """Convert N x H x W x C bytes to NCHW floats in the channels-last memory format."""
    return frames.float().permute(0, 3, 1, 2)


def compute_value_ranges(frames: Tensor) -> Tensor:
    """Return, per channel, the power of two that covers the median frame's peak-to-peak range."""
    peak_to_peak = (frames.amax((1, 2)) - frames.amin((1, 2))).float().median(0).values
    return (peak_to_peak + 1).log2().ceil().exp2().view(-1, 1, 1)


def augment_batch(
    feature_maps: Tensor,
    value_ranges: Tensor,
    strength: float,
    generator: Generator,
    augmentation: Augmentation,
) -> Tensor:
    """Apply a random time shift, time and Doppler stretch, gain and offset to each frame.

    Target distance is an offset for values in decibels, and a gain for linear values.
    `augmentation.warp` adds a non-linear time warp.
    """
    frame_count, _, rows, columns = feature_maps.shape
    uniform = torch.rand(5 + _WARP_HARMONIC_COUNT, frame_count, 1, 1, generator=generator)
    random_values = ((uniform * 2 - 1) * strength).to(feature_maps.device)
    shift, time_stretch, doppler_stretch, gain, offset, *amplitudes = random_values
    time = torch.linspace(-1, 1, columns, device=feature_maps.device)
    doppler = torch.linspace(-1, 1, rows, device=feature_maps.device)[:, None]
    phase = (time + 1) * (torch.pi / 2)
    time = time * (time_stretch * _MAX_LOG_STRETCH).exp() + shift * (2 * _MAX_TIME_SHIFT)
    if augmentation.warp:
        time += sum(
            amplitude * (phase * n).sin() * (2 * _MAX_WARP / n)
            for n, amplitude in enumerate(amplitudes, 1)
        )
    doppler = doppler * (doppler_stretch * _MAX_LOG_STRETCH).exp()
    grid = torch.view_as_real(torch.complex(time, doppler))  # Interleaves faster than `stack`.
    # Border padding would extend a signal that is truncated at the edge into a long streak.
    augmented = functional.grid_sample(
        feature_maps, grid, padding_mode="reflection", align_corners=True
    )
    augmented.mul_((gain * _MAX_LOG_GAIN).exp()[..., None])
    # The offset is not applied to a zero background.
    augmented.addcmul_(
        (augmented / _BACKGROUND_LEVEL).clamp_(max=value_ranges),
        offset[..., None],
        value=_MAX_OFFSET,
    )
    augmented.round_().clamp_(0, 255)
    return torch.empty_like(feature_maps).copy_(augmented)  # Channels-last is twice as fast.


def mix_batch(
    feature_maps: Tensor, targets: Tensor, strength: float, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Return mixed frames and soft targets (mixup, Zhang et al. 2018).

    Half of the frames are interpolated up to halfway towards another, so distillation also covers
    inputs between the training frames. Rounding the result would undo the mixing of binary frames.
    """
    uniform = torch.rand(len(feature_maps), generator=generator)
    mix_fractions = (uniform - 0.5).relu_().to(feature_maps.device) * strength
    partner_indices = torch.randperm(len(feature_maps), generator=generator).to(feature_maps.device)
    partners = feature_maps.index_select(0, partner_indices)
    mixed = torch.empty_like(feature_maps)
    torch.lerp(feature_maps, partners, mix_fractions.view(-1, 1, 1, 1), out=mixed)
    return mixed, targets.lerp(targets[partner_indices], mix_fractions[:, None])
