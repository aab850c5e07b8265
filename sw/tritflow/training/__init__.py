"""Training in FP32, then with ternary weights, then in the hardware's integer arithmetic."""

import importlib.util
import logging
from typing import Any

from tritflow_common.errors import TritflowError

__all__ = ["TernaryWeights"]

# Brevitas imports this module, which warns on any machine that has nvcc and no GPU.
logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)


def require_extra() -> None:
    """Raise an error with the install command if a library of the `train` extra is missing."""
    for module in ("torch", "brevitas", "joblib", "pydantic", "sklearn"):
        if importlib.util.find_spec(module) is None:
            raise TritflowError(f"training needs {module}: pip install 'tritflow[train]'")


def __getattr__(name: str) -> Any:
    if name != "TernaryWeights":  # Loaded on demand, so that `--help` does not wait for torch.
        raise AttributeError(name)
    require_extra()
    from tritflow.training.ternary import TernaryWeights

    return TernaryWeights
