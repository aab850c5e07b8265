"""Labelled data sets, from users' files or from the built-in simulator."""

from tritflow.data.labeling import UNLABELLED
from tritflow.data.loading import load_dataset
from tritflow.data.simulator import simulated_dataset
from tritflow.runtime.dataset import Dataset
from tritflow.runtime.preprocessing import Preprocessing

__all__ = [
    "UNLABELLED",
    "Dataset",
    "Preprocessing",
    "load_dataset",
    "simulated_dataset",
]
