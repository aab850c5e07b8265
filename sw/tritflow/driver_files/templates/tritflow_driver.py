"""Runs a Tritflow accelerator. Needs NumPy, and reader.zip beside this file.

    from tritflow_driver import Accelerator

    with Accelerator() as accelerator:
        labels, confidences, logits = accelerator.predict(frames)

A PYNQ board runs it itself, with pynq. A board without a processor is driven from a computer, with
pyserial: `Accelerator(port="/dev/ttyUSB1")`.

As a script it tests the accelerator and measures its rate, or classifies the given files.

The implementation is `tritflow/runtime/driver.py` in reader.zip. The archive's modules are
imported below a private package, so they neither shadow an installed Tritflow nor use it.
"""

import builtins
import hashlib
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any
from zipimport import zipimporter

__all__ = ["Accelerator", "Prediction", "TritflowError", "WindowResult"]

_ARCHIVE = Path(__file__).absolute().with_name("reader.zip")
_ARCHIVED_PACKAGES = ("tritflow", "tritflow_common", "tritflow_ir")

if not _ARCHIVE.is_file():
    _message = f"{_ARCHIVE} is missing; copy it from the build, with tritflow_driver.py"
    raise SystemExit(_message) if __name__ == "__main__" else ImportError(_message)

# The digest separates the drivers of two Tritflow versions in one process.
_PRIVATE_PACKAGE = f"_tritflow_{hashlib.sha256(_ARCHIVE.read_bytes()).hexdigest()[:8]}"


def _import_from_archive(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    """The `__import__` of the archive's modules, which import each other by absolute name."""
    if name.partition(".")[0] in _ARCHIVED_PACKAGES:
        name = f"{_PRIVATE_PACKAGE}.{name}"
    return builtins.__import__(name, *arguments, **keywords)


class _ArchiveLoader(zipimporter):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_from_archive}
        super().exec_module(module)


class _ArchiveFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if path and name.startswith(f"{_PRIVATE_PACKAGE}."):
            return _ArchiveLoader(path[0]).find_spec(name)
        return None


def _import_driver() -> Any:
    if _PRIVATE_PACKAGE not in sys.modules:
        spec = ModuleSpec(_PRIVATE_PACKAGE, None)
        spec.submodule_search_locations = [str(_ARCHIVE)]
        sys.modules[_PRIVATE_PACKAGE] = module_from_spec(spec)
        sys.meta_path.insert(0, _ArchiveFinder())
    return importlib.import_module(f"{_PRIVATE_PACKAGE}.tritflow.runtime.driver")


_driver = _import_driver()
Prediction, WindowResult = _driver.Prediction, _driver.WindowResult
TritflowError = _driver.TritflowError
for _class in Prediction, WindowResult, TritflowError:
    _class.__module__ = __name__  # As tracebacks and pickles name them.


class Accelerator(_driver.Accelerator):  # type: ignore[name-defined]
    __doc__ = _driver.Accelerator.__doc__
    default_directory = _ARCHIVE.parent


if __name__ == "__main__":
    _driver.main(_ARCHIVE.parent)
