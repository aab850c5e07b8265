import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# The workers share the cores, so torch's idle threads must sleep instead of spinning.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Otherwise a command's standard error would depend on how long it takes.
os.environ["TRITFLOW_PROGRESS_DELAY"] = "inf"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads always spin.
gc.set_threshold(50_000)  # Each worker imports torch and Keras, whose objects are never freed.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture
def require_program():
    """Return the path of the first of `names` on PATH. Without one, fail in CI, or else skip."""

    def require(*names):
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
        return path

    return require


@pytest.fixture(scope="session")
def shared():
    """The directory of measured data and third-party models, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared"
    directory = Path(os.environ.get("TRITFLOW_SHARED", default)).absolute()
    if not directory.is_dir():
        pytest.skip(f"no shared data at {directory}; set TRITFLOW_SHARED")
    return directory
