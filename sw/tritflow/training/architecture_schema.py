"""The schema of an architecture file. Field names are the file's TOML keys."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)
from pydantic_core import ErrorDetails

from tritflow.training.architecture import (
    MAX_SPARSITY,
    MIN_BATCH_SIZE,
    Architecture,
    Augmentation,
    Block,
    LayerOverrides,
)
from tritflow_common.errors import TritflowError

MAX_BLOCKS = 32


def _expand_pair(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else (value, value)


def _wrap_scalar(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else (value,)


def _describe_by_layer(expected: str) -> Any:
    return Field((), description=f"{expected}, or a list of one for each convolution")


# Each description completes the error message "KEY: expected ...".
_Flag = Annotated[bool, Field(description="true or false")]
_BitWidth = Annotated[int, Field(ge=1, le=8, description="an integer from 1 to 8")]
_WeightBits = Annotated[int, Field(ge=2, le=8)]
_Sparsity = Annotated[float, Field(ge=0, le=MAX_SPARSITY)]
_WEIGHT_BITS, _SPARSITY = "an integer from 2 to 8", f"a number from 0 to {MAX_SPARSITY}"
type _ByLayer[Value] = Annotated[
    tuple[Value, ...], BeforeValidator(_wrap_scalar), Field(min_length=1)
]
_Extent = Annotated[int, Field(ge=1, le=256)]
_ExtentPair = Annotated[
    tuple[_Extent, _Extent],
    BeforeValidator(_expand_pair),
    Field(description="an integer from 1 to 256, or two as [rows, columns]"),
]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _BlockTable(_Table):
    channels: int = Field(ge=1, le=4096, description="an integer from 1 to 4096")
    kernel: _ExtentPair = (3, 3)
    stride: _ExtentPair = (1, 1)
    separable: _Flag = True
    residual: _Flag = False
    weight_bits: _ByLayer[_WeightBits] = _describe_by_layer(_WEIGHT_BITS)
    activation_bits: _ByLayer[_BitWidth] = _describe_by_layer("an integer from 1 to 8")
    sparsity: _ByLayer[_Sparsity] = _describe_by_layer(_SPARSITY)


class _StemTable(_BlockTable):
    separable: _Flag = False


class _DenseTable(_Table):
    weight_bits: _WeightBits | None = Field(default=None, description=_WEIGHT_BITS)
    sparsity: _Sparsity | None = Field(default=None, description=_SPARSITY)


class _ArchitectureFile(_Table):
    stem: _StemTable = Field(description="a [stem] table")
    blocks: list[_BlockTable] = Field(
        [], max_length=MAX_BLOCKS, description=f"at most {MAX_BLOCKS} [[blocks]] tables"
    )
    dense: _DenseTable = Field(_DenseTable(), description="a [dense] table")
    weight_bits: _WeightBits = Field(Architecture.weight_bits, description=_WEIGHT_BITS)
    activation_bits: _BitWidth = Architecture.activation_bits
    multiplier_bits: _BitWidth = Architecture.multiplier_bits
    sparsity: _Sparsity = Field(Architecture.sparsity, description=_SPARSITY)
    distil: _Flag = Architecture.distil
    max_batch_size: int = Field(
        MIN_BATCH_SIZE,
        ge=MIN_BATCH_SIZE,
        le=1024,
        description=f"an integer from {MIN_BATCH_SIZE} to 1024",
    )
    warp: _Flag = Augmentation.warp
    mix: _Flag = Augmentation.mix
    fade: float = Field(Augmentation.fade, ge=0, le=1, description="a number from 0 to 1")


def read_architecture(path: Path) -> Architecture:
    """Parse and validate the TOML file at `path`. The error has one line per invalid key."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        file = _ArchitectureFile.model_validate(document)
    except UnicodeDecodeError as error:
        raise TritflowError(f"{path}: expected UTF-8 text; save the file as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise TritflowError(f"{path}: {error}") from error
    except ValidationError as error:
        lines = (f"{path}: {_format_error(details, document)}" for details in error.errors())
        raise TritflowError("\n".join(dict.fromkeys(lines))) from error
    return Architecture(
        name=path.stem,
        blocks=tuple(
            _create_block(table, path, _format_location(index))
            for index, table in enumerate((file.stem, *file.blocks))
        ),
        dense=LayerOverrides(weight_bits=file.dense.weight_bits, sparsity=file.dense.sparsity),
        weight_bits=file.weight_bits,
        activation_bits=file.activation_bits,
        multiplier_bits=file.multiplier_bits,
        sparsity=file.sparsity,
        distil=file.distil,
        max_batch_size=file.max_batch_size,
        augmentation=Augmentation(warp=file.warp, mix=file.mix, fade=file.fade),
    )


def _create_block(table: _BlockTable, path: Path, location: str) -> Block:
    """Convert `table`, after checking the constraints between its keys."""
    block = Block(table.channels, table.kernel, table.stride, table.separable, table.residual)
    if block.residual and not all(size % 2 for size in block.kernel):
        raise TritflowError(
            f"{path}: kernel{location}: expected odd sizes in a residual block, "
            f"got {list(block.kernel)}"
        )
    columns = []
    for key in LayerOverrides._fields:
        values = getattr(table, key) or (None,)
        if len(values) not in (1, block.layer_count):
            raise TritflowError(
                f"{path}: {key}{location}: expected one value for each convolution, of which "
                f"there are {block.layer_count}, got {list(values)}"
            )
        columns.append(values * (block.layer_count // len(values)))
    return replace(block, overrides=tuple(map(LayerOverrides, *columns, strict=True)))


def _format_location(block_index: int) -> str:
    return f" in block {block_index}" if block_index else " in [stem]"


def _format_error(details: ErrorDetails, document: dict[str, Any]) -> str:
    """Name the key and its table, with the expected value and the value in the file."""
    match details["loc"]:
        case ("stem", str(key), *_):
            fields, table, location = _StemTable.model_fields, document["stem"], _format_location(0)
        case ("dense", str(key), *_):
            fields, table, location = _DenseTable.model_fields, document["dense"], " in [dense]"
        case ("blocks", int(index), str(key), *_):
            fields, table = _BlockTable.model_fields, document["blocks"][index]
            location = _format_location(index + 1)
        case _:
            fields, table, location = _ArchitectureFile.model_fields, document, ""
            key = str(details["loc"][0])
    if key not in fields:
        return f"unknown key '{key}'{location}; expected one of {', '.join(fields)}"
    actual = repr(table[key]) if key in table else "no value"
    if details["type"] == "too_long" and key == "blocks":
        actual = str(len(table[key]))
    return f"{key}{location}: expected {fields[key].description}, got {actual}"
