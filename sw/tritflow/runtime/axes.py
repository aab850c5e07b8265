"""Detection of axes that were saved with the data: a table's coordinates, and a plot's frame."""

from __future__ import annotations

import numpy as np

from tritflow_common.errors import TritflowError

# Shorter sequences of data satisfy each test by chance too often.
_MIN_INDEX_LENGTH = 5
_MIN_LINEAR_LENGTH = 7
_MIN_MONOTONIC_LENGTH = 15
_MAX_AXIS_COUNT = 3  # On one side of a table, such as an index, a frequency and a velocity.

_MIN_FIGURE_SIDE = 96
_MIN_PLOT_FRACTION = 0.2  # Of each side of the image.
_MIN_PLOT_LEVELS = 8
_BACKGROUND_TOLERANCE = 24  # In 8-bit levels; it covers JPEG artifacts.
_SPINE_WIDTH = 2
_SAMPLED_ROW_COUNT = 48


def is_axis(values: np.ndarray) -> bool:
    """Return whether `values` are an index, or linear to within rounding, or strictly monotonic."""
    if len(values) < _MIN_INDEX_LENGTH or not np.isfinite(values).all():
        return False
    if values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    fft_shifted = np.roll(values, -int(values.argmin()))
    return _is_ramp(values) or (values[0] >= 0 > values[-1] and _is_ramp(fft_shifted))


def _is_ramp(values: np.ndarray) -> bool:
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if steps.min() < 0 or np.count_nonzero(steps) < _MIN_LINEAR_LENGTH - 1:
        return False
    if steps.min() > 0 and len(values) >= _MIN_MONOTONIC_LENGTH:
        return True
    # Rounding leaves at most two step sizes, and no value further from the line than their gap.
    jitter = np.ptp(steps)
    line = np.linspace(values[0], values[-1], len(values))
    residuals = values - line
    error = np.abs(residuals).max()
    step_sizes = np.unique(np.round(steps / steps.max(), 6))
    is_rounded = len(step_sizes) <= 2 and error <= jitter
    return bool(is_rounded or jitter < 0.01 * steps.max())


def check_no_table_axes(matrix: np.ndarray) -> None:
    """Reject a matrix whose outer rows or columns are coordinates."""
    for name, lines in (("row", matrix), ("column", matrix.T)):
        for position, ordered in (("first", lines), ("last", lines[::-1])):
            if _starts_with_axis(ordered):
                raise TritflowError(
                    f"the {position} {name} runs from {ordered[0, 0]:g} to {ordered[0, -1]:g} and "
                    "looks like an axis; save only the matrix, without header or index, "
                    "or exclude the axes with --crop"
                )


def _starts_with_axis(lines: np.ndarray) -> bool:
    for index, line in enumerate(lines[: _MAX_AXIS_COUNT + 1]):
        # The first cell may be a corner, which belongs to neither axis.
        if not (is_axis(line) or (len(line) > _MIN_LINEAR_LENGTH and is_axis(line[1:]))):
            if index == 0:
                return False
            # A gradient in the data continues in the next line, and an axis does not.
            axis = lines[index - 1, 1:]
            return bool(np.abs(axis - line[1:]).mean() > 0.1 * np.ptp(axis))
    return False


def check_no_plot_axes(pixels: np.ndarray) -> None:
    """Reject H x W gray or H x W x RGBA bytes that show a plot inside margins."""
    if pixels.dtype == np.uint8 and min(pixels.shape[:2]) >= _MIN_FIGURE_SIDE:
        plot_area = _find_plot_area(np.atleast_3d(pixels)[..., :3])
        if plot_area:
            top, bottom, left, right = plot_area
            raise TritflowError(
                "the image is a figure with margins or axes; select the plot area with "
                f"--crop {top + _SPINE_WIDTH}:{bottom - _SPINE_WIDTH},"
                f"{left + _SPINE_WIDTH}:{right - _SPINE_WIDTH}"
            )


def _find_plot_area(pixels: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return the top, bottom, left and right of a rectangle on a neutral background, if any."""
    background = pixels[-1, 0].astype(int)
    if np.ptp(background) > _BACKGROUND_TOLERANCE:
        return None
    if any(_mask_foreground(edge, background).mean() > 0.3 for edge in (pixels[-1], pixels[:, 0])):
        return None
    sampled_rows = _mask_foreground(pixels[:: len(pixels) // _SAMPLED_ROW_COUNT], background)
    coverage = sampled_rows.mean(axis=0, dtype=np.float32)
    is_left_edge = (coverage[2:] >= _MIN_PLOT_FRACTION) & (coverage[2:] > 2 * coverage[:-2])
    if not is_left_edge.any():
        return None
    mask = _mask_foreground(pixels, background)
    for left in (np.flatnonzero(is_left_edge) + 2).tolist():
        if not (rectangle := _trace_rectangle(mask, left)):
            continue
        top, bottom, left, right = rectangle
        # Data may be padded with black, so only a light margin or annotations imply a figure.
        is_annotated = mask[bottom:].any() and mask[:, :left].any()
        has_data = len(np.unique(pixels[top:bottom, left:right].sum(axis=2))) >= _MIN_PLOT_LEVELS
        if has_data and (background.min() > 200 or is_annotated):
            return rectangle
    return None


def _mask_foreground(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    mask = np.zeros(pixels.shape[:-1], bool)
    for channel, level in enumerate(background.tolist()):
        mask |= pixels[..., channel] < max(0, level - _BACKGROUND_TOLERANCE)
        mask |= pixels[..., channel] > min(255, level + _BACKGROUND_TOLERANCE)
    return mask


def _trace_rectangle(mask: np.ndarray, left: int) -> tuple[int, int, int, int] | None:
    """Follow a straight edge down column `left`, and from its lower end to the right."""
    row_count, column_count = mask.shape
    run_edges = np.flatnonzero(np.diff(mask[:, left], prepend=False, append=False)).reshape(-1, 2)
    top, end = map(int, run_edges[np.diff(run_edges).argmax()])
    min_width = int(_MIN_PLOT_FRACTION * column_count)
    if end - top < _MIN_PLOT_FRACTION * row_count or left + min_width > column_count:
        return None
    full_rows = top + np.flatnonzero(mask[top:end, left : left + min_width].all(axis=1))
    tick_length = 0.1 * (end - top)
    if not len(full_rows) or end - full_rows[-1] > tick_length:
        return None
    bottom = int(full_rows[-1]) + 1
    right = left + int(np.append(mask[bottom - 1, left:], False).argmin())
    # A tick may extend the lower edge past the corner; a line in the data, such as 0 Hz, goes on.
    is_corner = not mask[bottom - 1, max(0, left - int(tick_length) - 1) : left].all()
    if not is_corner or bottom + 1 >= row_count or mask[bottom + 1, left:right].mean() > 0.3:
        return None
    return (int(full_rows[0]) if full_rows[0] - top < tick_length else top), bottom, left, right
