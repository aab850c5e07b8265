"""The cells of a netlist: structure only. `codegen` has their syntax, and `target` their cost.

An operation is a combinational function of its operands, which may be other operations. A `Wire`
or a `Register` assigns its result to a `Signal`. Values are unsigned unless a cell says otherwise.
To add an operation, add its class to `Operation`; mypy then reports each `match` that lacks it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tritflow_hw.integers import get_bit_width

# A logic level is the delay of one adder.
LEVELS_PER_STAGE = 2


@dataclass(slots=True)
class Signal:
    """A net with values in 0..`max_value`, `depth` logic levels after the registers of `stage`."""

    name: str
    max_value: int
    stage: int = 0
    depth: int = 0
    width: int = field(init=False)
    level: int = field(init=False)  # The arrival time in logic levels, from the pipeline's input.

    def __post_init__(self) -> None:
        self.max_value = int(self.max_value)  # A NumPy integer would overflow when shifted.
        self.width = get_bit_width(self.max_value)
        self.level = self.stage * LEVELS_PER_STAGE + self.depth

    @classmethod
    def from_width(cls, name: str, width: int) -> Signal:
        return cls(name, 2**width - 1)

    @property
    def all_ones(self) -> int:
        return 2**self.width - 1


class Constant(NamedTuple):
    value: int
    width: int


class PhaseTable(NamedTuple):
    """A constant for each phase. The phase is the index of a beat, modulo `len(values)`."""

    name: str
    width: int
    values: tuple[int, ...]

    @classmethod
    def from_values(cls, name: str, values: ArrayLike, *, width: int = 0) -> PhaseTable:
        """Encode `values` in two's complement of `width` bits, or as unsigned if `width` is 0."""
        array = np.asarray(values)
        numbers = (array.view(np.uint8) if array.dtype == bool else array).tolist()
        if width:
            return cls(name, width, tuple(int(number) % 2**width for number in numbers))
        return cls(name, get_bit_width(max(numbers)), tuple(numbers))

    @property
    def is_constant(self) -> bool:
        return self.values.count(self.values[0]) == len(self.values)

    def to_bit_matrix(self) -> np.ndarray:
        """Return phases x bits, least significant bit first."""
        if self.width == 1:
            return np.frombuffer(bytes(self.values), np.uint8)[:, None]
        values = np.array(self.values, np.uint64 if self.width <= 64 else object)
        return (values[:, None] >> np.arange(self.width, dtype=values.dtype) & 1).astype(np.uint8)


class OperationBase:
    """Generic access to the operands among an operation's dataclass fields."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    @property
    def logic_levels(self) -> int:
        """The delay of this operation, which the operations nested in it overlap."""
        return 0

    @property
    def operands(self) -> Sequence[Value]:
        return [value for value in self._get_fields() if isinstance(value, _VALUE_TYPES)]

    def map_operands(self, function: Callable[[Value], Value]) -> Self:
        """Return a copy with `function` applied to each operand."""
        fields = self._get_fields()
        return type(self)(*[function(x) if isinstance(x, _VALUE_TYPES) else x for x in fields])

    def _get_fields(self) -> list[Any]:
        return [getattr(self, name) for name in self.__match_args__]


_VALUE_TYPES: Any = Signal, PhaseTable, Constant, OperationBase


@dataclass(frozen=True, slots=True)
class Slice(OperationBase):
    operand: Signal
    lsb: int
    width: int


@dataclass(frozen=True, slots=True)
class ZeroExtend(OperationBase):
    operand: Value
    width: int


@dataclass(frozen=True, slots=True)
class SignExtend(OperationBase):
    operand: Value
    width: int


@dataclass(frozen=True, slots=True)
class Concat(OperationBase):
    """`parts`, most significant first."""

    parts: tuple[Value, ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def operands(self) -> Sequence[Value]:
        return self.parts

    def map_operands(self, function: Callable[[Value], Value]) -> Self:
        return type(self)(tuple(map(function, self.parts)))


@dataclass(frozen=True, slots=True)
class ShiftLeft(OperationBase):
    """`operand << amount`, without overflow."""

    operand: Value
    amount: int | PhaseTable

    @property
    def max_amount(self) -> int:
        return self.amount if isinstance(self.amount, int) else max(self.amount.values)

    @property
    def width(self) -> int:
        return self.operand.width + self.max_amount

    @property
    def logic_levels(self) -> int:
        return 0 if isinstance(self.amount, int) else 2


@dataclass(frozen=True, slots=True)
class Invert(OperationBase):
    """`~operand` in the phases where `enable` is 1, else `operand`."""

    operand: Value
    enable: PhaseTable

    @property
    def width(self) -> int:
        return self.operand.width

    @property
    def logic_levels(self) -> int:
        return 1


@dataclass(frozen=True, slots=True)
class ReduceOr(OperationBase):
    operand: Value
    width: ClassVar[int] = 1

    @property
    def logic_levels(self) -> int:
        return 1


@dataclass(frozen=True, slots=True)
class Compare(OperationBase):
    """`a <operator> b`, with both in two's complement if `signed`."""

    a: Value
    operator: Literal["<", ">", ">="]
    b: Value
    signed: bool = False
    width: ClassVar[int] = 1

    @property
    def operand_width(self) -> int:
        return max(self.a.width, self.b.width)

    @property
    def logic_levels(self) -> int:
        return 1 if isinstance(self.b, Constant) else 2


@dataclass(frozen=True, slots=True)
class Mux(OperationBase):
    select: Value
    if_true: Value
    if_false: Value

    @property
    def width(self) -> int:
        return max(self.if_true.width, self.if_false.width)

    @property
    def logic_levels(self) -> int:
        """A constant that a ROM selects is a register's set or reset, and adds no delay."""
        return int(not (isinstance(self.select, PhaseTable) and isinstance(self.if_true, Constant)))


@dataclass(frozen=True, slots=True)
class DigitProduct(OperationBase):
    """`operand * digits[code]`, for digits from -2 to 2. Negation is the one's complement."""

    operand: Signal
    code: Signal
    digits: tuple[int, ...]

    @property
    def width(self) -> int:
        return self.operand.width + max(map(abs, self.digits)) - 1

    @property
    def max_value(self) -> int:
        if min(self.digits) < 0:
            return 2**self.width - 1
        return self.operand.max_value * max(self.digits)

    @property
    def logic_levels(self) -> int:
        return 1


@dataclass(frozen=True, slots=True)
class Add(OperationBase):
    """`a + ((~b if invert else b) << shift)` modulo `2**width`, on a carry chain.

    A negative `shift` shifts `a` left instead.
    """

    a: Signal | PhaseTable
    b: Signal | DigitProduct
    invert: PhaseTable
    width: int
    shift: int = 0

    @property
    def logic_levels(self) -> int:
        return 1

    @property
    def chain_width(self) -> int:
        """The low bits, which only one operand has, bypass the carry chain."""
        return self.width - abs(self.shift)

    @property
    def active_bit_count(self) -> int:
        """The bit positions whose propagate signal is not just a bit of `a` or of `b`."""
        a, b, shift = self.a, self.b, self.shift
        if isinstance(b, DigitProduct):
            return b.width
        if isinstance(a, PhaseTable) and len(a.values) == 1:
            return ((a.values[0] >> shift ^ -self.invert.values[0]) & b.all_ones).bit_count()
        if shift and not any(self.invert.values):
            return max(0, min(a.width, b.width + shift) - max(0, shift))
        return b.width


@dataclass(frozen=True, slots=True)
class TernaryAdd(OperationBase):
    """The sum of three operands modulo `2**width`, each shifted left by its entry in `shifts`.

    `b` and `c` are first complemented where `inverts` says so; with an `invert_enable`, `c` is
    complemented only while that is high. One of the shifts is zero.
    """

    a: Signal | PhaseTable
    b: Signal
    c: Signal
    inverts: tuple[bool, bool]
    shifts: tuple[int, ...]
    width: int
    invert_enable: Signal | None = None

    @property
    def logic_levels(self) -> int:
        return 2

    @property
    def chain_width(self) -> int:
        """The low bits that only one operand has bypass the chain, and so can its carry output."""
        _, median, top = sorted(
            operand.width + shift
            for operand, shift in zip((self.a, self.b, self.c), self.shifts, strict=True)
        )
        return min(self.width, max(median + 1, top)) - sorted(self.shifts)[1]

    @property
    def active_bit_count(self) -> int:
        """The bit positions whose propagate signal is not just a bit of one operand."""
        a, b, c = (
            2**operand.width - 1 << shift
            for operand, shift in zip((self.a, self.b, self.c), self.shifts, strict=True)
        )
        has_two, has_three = a & b | a & c | b & c, a & b & c
        has_saved_carry = (has_two & (has_three | -has_three)) << 1
        is_inverted = b * self.inverts[0] | c * self.inverts[1]
        return ((has_two | has_saved_carry & (a | b | c) | is_inverted) % 2**self.width).bit_count()


@dataclass(frozen=True, slots=True)
class ProductAdd(OperationBase):
    """The sum of the operands times `weights[code]`, on a carry chain. Negation is the complement.

    Two operands have up to eight rows of ternary `weights`. With `c`, all three have one width, and
    there are up to four rows, each with a zero.
    """

    a: Signal
    b: Signal
    c: Signal | None
    code: Signal | PhaseTable
    weights: tuple[tuple[int, ...], ...]

    @property
    def max_value(self) -> int:
        operands = [self.a, self.b, self.c] if self.c else [self.a, self.b]
        return max(
            sum(
                operand.all_ones if weight < 0 else weight * operand.max_value
                for operand, weight in zip(operands, row, strict=True)
            )
            for row in self.weights
        )

    @property
    def width(self) -> int:
        return get_bit_width(self.max_value)

    @property
    def logic_levels(self) -> int:
        return 1

    @property
    def chain_width(self) -> int:
        """The top bit is the chain's carry output."""
        return max(self.a.width, self.b.width)

    @property
    def active_bit_count(self) -> int:
        """The bit positions whose propagate signal is not just a bit of `a`."""
        return self.b.width if all(row[0] == 1 for row in self.weights) else self.chain_width


@dataclass(frozen=True, slots=True)
class TruthTable(OperationBase):
    """Bit i of the result is bit `address` of `columns[i]`. It may drive only a register."""

    address: Value
    columns: tuple[int, ...]
    addition_count: int = 0  # The additions that the table replaces.

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def logic_levels(self) -> int:
        return 1


@dataclass(frozen=True, slots=True)
class SelectAdd(OperationBase):
    """`operand + (if_true if select else if_false)`, modulo `2**operand.width`."""

    operand: Signal
    select: Value
    if_true: PhaseTable
    if_false: PhaseTable

    @property
    def width(self) -> int:
        return self.operand.width

    @property
    def logic_levels(self) -> int:
        return 2


@dataclass(frozen=True, slots=True)
class SignedAdd(OperationBase):
    """`a + b` or `a - b` in two's complement: a multiplier's pre-adder or post-adder."""

    a: Value
    b: Value
    width: int
    subtract: bool = False
    in_dsp: bool = True

    @property
    def logic_levels(self) -> int:
        return LEVELS_PER_STAGE


@dataclass(frozen=True, slots=True)
class Multiply(OperationBase):
    """`a * b` in two's complement, mapped to `dsp_count` DSP blocks."""

    a: Value
    b: Value
    width: int
    dsp_count: int

    @property
    def logic_levels(self) -> int:
        return LEVELS_PER_STAGE


type Operation = (
    Slice
    | ZeroExtend
    | SignExtend
    | Concat
    | ShiftLeft
    | Invert
    | ReduceOr
    | Compare
    | Mux
    | DigitProduct
    | Add
    | TernaryAdd
    | ProductAdd
    | TruthTable
    | SelectAdd
    | SignedAdd
    | Multiply
)
type Value = Signal | Constant | PhaseTable | Operation


class Wire(NamedTuple):
    output: Signal
    value: Value


class Register(NamedTuple):
    """`chain_length` counts consecutive registers with no logic between them, up to this one.

    A register that `is_duplicate` must not be merged with an equivalent one.
    """

    output: Signal
    value: Value
    chain_length: int = 1
    is_duplicate: bool = False


type Parameters = Mapping[str, int | bool | Constant]


class Instance(NamedTuple):
    """An instance of `module`. `inputs` and `outputs` are keyed by port name."""

    module: str
    name: str
    parameters: Parameters
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Signal]
