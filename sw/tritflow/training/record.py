"""The schema of the training record in a model's metadata. This module does not import torch."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from tritflow_common.schema import StoredSchema

METADATA_KEY = "tritflow.training"


class EpochRecord(StoredSchema):
    """The training loss and accuracy, in per cent. `epoch` counts from 1 across the stages."""

    stage: str
    epoch: int
    loss: float
    accuracy: float


class HoldoutRecord(StoredSchema):
    """Both models' scores on `frames` held-out frames, from the data set's `groups` or `splits`."""

    groups: list[Any] | None
    frames: int
    fp32: float
    integer: float
    fp32_confusion: list[list[int]]
    confusion: list[list[int]]
    splits: list[str] = Field(default_factory=list)


class BudgetRecord(StoredSchema):
    """The compiler's estimate, with no DSP, and whether it leaves its margin under `max_luts`."""

    max_luts: int
    cycles_per_frame: int
    luts: int
    is_met: bool


class TrainingRecord(StoredSchema):
    """`samples` has one subsampled, quantised frame of each class, or nothing for an absent one."""

    arch: str
    requant: str
    seed: int
    augment: bool
    simulated: bool
    curves: list[EpochRecord]
    holdout: HoldoutRecord | None
    samples: list[list[list[int]] | None]
    budget: BudgetRecord | None = None
    is_fine_tuned: bool = False

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps(self.model_dump(), separators=(",", ":"))}


def read_training_record(metadata: Mapping[str, str]) -> TrainingRecord | None:
    """Return the record in a `Network`'s metadata, or None if Tritflow did not train it."""
    if METADATA_KEY not in metadata:
        return None
    return TrainingRecord.parse_text(
        metadata[METADATA_KEY],
        source=f"the model's metadata entry {METADATA_KEY}",
        remedy="remove the entry, or train again",
    )
