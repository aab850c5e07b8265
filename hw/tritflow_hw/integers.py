"""Sizes and bit widths, in exact integer arithmetic."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def find_next_divisor(number: int, min_divisor: int) -> int:
    """Return the smallest divisor of `number` that is at least `min_divisor`."""
    return next(divisor for divisor in range(min_divisor, number + 1) if number % divisor == 0)


def next_power_of_two(min_value: int) -> int:
    """Return the smallest power of two that is at least `min_value`."""
    return 1 << (min_value - 1).bit_length()


def get_bit_width(max_value: int) -> int:
    """Return the width of an unsigned signal with values in 0..`max_value`; at least 1."""
    return int(max_value).bit_length() or 1


def get_signed_bit_width(min_value: int, max_value: int) -> int:
    """Return the width of a two's complement signal with values in `min_value`..`max_value`."""
    return 1 + int(max(max_value, -1 - min_value, 0)).bit_length()
