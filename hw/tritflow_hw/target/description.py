"""The schema of a board's TOML file. docs/small-fpgas.md describes its keys."""

import re
import tomllib
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from tritflow_common.errors import TritflowError
from tritflow_hw.target.families import FAMILIES

_MAX_LED_COUNT = 32


def _parse_pin(value: object) -> str:
    if not re.fullmatch("[A-Za-z]{0,2}[0-9]{1,3}", str(value)):
        raise ValueError(f'expected a package pin, such as 35 or "G2", got {value!r:.60}')
    return str(value).upper()


_Pin = Annotated[str, BeforeValidator(_parse_pin)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)


class Pins(_Table):
    """The package pins of a standalone board. Directions are the FPGA's: it drives `uart_tx`."""

    clk: _Pin
    uart_rx: _Pin
    uart_tx: _Pin
    max_baud_rate: int = Field(default=3_000_000, ge=300, le=12_000_000)  # The USB bridge's.
    leds: tuple[_Pin, ...] = Field(strict=False, min_length=1, max_length=_MAX_LED_COUNT)
    leds_active_low: bool = False
    reset_button: _Pin | None = None
    reset_active_low: bool = False
    io_standard: Literal["LVCMOS33", "LVCMOS25", "LVCMOS18"] = "LVCMOS33"

    @property
    def by_port(self) -> dict[str, str]:
        """The pin of each port bit of the board's top module."""
        pins = {"clk": self.clk, "uart_rx": self.uart_rx, "uart_tx": self.uart_tx}
        if self.reset_button:
            pins["reset_button"] = self.reset_button
        return pins | {f"leds[{index}]": pin for index, pin in enumerate(self.leds)}

    def get_pull(self, port: str) -> Literal["UP", "DOWN", "NONE"]:
        """Return the resistor that keeps an input idle while nothing drives it."""
        if port == "reset_button":
            return "UP" if self.reset_active_low else "DOWN"
        return "UP" if port == "uart_rx" else "NONE"

    @model_validator(mode="after")
    def _require_distinct_pins(self) -> Self:
        ((pin, use_count),) = Counter(self.by_port.values()).most_common(1)
        if use_count > 1:
            ports = " and ".join(port for port, other in self.by_port.items() if other == pin)
            raise ValueError(f"expected a different pin for each port, got {pin} for {ports}")
        return self


class BoardDescription(_Table):
    title: str
    part: str | None = None
    family: str
    luts: PositiveInt
    flip_flops: PositiveInt
    dsps: NonNegativeInt
    bram18s: PositiveInt | None = None
    bram4ks: PositiveInt | None = None
    single_port_rams: NonNegativeInt = 0
    port_bytes: Literal[1, 2, 4, 8, 16] = 8
    clock_mhz: Annotated[int | float, Field(gt=0, le=1000)]
    programmer: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    pins: Pins | None = None

    @field_validator("title")
    @classmethod
    def _require_one_line(cls, title: str) -> str:
        if not (title and title.isprintable()):
            raise ValueError(f"expected one line of text, got {title!r:.60}")
        return title

    @field_validator("family")
    @classmethod
    def _require_known_family(cls, name: str) -> str:
        if name.lower() not in FAMILIES:
            raise ValueError(f"expected one of {', '.join(FAMILIES)}, got {name!r:.60}")
        return name.lower()

    @model_validator(mode="after")
    def _require_keys_to_match_family(self) -> Self:
        family = FAMILIES[self.family]
        if self.part is not None and not family.part_format.match_part(self.part):
            raise ValueError(
                f"part: expected one of family {family.name}, such as "
                f"{family.part_format.example}, got {self.part!r:.60}"
            )
        required_keys = {
            "part": family.platform is not None,
            "pins": family.platform == "standalone",
            "bram18s": family.block_ram_name == "BRAM18",
            "bram4ks": family.block_ram_name == "BRAM4K",
        }
        for key, is_required in required_keys.items():
            if is_required != (getattr(self, key) is not None):
                expected, actual = ("a value", "none") if is_required else ("none", "a value")
                raise ValueError(
                    f"{key}: expected {expected} for family {family.name}, got {actual}"
                )
        if self.single_port_rams and not family.cost_model.single_port_ram_shapes:
            raise ValueError(
                f"single_port_rams: expected 0 for family {family.name}, "
                f"got {self.single_port_rams}"
            )
        return self


def parse_description(text: str) -> BoardDescription:
    try:
        return BoardDescription.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise TritflowError(f"expected TOML: {error}") from error
    except ValidationError as error:
        raise TritflowError(_describe_validation_error(error)) from error


def _describe_validation_error(error: ValidationError) -> str:
    # A misspelt key is reported before the missing key that it causes.
    first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    location = first["loc"][: 2 if first["loc"][:1] == ("pins",) else 1]
    match first["type"]:
        case "value_error":
            cause = str(first["ctx"]["error"])
        case "missing":
            cause = "expected a value, got none"
        case "extra_forbidden":
            table = Pins if len(location) > 1 else BoardDescription
            cause = f"expected a key among {', '.join(table.model_fields)}"
        case _:
            cause = f"{first['msg'].replace('Input should be', 'expected')}, "
            cause += f"got {first['input']!r:.60}"
    return f"{'.'.join(map(str, location))}: {cause}" if location else cause
