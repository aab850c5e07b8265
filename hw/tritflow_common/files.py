"""Atomic output: an error or a signal never leaves a partly written file or directory."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tritflow_common.errors import TritflowError

PathLike = str | os.PathLike[str]

_FILE_MANIFEST = ".tritflow-files"
_TEMPORARY_PREFIX = ".tritflow-scratch-"


def require_path(value: object, parameter: str, expected: str = "a path") -> Path:
    """Return the argument `value` of the API's `parameter` as a `Path`, or reject it."""
    if not isinstance(value, str | os.PathLike):
        raise TritflowError(f"{parameter}: expected {expected}, got {type(value).__name__}")
    return Path(value)


def check_writable(output: PathLike, *inputs: object) -> None:
    """Reject an `output` file that is not writable, or that is one of a command's `inputs`.

    An input that is a directory stands for the files that Tritflow wrote in it.
    """
    target = Path(output).resolve()
    if Path(output).exists() and not target.is_file():
        kind = "a directory" if target.is_dir() else "a device or a pipe"
        raise TritflowError(f"{output}: expected an output file, got {kind}")
    for path in (Path(value).resolve() for value in inputs if isinstance(value, str | os.PathLike)):
        if target in (path, *(path / name for name in _read_file_manifest(path))):
            raise TritflowError(f"{output} is an input; choose another output file")
    _check_output_directory(output, target.parent)


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same name, and move it to `path` if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    with _create_temporary_directory(target.parent) as temporary:
        yield temporary / target.name
        (temporary / target.name).replace(target)


def write_json(path: PathLike, content: object) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def atomic_directory(path: PathLike, *, key_file: str) -> Iterator[Path]:
    """Yield an empty temporary directory, and move its files into `path` if the block succeeds.

    A file manifest lists what Tritflow wrote there, and only those files are replaced or removed.
    `key_file` is removed first and written last, so a directory that has it is complete.
    """
    from filelock import FileLock  # It imports asyncio, which commands that only read can skip.

    target = Path(path).resolve()
    if target.exists() and not target.is_dir():
        raise TritflowError(f"{path}: expected an output directory, got a file")
    _check_output_directory(path, target)
    if (old_names := _read_file_manifest(target)) and key_file not in old_names:
        raise TritflowError(
            f"{path} contains the output of another command; choose another directory"
        )
    with _create_temporary_directory(target if target.exists() else target.parent) as temporary:
        yield temporary
        new_names = {
            str(file.relative_to(temporary)) for file in temporary.rglob("*") if file.is_file()
        }
        target.mkdir(exist_ok=True)
        with FileLock(target / ".tritflow-lock"):
            old_names = _read_file_manifest(target)
            for name in sorted(new_names - old_names):
                if os.path.lexists(target / name):
                    raise TritflowError(
                        f"{Path(path, name)} exists and Tritflow did not write it; "
                        "move it, or choose another directory"
                    )
            write_json(target / _FILE_MANIFEST, sorted(old_names | new_names))
            for name in [key_file, *(old_names - new_names)]:
                (target / name).unlink(missing_ok=True)
            for name in [*sorted(new_names - {key_file}), key_file]:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (temporary / name).replace(target / name)
            write_json(target / _FILE_MANIFEST, sorted(new_names))


def _check_output_directory(output: PathLike, directory: Path) -> None:
    if not os.fspath(output):  # An unset shell variable would mean the working directory.
        raise TritflowError("output: expected a path, got an empty string")
    parent = next(path for path in (directory, *directory.parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise TritflowError(f"{output} cannot be written, as {parent} is not a writable directory")


def _read_file_manifest(directory: Path) -> set[str]:
    manifest_path = directory / _FILE_MANIFEST
    if not manifest_path.exists():
        return set()
    try:
        names = json.loads(manifest_path.read_text(encoding="utf-8"))
        return {name for name in names if (directory / name).resolve().is_relative_to(directory)}
    except (ValueError, TypeError) as error:
        raise TritflowError(f"{manifest_path} is corrupt; choose another directory") from error


@contextmanager
def _create_temporary_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory on the output's file system, so that renaming is atomic.

    Its process holds a lock on it, so an unlocked one was left by a killed process, and is removed.
    """
    from filelock import FileLock

    directory.mkdir(parents=True, exist_ok=True)
    for content in list(directory.glob(f"{_TEMPORARY_PREFIX}*/content")):
        with suppress(OSError), FileLock(content.with_name("lock"), blocking=False):
            shutil.rmtree(content.parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=_TEMPORARY_PREFIX, dir=directory, ignore_cleanup_errors=True
        ) as root,
        FileLock(Path(root, "lock")),
    ):
        Path(root, "content").mkdir()
        yield Path(root, "content")
