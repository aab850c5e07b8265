"""The base class of the JSON documents that Tritflow stores."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tritflow_common.errors import TritflowError

_Schema = TypeVar("_Schema", bound="StoredSchema")


class StoredSchema(BaseModel):
    """Field names are stored keys: to rename a field, give it its present name as `alias`.

    Unknown keys are kept, because a later release may add some within one format version.
    """

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="allow",
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def read_file(cls: type[_Schema], path: Path, *, remedy: str) -> _Schema:
        """Parse and validate `path`. `remedy` ends the error message if the file is corrupt."""
        return cls.parse_text(path.read_bytes(), source=str(path), remedy=remedy)

    @classmethod
    def parse_text(cls: type[_Schema], text: str | bytes, *, source: str, remedy: str) -> _Schema:
        """Parse and validate JSON `text`. The error message names it as `source`."""
        try:
            # Unlike pydantic's own parser, json accepts the surrogates of undecodable names.
            return cls.model_validate(json.loads(text))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"])) or "content"
            actual = "" if first["type"] == "missing" else f", got {first['input']!r:.60}"
            cause = f"{key}: {first['msg'].lower()}{actual}"
        except ValueError as error:
            cause = f"expected JSON: {error}"
        raise TritflowError(f"{source} is corrupt ({cause}); {remedy}")

    def to_dict(self) -> dict[str, Any]:
        """Return the document as `json.load` reads it from a file."""
        return json.loads(json.dumps(self.model_dump()))
