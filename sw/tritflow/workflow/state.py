"""`make.json`: the remembered settings, and the digests of what each step read and wrote."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tritflow.workflow.settings import SETTING_NAMES, Settings
from tritflow_common.errors import TritflowError
from tritflow_common.files import write_json

STATE_FILE = "make.json"
FORMAT_VERSION = 1


class StepRecord(NamedTuple):
    """`input_digest` is None while a step is unfinished. `output_digests` is keyed by path."""

    input_digest: str | None
    output_digests: dict[str, str | None]


@dataclass
class State:
    """`digest_cache` maps a path to the digests of its file metadata and of its contents."""

    path: Path
    settings: Settings
    steps: dict[str, StepRecord] = field(default_factory=dict)
    digest_cache: dict[str, list[str]] = field(default_factory=dict)

    def save(self) -> None:
        steps = {
            name: {"inputs": record.input_digest, "outputs": record.output_digests}
            for name, record in self.steps.items()
        }
        content = {"settings": self.settings, "steps": steps, "digests": self.digest_cache}
        write_json(self.path, {"format_version": FORMAT_VERSION, **content})

    def compute_digest(self, path: Path) -> str | None:
        """Return a digest of a file's or a directory's contents, or None if `path` is missing.

        Contents are read again only when a name, a size or a timestamp has changed.
        """
        if not path.exists():
            return None
        files = _list_files(path)
        statuses = {name: file.stat() for name, file in files.items()}
        metadata_digest = hash_json(
            {name: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in statuses.items()}
        )
        if self.digest_cache.get(str(path), [])[:1] != [metadata_digest]:
            content_digest = hash_json({name: _hash_file(file) for name, file in files.items()})
            self.digest_cache[str(path)] = [metadata_digest, content_digest]
        return self.digest_cache[str(path)][1]


def load_state(directory: Path) -> State:
    path = directory / STATE_FILE
    if not path.exists():
        return State(path, _read_setting_files(directory))
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] != FORMAT_VERSION:
            raise TritflowError(
                f"{path}: expected format_version {FORMAT_VERSION}, "
                f"got {content['format_version']!r}; upgrade Tritflow"
            )
        steps = content["steps"].items()
        return State(
            path,
            settings={name: str(content["settings"].get(name, "")) for name in SETTING_NAMES},
            steps={name: StepRecord(step["inputs"], dict(step["outputs"])) for name, step in steps},
            digest_cache=dict(content["digests"]),
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise TritflowError(
            f"{path} is corrupt; remove it and give the variables again (the model is kept)"
        ) from error


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _read_setting_files(directory: Path) -> Settings:
    """Read the settings that the Makefile of release 0.1.0 stored, one per file, as in `.DATA`."""
    files = {name: directory / f".{name}" for name in SETTING_NAMES}
    return {
        name: os.fsdecode(file.read_bytes()).removesuffix("\n") if file.is_file() else ""
        for name, file in files.items()
    }


def _list_files(path: Path) -> dict[str, Path]:
    """Map relative names to files. Hidden files and bytecode are not inputs of any step."""
    if not path.is_dir():
        return {"": path}
    files = {str(file.relative_to(path)): file for file in path.glob("**", recurse_symlinks=True)}
    return {
        name: file
        for name, file in files.items()
        if file.is_file() and file.suffix != ".pyc" and not file.name.startswith(".")
    }


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
