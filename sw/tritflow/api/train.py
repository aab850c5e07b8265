"""Trains an integer model on labelled frames, and cross-validates the training."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tritflow.api.area_budget import create_area_budget, describe_budget
from tritflow.data import Dataset, load_dataset, simulated_dataset
from tritflow.data.duplicates import drop_leaking_duplicates
from tritflow.data.groups import assign_default_groups
from tritflow.modelfile import load_model, save_model
from tritflow.training import require_extra
from tritflow.training.architecture import DEFAULT_ARCHITECTURE, Architecture, load_architecture
from tritflow.training.config import Hyperparameters, TrainingConfig
from tritflow.training.record import TrainingRecord
from tritflow.training.results import (
    CrossValidation,
    ModelSize,
    Score,
    create_class_thumbnails,
)
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, check_writable
from tritflow_ir.network import Network
from tritflow_ir.types import Shape

if TYPE_CHECKING:
    from tritflow.training.trainer import TrainingResult

_CREDIT_KEY = "credit"  # The data's licence asks a derived model to keep it.


def train(
    data: Dataset | PathLike | None = None,
    output: PathLike | None = None,
    *,
    arch: Architecture | PathLike | None = None,
    init: Network | PathLike | None = None,
    requant: str | None = None,
    max_luts: int | None = None,
    cycles_per_frame: int | None = None,
    holdout: float | None = None,
    seed: int = 0,
    epochs: int | None = None,
    augment: bool = True,
    jobs: int | None = None,
    device: str | None = None,
    checkpoints: PathLike | None = None,
    progress: bool = True,
) -> Network:
    """Train a ternary network on `data`, or on the simulated set, and save it to any `output`.

    `arch` is a preset, by default "accurate", or a TOML file. `init` instead is a model that
    Tritflow trained, to fine-tune. `holdout` holds out that fraction, in whole groups, and scores
    the model and an FP32 baseline on it; `metadata["tritflow.training"]` has the result.
    If the data has its own train and test splits, `holdout` holds out all but the first instead.
    `requant` is "shift" or "dyadic"; by default, shift unless `arch` gives `multiplier_bits`.
    `max_luts` shrinks `arch` until it fits that many LUTs and no DSP, at `cycles_per_frame`.
    An interrupted call resumes when it is repeated. Its state is in the user's cache until it
    succeeds, or stays in the directory `checkpoints`.
    """
    hyperparameters = Hyperparameters(epochs=epochs, seed=seed, augment=augment)
    config, initial = _create_training_config(
        arch, init, requant, max_luts, hyperparameters, device, progress
    )
    if output is not None:
        check_writable(output, data, arch, init)
    dataset = prepare_dataset(data, will_split=bool(holdout))
    config = replace(config, budget=create_area_budget(max_luts, cycles_per_frame, dataset))
    config = _add_starting_point(config, initial, dataset)
    from tritflow.training import splits
    from tritflow.training.checkpoints import open_checkpoint_directory
    from tritflow.training.jobs import train_splits

    splits.check_learnable(dataset)
    is_held_out = (
        splits.create_holdout_mask(dataset, holdout) if holdout else np.zeros(len(dataset), bool)
    )
    with open_checkpoint_directory(checkpoints, dataset.x, is_held_out, config) as directory:
        [result], baselines = train_splits(
            dataset, {"training": is_held_out}, config, directory, jobs
        )
        scores = None
        if holdout:
            score = Score.from_test_data(result.network, baselines[0], dataset.subset(is_held_out))
            scores = score.to_json() | {"splits": splits.list_splits(dataset, is_held_out)}
        network = describe_network(result, dataset, config, scores)
        if initial and (credit := initial.metadata.get(_CREDIT_KEY)):
            network = replace(network, metadata={**network.metadata, _CREDIT_KEY: credit})
        if output is not None:
            save_model(network, output)
    return network


def crossval(
    data: Dataset | PathLike | None = None,
    *,
    arch: Architecture | PathLike | None = None,
    init: Network | PathLike | None = None,
    requant: str | None = None,
    max_luts: int | None = None,
    cycles_per_frame: int | None = None,
    folds: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    augment: bool = True,
    jobs: int | None = None,
    device: str | None = None,
    checkpoints: PathLike | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Score FP32 and the saved integer model on the same folds, which never split a group.

    The folds are the data set's own, or else five; `folds` asks for another number. They run
    through joblib, so `joblib.parallel_config(backend="dask")` sends them to a cluster.
    """
    hyperparameters = Hyperparameters(epochs=epochs, seed=seed, augment=augment)
    config, initial = _create_training_config(
        arch, init, requant, max_luts, hyperparameters, device, progress
    )
    dataset = prepare_dataset(data, will_split=True)
    config = replace(config, budget=create_area_budget(max_luts, cycles_per_frame, dataset))
    config = _add_starting_point(config, initial, dataset)
    from tritflow.training import splits
    from tritflow.training.checkpoints import open_checkpoint_directory
    from tritflow.training.jobs import train_splits

    splits.check_learnable(dataset)
    masks = splits.create_fold_masks(dataset, folds)
    masks_by_name = {f"fold {number} of {len(masks)}": mask for number, mask in enumerate(masks, 1)}
    with open_checkpoint_directory(checkpoints, dataset.x, np.stack(masks), config) as directory:
        trained, baselines = train_splits(dataset, masks_by_name, config, directory, jobs)
    networks = [_save_and_reload(result.network) for result in trained]
    split_names = [splits.list_splits(dataset, mask) for mask in masks]
    return CrossValidation(
        settings=_describe_settings(dataset, config) | {"splits": split_names},
        classes=dataset.classes,
        scores=tuple(
            map(Score.from_test_data, networks, baselines, map(dataset.subset, masks), strict=True)
        ),
        sizes=tuple(map(ModelSize.from_network, networks)),
        budgets=tuple(
            filter(None, (describe_budget(config.budget, each.luts) for each in trained))
        ),
    )


def describe_network(
    result: TrainingResult, data: Dataset, config: TrainingConfig, holdout: dict[str, Any] | None
) -> Network:
    """Return the trained network with its metadata: how it reads data, and how it was trained."""
    record = _describe_settings(data, config) | {
        "curves": result.curves,
        "budget": describe_budget(config.budget, result.luts),
        "holdout": holdout,
        "samples": create_class_thumbnails(result.network, data),
        "is_fine_tuned": config.start is not None,
    }
    training_metadata = TrainingRecord.model_validate(record, strict=False).to_metadata()
    return replace(result.network, metadata={**data.create_metadata(), **training_metadata})


def _create_training_config(
    arch: Architecture | PathLike | None,
    init: Network | PathLike | None,
    requant: str | None,
    max_luts: int | None,
    hyperparameters: Hyperparameters,
    device: str | None,
    progress: bool,
) -> tuple[TrainingConfig, Network | None]:
    """Return the settings that do not depend on the data, and the model `init`."""
    require_extra()
    if init is None:
        initial, architecture = None, load_architecture(arch or DEFAULT_ARCHITECTURE)
    else:
        from tritflow.training.network_source import recover_architecture

        for name, value in {"arch": arch, "max_luts": max_luts}.items():
            if value is not None:
                raise TritflowError(f"{name}: expected none with init, whose layers are kept")
        initial = init if isinstance(init, Network) else load_model(init)
        architecture = recover_architecture(initial)
    if requant is not None:
        architecture = architecture.with_requantiser(requant)
    config = TrainingConfig(
        architecture=architecture, hyperparameters=hyperparameters, device=device, progress=progress
    )
    return config, initial


def _add_starting_point(
    config: TrainingConfig, initial: Network | None, data: Dataset
) -> TrainingConfig:
    if initial is None:
        return config
    from tritflow.training.network_source import convert_network
    from tritflow.training.trainer import add_channel_axis

    start = convert_network(initial, Shape(*add_channel_axis(data.x).shape[1:]), data.classes)
    hyperparameters = replace(config.hyperparameters, fp32_fraction=0)
    return replace(config, start=start, hyperparameters=hyperparameters)


def prepare_dataset(data: Dataset | PathLike | None, *, will_split: bool) -> Dataset:
    if data is None:
        return simulated_dataset()
    dataset = data if isinstance(data, Dataset) else load_dataset(data)
    return drop_leaking_duplicates(assign_default_groups(dataset)) if will_split else dataset


def _describe_settings(data: Dataset, config: TrainingConfig) -> dict[str, Any]:
    return {
        "arch": config.architecture.name,
        "requant": config.architecture.requantiser,
        "seed": config.hyperparameters.seed,
        "augment": config.hyperparameters.augment,
        "simulated": data.simulated,
    }


def _save_and_reload(network: Network) -> Network:
    with tempfile.TemporaryDirectory() as directory:
        save_model(network, Path(directory, "model.onnx"))
        return load_model(Path(directory, "model.onnx"))
