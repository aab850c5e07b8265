"""Gives a build's modules their prefix, and its RTL files their header."""

import hashlib
import re
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from tritflow_common.errors import TritflowError
from tritflow_hw.build import MODEL, compute_fingerprint
from tritflow_hw.codegen.systemverilog import MODULE_PREFIX
from tritflow_hw.manifest import Manifest

_MAX_NAME_LENGTH = 32
_MODULE_DECLARATION = re.compile(r"^(?:\(\*.*\*\))?\s*module\s+(\w+)", re.MULTILINE)


def require_module_prefix(name: object) -> None:
    is_valid = isinstance(name, str) and re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name)
    if not is_valid or len(str(name)) > _MAX_NAME_LENGTH:
        raise TritflowError(
            f"name: expected a letter and then letters, digits or single underscores, at most "
            f"{_MAX_NAME_LENGTH} in all, got {name!r:.60}"
        )


def create_header_lines(directory: Path) -> list[str]:
    model_hash = hashlib.sha256((directory / MODEL).read_bytes()).hexdigest()
    return [
        f"Written by Tritflow {version('tritflow')} for {MODEL}, whose SHA-256 is",
        f"{model_hash}.",
        "Tritflow's code in this file may be used under the Apache License 2.0, without warranty.",
        "The model's weights, and any code from a vendor's tool, keep their own terms.",
    ]


def stamp_sources(directory: Path, manifest: Manifest, name: str) -> Manifest:
    """Rewrite every RTL file of the build in `directory`, and return its new manifest."""
    sources = [
        *manifest.to_host_manifest().sources,
        *(manifest.link.sources if manifest.link else ()),
    ]
    texts = {source: (directory / source).read_text(encoding="utf-8") for source in sources}
    modules = {} if name == MODULE_PREFIX else _rename_modules("\n".join(texts.values()), name)
    pattern = re.compile(rf"\b(?:{'|'.join(modules)})\b")
    header = "".join(f"// {line}\n" for line in create_header_lines(directory)) + "//\n"
    paths = {}
    for source, text in texts.items():
        path = PurePosixPath(source)
        paths[source] = str(path.with_stem(modules.get(path.stem, path.stem)))
        (directory / source).unlink()
        texts[source] = pattern.sub(lambda match: modules[match[0]], text) if modules else text
    for source, text in texts.items():
        (directory / paths[source]).write_text(header + text, encoding="utf-8")

    def rename_keys[Schema: Any](record: Schema, *keys: str) -> Schema:
        renamed, changes = modules | paths, {}
        for key in keys if record else ():
            value = getattr(record, key)
            is_list = isinstance(value, list)
            changes[key] = (
                [renamed[item] for item in value] if is_list else renamed.get(value, value)
            )
        return record and record.model_copy(update=changes)

    manifest = rename_keys(manifest, "top", "sources")
    changes = {
        "fingerprint": compute_fingerprint(directory / source for source in manifest.sources),
        "layers": [rename_keys(layer, "module") for layer in manifest.layers],
        "link": rename_keys(manifest.link, "top", "sources"),
        "front_end": rename_keys(manifest.front_end, "classifier_top", "host_top", "host_source"),
    }
    return manifest.model_copy(update=changes)


def _rename_modules(rtl: str, name: str) -> dict[str, str]:
    return {
        module: f"{name}_{module.removeprefix(f'{MODULE_PREFIX}_')}"
        for module in _MODULE_DECLARATION.findall(rtl)
    }
