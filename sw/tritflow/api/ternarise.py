"""Converts a float PyTorch module to an integer model with ternary weights."""

from __future__ import annotations  # So that `inspect.signature` needs no lazy import.

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from tritflow.api.train import describe_network, prepare_dataset
from tritflow.data import Dataset
from tritflow.modelfile import save_model
from tritflow.training import require_extra
from tritflow.training.architecture import MAX_SPARSITY, TERNARY_BITS, Architecture, Precision
from tritflow.training.config import Hyperparameters, TrainingConfig
from tritflow.training.results import Score
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike, check_writable
from tritflow_ir.network import Network

if TYPE_CHECKING:
    from torch import nn

_MIN_GAIN_OVER_CHANCE = 0.1  # Of the gap between a constant prediction's accuracy and 100%.


def ternarise(
    module: nn.Module,
    data: Any,
    output: PathLike | None = None,
    *,
    test_data: Any = None,
    classes: Sequence[str] = (),
    input_scale: float = 1,
    weight_bits: int = TERNARY_BITS,
    end_weight_bits: int = 8,
    activation_bits: int = 8,
    sparsity: float = 0.45,
    requant: str = "shift",
    seed: int = 0,
    epochs: int | None = None,
    augment: bool = True,
    device: str | None = None,
    checkpoints: PathLike | None = None,
    progress: bool = True,
) -> Network:
    """Retrain a copy of the float classifier `module` as an integer model, and print both scores.

    `data` is a `Dataset` or its path; or, channels first, `(inputs, labels)` or a torch data set or
    loader. The module gets its values times `input_scale`. Scores are on `test_data`, or else on
    the data's own test split, or else on the training frames. The first and last layers get
    `end_weight_bits`, and the others `weight_bits`. The remaining options are those of `train`.
    """
    require_extra()
    from torch import nn

    from tritflow.training import splits
    from tritflow.training.checkpoints import open_checkpoint_directory
    from tritflow.training.module_adapter import ModuleAdapter
    from tritflow.training.module_data import choose_class_names, is_torch_data, relabel_dataset
    from tritflow.training.trainer import Trainer, add_channel_axis

    if not isinstance(module, nn.Module):
        raise TritflowError(f"module: expected a torch.nn.Module, got {type(module).__name__}")
    _check_options(weight_bits, end_weight_bits, activation_bits, sparsity, input_scale)
    architecture = Architecture(name=type(module).__name__, blocks=(), distil=True)
    architecture = architecture.with_requantiser(requant)
    hyperparameters = Hyperparameters(epochs=epochs, seed=seed, augment=augment)
    if output is not None:
        check_writable(output, data, test_data)
    dataset, test_dataset = _read_data(data, module, "data"), None
    if test_data is not None:
        test_dataset = _read_data(test_data, module, "test_data")
    elif dataset.split is not None and len(set(dataset.split)) > 1:
        is_held_out = splits.create_split_mask(dataset)
        dataset, test_dataset = dataset.subset(~is_held_out), dataset.subset(is_held_out)
    splits.check_learnable(dataset)

    teacher = ModuleAdapter(module, add_channel_axis(dataset.x), input_scale)
    start = teacher.create_starting_point(
        Precision(weight_bits, activation_bits, sparsity), end_weight_bits
    )
    names = choose_class_names(dataset, classes, teacher.class_count)
    with add_error_context("data"):
        dataset = relabel_dataset(dataset, names, by_index=is_torch_data(data))
    if test_dataset is not None:
        by_index = test_data is not None and is_torch_data(test_data)
        with add_error_context("test_data"):
            if (shape := add_channel_axis(test_dataset.x).shape[1:]) != teacher.shape:
                raise TritflowError(
                    f"expected rows, columns and channels of {tuple(teacher.shape)}, like those "
                    f"of data, got {shape}"
                )
            test_dataset = relabel_dataset(test_dataset, names, by_index=by_index)
    fp32_labels = teacher.predict_labels(add_channel_axis(dataset.x))
    _check_teacher(fp32_labels, dataset)
    if test_dataset is not None:
        fp32_labels = teacher.predict_labels(add_channel_axis(test_dataset.x))

    config = TrainingConfig(
        architecture=architecture,
        hyperparameters=hyperparameters,
        start=start,
        device=device,
        progress=progress,
    )
    with open_checkpoint_directory(checkpoints, dataset.x, config) as directory:
        result = Trainer(dataset, config, directory, "ternarising").train_network()
        score = Score.from_test_data(result.network, fp32_labels, test_dataset or dataset)
        holdout = None if test_dataset is None else score.to_json()
        network = describe_network(result, dataset, config, holdout)
        if output is not None:
            save_model(network, output)
    print(
        f"On {score.frame_count:,} {'simulated ' * dataset.simulated}"
        f"{'training' if test_dataset is None else 'test'} frames: "
        f"{score.fp32:.1f}% before (float), {score.integer:.1f}% after (integer)"
    )
    return network


def _check_options(
    weight_bits: int,
    end_weight_bits: int,
    activation_bits: int,
    sparsity: float,
    input_scale: float,
) -> None:
    for name, bits, min_bits in (
        ("weight_bits", weight_bits, TERNARY_BITS),
        ("end_weight_bits", end_weight_bits, TERNARY_BITS),
        ("activation_bits", activation_bits, 1),
    ):
        if not (isinstance(bits, Integral) and min_bits <= bits <= 8):
            raise TritflowError(f"{name}: expected {min_bits} to 8, got {bits!r}")
    if not (isinstance(sparsity, Real) and 0 <= sparsity <= MAX_SPARSITY):
        raise TritflowError(f"sparsity: expected 0 to {MAX_SPARSITY}, got {sparsity!r}")
    if not (isinstance(input_scale, Real) and 0 < input_scale < math.inf):
        raise TritflowError(f"input_scale: expected a number above 0, got {input_scale!r}")


def _read_data(data: Any, module: nn.Module, parameter: str) -> Dataset:
    from tritflow.training.module_data import collate_examples, is_torch_data

    if not is_torch_data(data):
        return prepare_dataset(data, will_split=False)
    with add_error_context(parameter):
        return collate_examples(data, module)


def _check_teacher(labels: np.ndarray, dataset: Dataset) -> None:
    """Reject a module that is no better than a constant, as it would teach its errors.

    Classes count equally, because a good detector of a rare one may be less accurate than that.
    """
    recalls = [np.mean(labels[dataset.y == label] == label) for label in np.unique(dataset.y)]
    accuracy, chance = np.mean(recalls), 1 / len(recalls)
    if accuracy < chance + _MIN_GAIN_OVER_CHANCE * (1 - chance):
        raise TritflowError(
            f"module: expected a trained classifier, but its balanced accuracy is {accuracy:.0%} "
            f"on data, whose values run from {dataset.x.min():g} to {dataset.x.max():g}; train it, "
            "pass the input_scale that it was trained with, or pass classes in the order of its "
            "outputs"
        )
