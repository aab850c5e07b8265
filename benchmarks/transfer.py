"""Glasgow's first fold, of 325 frames, is kept from every starting model. Accuracy is in integers.

Fine-tuning starts from `accurate`, and takes 100 frames of some people in that fold; the score is
on its other people. Each result is the mean of three draws of people. With new class names, the
dense layer starts afresh.

The float model is a residual CNN of seven convolutions and two projections, trained by AdamW with
Tritflow's augmentation. It and `ternarise`, with default options, ran once each; differences of up
to two points are noise. The RTL gave the integer model's logits for every frame of the fold.
"""

from dataclasses import replace
from statistics import mean

import numpy as np
import torch
from torch import nn

from benchmarks.measurement import Measurement, get_shared_path
from tritflow import compile_model, load_dataset, simulate, simulated_dataset, ternarise, train
from tritflow.scores import compute_accuracy
from tritflow.training.architecture import Augmentation
from tritflow.training.batches import augment_batch, compute_value_ranges, to_feature_maps
from tritflow.training.record import read_training_record
from tritflow.training.splits import create_fold_masks

TITLE = "Fine-tuning and `ternarise`"


def run_benchmark(directory, is_trial):
    if is_trial:
        data = simulated_dataset()
        data = replace(data, x=data.x[:, ::2, ::2]).subset(data.groups < 4)
    else:
        data = load_dataset(get_shared_path("data/glasgow.npz"))
    mask = create_fold_masks(data, 2 if is_trial else 5)[0]
    options = {"epochs": 3 if is_trial else None, "checkpoints": directory, "progress": False}
    training_data, test_data = data.subset(~mask), data.subset(mask)
    yield from measure_fine_tuning(training_data, test_data, is_trial, options)
    yield from measure_ternarising(training_data, test_data, directory, is_trial, options)


def measure_fine_tuning(training_data, new_data, is_trial, options):
    initial, scores = train(training_data, **options), {}
    for seed in range(1 if is_trial else 3):
        groups = np.random.default_rng(seed).permutation(np.unique(new_data.groups))
        order = np.concatenate([np.flatnonzero(new_data.groups == group) for group in groups])
        frames = new_data.subset(order[: 20 if is_trial else 100])
        test_data = new_data.subset(~np.isin(new_data.groups, frames.groups))
        renamed = replace(frames, classes=tuple(f"new {name}" for name in frames.classes))
        networks = {
            "The starting model": initial,
            "100 frames alone": train(frames, **options),
            "Fine-tuned": train(frames, init=initial, **options),
            "Fine-tuned, new class names": train(renamed, init=initial, **options),
        }
        for name, network in networks.items():
            labels = network.run(network.quantise(test_data.x)).argmax(axis=1)
            scores.setdefault(name, []).append(compute_accuracy(test_data.y, labels))
    for name, values in scores.items():
        note = "by draw: " + ", ".join(f"{value:.1f}" for value in values)
        yield Measurement(name, round(mean(values), 1), "%", note=note)
    gain = mean(scores["Fine-tuned"]) - mean(scores["100 frames alone"])
    yield Measurement("Gain from fine-tuning", round(gain, 1), "points", at_least=3)


def measure_ternarising(training_data, test_data, directory, is_trial, options):
    module = train_float_model(training_data, epoch_count=15 if is_trial else 60)
    network = ternarise(module, training_data, test_data=test_data, input_scale=1 / 255, **options)
    score = read_training_record(network.metadata).holdout
    build = compile_model(network, directory / "rtl", cycles_per_frame=4096, max_dsp=0)
    simulate(build, test_data)  # It raises on a mismatch.
    yield Measurement("The float model", round(score.fp32, 1), "%")
    note = f"an estimated {build.manifest['estimate']['luts']:,} LUT at 4,096 cycles"
    yield Measurement("After `ternarise`", round(score.integer, 1), "%", note=note)
    yield Measurement("Loss", round(score.fp32 - score.integer, 1), "points", at_most=1.5)


def create_convolution(input_channels, channels, kernel, stride=1):
    padding = (kernel - 1) // 2
    convolution = nn.Conv2d(input_channels, channels, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels))


class ResidualBlock(nn.Module):
    def __init__(self, input_channels, channels, stride):
        super().__init__()
        self.first = create_convolution(input_channels, channels, 3, stride)
        self.second = create_convolution(channels, channels, 3)
        self.shortcut = (
            create_convolution(input_channels, channels, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, feature_maps):
        branch = self.second(self.first(feature_maps).relu())
        return (branch + self.shortcut(feature_maps)).relu()


def train_float_model(data, epoch_count, batch_size=32):
    generator = torch.manual_seed(0)
    module = nn.Sequential(
        *(create_convolution(1, 16, 6, 4), nn.ReLU(), nn.MaxPool2d((2, 1))),
        *(ResidualBlock(16, 16, 1), ResidualBlock(16, 32, 2), ResidualBlock(32, 32, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(data.classes))),
    )
    frames, labels = torch.tensor(data.x).reshape(*data.x.shape[:3], 1), torch.tensor(data.y).long()
    value_ranges, step_count = compute_value_ranges(frames), len(data) // batch_size
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, epoch_count * step_count)
    for _ in range(epoch_count):
        for indices in torch.randperm(len(data)).tensor_split(step_count):
            feature_maps = to_feature_maps(frames[indices])
            inputs = augment_batch(feature_maps, value_ranges, 1, generator, Augmentation()) / 255
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(inputs), labels[indices]).backward()
            optimiser.step()
            schedule.step()
    return module
