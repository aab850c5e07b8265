"""Canonical signed digits: an integer as a minimum number of signed powers of two."""

from typing import NamedTuple

import numpy as np

from tritflow_ir.types import Integers


class SignedDigit(NamedTuple):
    """The value `sign << shift`, where `sign` is -1 or +1."""

    shift: int
    sign: int


def encode_csd(number: int) -> list[SignedDigit]:
    """Return the non-zero digits of `number`, most significant first."""
    digits, shift = [], 0
    while number:
        if number % 2:
            sign = 2 - number % 4
            digits.append(SignedDigit(shift, sign))
            number -= sign
        number, shift = number // 2, shift + 1
    return digits[::-1]


def count_csd_digits(numbers: Integers) -> Integers:
    """Return the length of `encode_csd` for each number: the bits in which n and 3 * n differ."""
    magnitudes = np.abs(numbers, dtype=np.int64)
    return np.bitwise_count(magnitudes ^ 3 * magnitudes)
