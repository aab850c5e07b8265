import numpy as np
import pytest

from tritflow.data import Dataset

TINY_ARCHITECTURE = """
[stem]
channels = 6
kernel = [4, 3]
stride = 2

[[blocks]]
channels = 8
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Redirect checkpoints away from the user's cache."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def fast_options(tmp_path):
    """Options for a run that takes a fraction of a second."""
    (tmp_path / "tiny.toml").write_text(TINY_ARCHITECTURE)
    return {"arch": tmp_path / "tiny.toml", "epochs": 4, "jobs": 1, "progress": False}


@pytest.fixture
def make_stripes():
    """Return a factory of noisy frames in three classes: horizontal, vertical and no stripes."""

    def make_dataset(counts=(16, 16, 16), shape=(12, 12), groups=8):
        rng = np.random.default_rng(0)
        y = np.repeat(np.arange(len(counts)), counts)
        x = rng.integers(0, 60, (len(y), *shape), dtype=np.uint8)
        x[y == 0, ::3] += 150
        x[y == 1, :, ::3] += 150
        group_ids = np.arange(len(y)) % groups if groups else None
        return Dataset(
            x=x, y=y, classes=("across", "down", "none")[: len(counts)], groups=group_ids
        )

    return make_dataset
