"""One training run on one data set, giving the integer model or its FP32 baseline."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from tritflow.data import Dataset
from tritflow.training import checkpoints
from tritflow.training.batches import to_feature_maps
from tritflow.training.config import TrainingConfig
from tritflow.training.distillation import create_teacher_config
from tritflow.training.float_model import FloatModel
from tritflow.training.inputs import choose_quantiser, reuse_quantiser
from tritflow.training.integer_model import IntegerModel
from tritflow.training.loader import BatchLoader, create_generator
from tritflow.training.progress import create_progress_bar
from tritflow.training.runtime import choose_device, configure_runtime
from tritflow.training.search_model import SearchModel
from tritflow.training.shift_rounding import ShiftRounding
from tritflow.training.steps import StepRunner, StepSettings
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network
from tritflow_ir.types import Shape

_CHECKPOINT_INTERVAL_SECONDS = 3
_VERIFIED_FRAME_COUNT = 64
_SEARCH_WARM_UP_FRACTION = 0.1
_WARM_UP_FRACTION = 0.4  # Of the FP32 stage.
_TUNING_RATE_FACTOR = 0.4  # Of the peak learning rates.
_DENSE_TRAINABLE_FRACTION, _ROUNDING_FRACTION = 0.65, 0.85  # Of the tuning stage.

Schedule = Callable[[float], StepSettings]  # Takes a fractional epoch.


class TrainingResult(NamedTuple):
    """`luts` is the compiler's estimate, if training had an area budget."""

    network: Network
    curves: list[dict[str, Any]]
    luts: int | None = None


class Trainer:
    """Both models start from the same FP32 stage, and get the same batches and epoch count.

    Only the integer model may have a teacher, which is trained on the same frames.
    """

    def __init__(
        self,
        data: Dataset,
        config: TrainingConfig,
        checkpoint_directory: Path,
        label: str = "training",
        bar_position: int = 0,
    ) -> None:
        frames = add_channel_axis(data.x)
        self.hyperparameters = config.hyperparameters.enlarge_batch(
            len(data), config.architecture.max_batch_size
        )
        config = replace(config, hyperparameters=self.hyperparameters)
        self.data, self.config = data, config
        self.checkpoint_directory = checkpoint_directory
        self.label, self.bar_position = label, bar_position
        self.classes, self.shape = data.classes, Shape(*frames.shape[1:])
        self.specs, self.dense_spec = config.build_layers(self.shape, len(self.classes))
        self.mac_count = sum(spec.fan_in * spec.output.size for spec in self.specs)
        self.device = choose_device(config.device)
        start = config.start
        self.quantiser = (
            reuse_quantiser(start.quantiser, frames) if start else choose_quantiser(frames)
        )
        quantised = self.quantise(frames)
        self.stages = self.hyperparameters.get_stages(len(data))
        self.epochs = self.stages.integer.stop
        self.loader = BatchLoader(
            quantised, data.y, len(self.classes), config, self.epochs, self.device
        )
        self.cache_key = checkpoints.compute_digest(
            quantised,
            data.y,
            self.classes,
            [spec.strip_precision() for spec in self.specs],
            self.hyperparameters,
            config.architecture.augmentation,
            start,
        )
        self.curves: list[dict[str, Any]] = []
        self.teacher: nn.Module | None = None

    def train_network(self) -> TrainingResult:
        """Train and export the integer model, and verify the exported network's logits."""
        model = self.train_integer_model()
        network = self.export_network(model)
        frames = self.data.x[:: math.ceil(len(self.data) / _VERIFIED_FRAME_COUNT)]
        logits = network.real_logits(network.run(network.quantise(frames)))
        if not np.array_equal(logits.astype(np.float32), self.compute_logits(model, frames)):
            raise RuntimeError("the integer model differs from the trained one; this is a bug")
        return TrainingResult(network, self.curves)

    def train_integer_model(self) -> IntegerModel:
        """Run the FP32, ternary, tuning and integer stages."""
        architecture, stages = self.config.architecture, self.stages
        bits = architecture.multiplier_bits
        blend_fraction = self.hyperparameters.get_blend_fraction(len(self.data))

        def get_ternary_settings(epoch: float) -> StepSettings:
            remaining = _get_remaining_fraction(stages.ternary, epoch)
            return StepSettings(remaining, remaining, min(1, (1 - remaining) / blend_fraction))

        def get_tuning_settings(epoch: float) -> StepSettings:
            remaining = _get_remaining_fraction(stages.tuning, epoch)
            rate_factor = remaining * _TUNING_RATE_FACTOR
            # The gains could not compensate for a dense weight that flips late in the stage.
            dense_rate_factor = rate_factor * (1 - remaining < _DENSE_TRAINABLE_FRACTION)
            progress = (1 - remaining) / _ROUNDING_FRACTION
            return StepSettings(rate_factor, dense_rate_factor, progress)

        teacher = self._train_teacher() if architecture.distil else None
        with configure_runtime(self.mac_count), self._create_progress_bar(self.epochs) as bar:
            model = self._train_fp32_stage(bar)
            self.teacher, model.is_quantised = teacher, True
            # Both kinds of requantiser share this stage, and its checkpoint.
            key = self.specs, self.dense_spec, architecture.distil
            runner = StepRunner(model, self.hyperparameters, model.set_blend)
            self._train_stage(runner, "ternary", stages.ternary, bar, get_ternary_settings, key)

            model.freeze_convolutions()
            rounding = ShiftRounding(model, bits)
            runner = StepRunner(model, self.hyperparameters, rounding.set_progress)
            self._train_stage(
                runner, "tuning", stages.tuning, bar, get_tuning_settings, (key, bits == 1)
            )

            folded = IntegerModel(model, self._load_calibration_batch()[0], bits)
            self._train_decaying_stage(folded, "integer", stages.integer, bar, (key, bits))
        return folded.cpu().eval()

    def train_baseline(self) -> FloatModel:
        """Train the same network in FP32 throughout."""
        with configure_runtime(self.mac_count), self._create_progress_bar(self.epochs) as bar:
            model = self._train_fp32_stage(bar)
            model.is_quantised = False
            epochs = range(self.stages.fp32.stop, self.epochs)
            self._train_decaying_stage(model, "baseline", epochs, bar)
            model.calibrate_batch_norm(self._load_calibration_batch()[0])
        return model.cpu().eval()

    def train_search_model(self, model: SearchModel, epoch_count: int, key: object) -> None:
        """Run an area search, which `key` identifies among checkpoints. Use no other stage."""

        def get_settings(epoch: float) -> StepSettings:
            progress = epoch / epoch_count
            rate_factor = min(progress / _SEARCH_WARM_UP_FRACTION, 1 - progress)
            return StepSettings(rate_factor, rate_factor, progress)

        with configure_runtime(self.mac_count), self._create_progress_bar(epoch_count) as bar:
            runner = StepRunner(model.to(self.device), self.hyperparameters, model.set_progress)
            self._train_stage(runner, "search", range(epoch_count), bar, get_settings, key)
        model.cpu()

    def export_network(self, model: IntegerModel) -> Network:
        nodes, output_scale = model.export_nodes()
        return Network(
            input_shape=self.shape,
            nodes=nodes,
            quantiser=self.quantiser,
            output_scale=output_scale,
            classes=self.classes,
        )

    def quantise(self, frames: np.ndarray) -> np.ndarray:
        return np.stack([self.quantiser(frame) for frame in add_channel_axis(frames)])

    @torch.no_grad()
    def compute_logits(self, model: nn.Module, frames: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(self.quantise(frames)).split(self.hyperparameters.batch_size)
        with configure_runtime(self.mac_count):
            return torch.cat([model(to_feature_maps(batch)) for batch in batches]).numpy()

    def create_model(self) -> FloatModel:
        generator = create_generator(self.hyperparameters.seed, stream=0)
        model = FloatModel(self.specs, self.dense_spec, generator).to(self.device)
        if start := self.config.start:
            sample, targets = self._load_calibration_batch()
            start.initialise_model(model, sample, generator)
            factor = start.adapt_to_labels(model, sample, targets)
            self.hyperparameters = self.config.hyperparameters.scale_learning_rates(factor)
        return model

    def _train_teacher(self) -> nn.Module:
        if self.config.start and self.config.start.teacher:
            return self.config.start.teacher.to(self.device)
        config = create_teacher_config(self.config, self.epochs, len(self.data))
        label = f"{self.label}, teacher"
        trainer = Trainer(self.data, config, self.checkpoint_directory, label, self.bar_position)
        return trainer.train_baseline().to(self.device)

    def _train_fp32_stage(self, bar: tqdm) -> FloatModel:
        model, self.curves, self.teacher = self.create_model(), [], None
        epochs = self.stages.fp32

        def get_settings(epoch: float) -> StepSettings:
            rate_factor = min(1, epoch / (_WARM_UP_FRACTION * len(epochs)))
            return StepSettings(rate_factor, rate_factor)

        runner = StepRunner(model, self.hyperparameters)
        self._train_stage(runner, "fp32", epochs, bar, get_settings)
        return model

    def _train_decaying_stage(
        self, model: nn.Module, stage: str, epochs: range, bar: tqdm, key: object = None
    ) -> None:
        def get_settings(epoch: float) -> StepSettings:
            remaining = _get_remaining_fraction(epochs, epoch)
            return StepSettings(remaining, remaining)

        runner = StepRunner(model, self.hyperparameters)
        self._train_stage(runner, stage, epochs, bar, get_settings, key)

    def _train_stage(
        self,
        runner: StepRunner,
        stage: str,
        epochs: range,
        bar: tqdm,
        schedule: Schedule,
        key: object = None,
    ) -> None:
        """Train through `epochs`, resuming from this stage's checkpoint for `key`, if any."""
        model, optimiser, end_epoch = runner.model, runner.optimiser, epochs.stop
        digest = checkpoints.compute_digest(self.cache_key, key)
        path = self.checkpoint_directory / f"{stage}-{digest}.pt"
        if state := checkpoints.load_checkpoint(path, self.device):
            model.load_state_dict(state["model"])
            optimiser.load_state_dict(state["optimiser"])
            self.curves = state["curves"]
            bar.n = bar.initial = bar.last_print_n = len(self.curves)
        saved_at = time.monotonic()
        for epoch in range(len(self.curves), end_epoch):
            loss, accuracy = self._train_epoch(runner, epoch, schedule)
            self.curves.append(
                {"stage": stage, "epoch": epoch + 1, "loss": loss, "accuracy": accuracy}
            )
            if epoch + 1 == end_epoch or time.monotonic() > saved_at + _CHECKPOINT_INTERVAL_SECONDS:
                states = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
                checkpoints.save_checkpoint(path, {**states, "curves": self.curves})
                saved_at = time.monotonic()
            bar.set_postfix_str(f"{stage}, loss {loss:.3f}", refresh=False)
            bar.update()

    def _train_epoch(
        self, runner: StepRunner, epoch: int, schedule: Schedule
    ) -> tuple[float, float]:
        step_count = self.hyperparameters.get_step_count(len(self.data))
        settings = [schedule(epoch + (step + 0.5) / step_count) for step in range(step_count)]
        loss, accuracy = runner.run_epoch(self.loader.load_epoch(epoch, self.teacher), settings)
        if not math.isfinite(loss):
            raise TritflowError(f"training diverged in epoch {epoch + 1}; try another --seed")
        return round(loss, 4), round(100 * accuracy, 2)

    def _load_calibration_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.loader.load_calibration_batch(max(spec.output.size for spec in self.specs))

    def _create_progress_bar(self, epoch_count: int) -> tqdm:
        return create_progress_bar(
            self.label, "epoch", epoch_count, self.bar_position, enabled=self.config.progress
        )


def _get_remaining_fraction(epochs: range, epoch: float) -> float:
    """Return a value that falls linearly from one to zero over `epochs`."""
    return (epochs.stop - epoch) / len(epochs)


def add_channel_axis(frames: np.ndarray) -> np.ndarray:
    return frames if frames.ndim == 4 else frames[..., None]
