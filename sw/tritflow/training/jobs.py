"""The training tasks that joblib distributes over cores or a cluster."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from tritflow.data import Dataset
from tritflow.training.area_search import check_budget, train_within_budget
from tritflow.training.config import TrainingConfig
from tritflow.training.progress import create_progress_bar
from tritflow.training.runtime import choose_device
from tritflow.training.search_space import SearchSpace
from tritflow.training.trainer import Trainer, TrainingResult, add_channel_axis
from tritflow.training.watchdog import start_parent_watchdog
from tritflow_common.errors import TritflowError
from tritflow_ir.types import Shape

_MAX_DEFAULT_JOBS = 10  # Each worker loads torch, which takes about 0.7 GB.


def train_network(
    data: Dataset,
    test_mask: np.ndarray,
    config: TrainingConfig,
    checkpoint_directory: Path,
    label: str,
    bar_position: int,
) -> TrainingResult:
    """Train on the frames outside `test_mask`, within any area budget."""
    create_trainer = partial(
        Trainer,
        data.subset(~test_mask),
        checkpoint_directory=checkpoint_directory,
        label=label,
        bar_position=bar_position,
    )
    if config.budget is None:
        return create_trainer(config).train_network()
    return train_within_budget(create_trainer, config, config.budget)


def predict_baseline_labels(
    data: Dataset,
    test_mask: np.ndarray,
    config: TrainingConfig,
    checkpoint_directory: Path,
    label: str,
    bar_position: int,
) -> np.ndarray:
    """Train the FP32 baseline outside `test_mask`, and return its predictions inside it."""
    label = f"{label}, FP32 baseline"
    trainer = Trainer(data.subset(~test_mask), config, checkpoint_directory, label, bar_position)
    return trainer.compute_logits(trainer.train_baseline(), data.x[test_mask]).argmax(axis=1)


def train_splits(
    data: Dataset,
    splits: dict[str, np.ndarray],
    config: TrainingConfig,
    checkpoint_directory: Path,
    jobs: int | None,
) -> tuple[list[TrainingResult], list[np.ndarray]]:
    """Return each split's integer model and, if it has test frames, its baseline's predictions."""
    if jobs is not None and jobs < 1:
        raise TritflowError(f"jobs: expected 1 or more, got {jobs}")
    # Reject an unsupported architecture before any worker starts.
    shape = Shape(*add_channel_axis(data.x).shape[1:])
    config.build_layers(shape, len(data.classes))
    if config.budget is not None:
        check_budget(SearchSpace(config.architecture, shape, len(data.classes)), config.budget)
    tasks: list[tuple[Callable[..., Any], str]] = [(train_network, label) for label in splits]
    tasks += [
        (predict_baseline_labels, label) for label, test_mask in splits.items() if test_mask.any()
    ]
    on_cpu = choose_device(config.device).type == "cpu"
    default_jobs = min(joblib.effective_n_jobs(-1), _MAX_DEFAULT_JOBS) if on_cpu else 1
    jobs = min(jobs or default_jobs, len(tasks))
    parallel = joblib.Parallel(
        jobs,
        batch_size=1,
        return_as="generator",
        initializer=start_parent_watchdog,  # Only backends that start local processes call it.
        initargs=(os.getpid(),),
    )
    enabled = config.progress and len(splits) > 1
    with (
        create_progress_bar("all folds", "network", len(tasks), position=0, enabled=enabled) as bar,
    ):
        results = []
        for result in parallel(
            joblib.delayed(function)(
                data, splits[label], config, checkpoint_directory, label, 1 + index % jobs
            )
            for index, (function, label) in enumerate(tasks)
        ):
            results.append(result)
            bar.update()
    return results[: len(splits)], results[len(splits) :]
