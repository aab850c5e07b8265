"""Inverts a color map: converts colors to levels."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

import numpy as np

from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.tables import read_table
from tritflow_common.errors import TritflowError, add_error_context

_LEVEL_COUNT = 256
_CHUNK_PIXELS = 1024

# A lookup table entry is a level, plus one of these for the color's distance from the map.
_NEAR, _OFF, _FAR = 0x100, 0x200, 0x300
_OFF_DISTANCE, _FAR_DISTANCE = 64, 160  # In RGB. JPEG blurs some pixels off the map, but not far.
_MAX_PIXEL_FRACTIONS = {_OFF: 1 / 3, _FAR: 0.05}


def load_colormap(name: str | Path) -> str:
    """Return a Matplotlib color map, or a CSV file of RGB rows, as 256 hexadecimal colors."""
    path = Path(name)
    if path.is_file():
        with add_error_context(path):
            rows = read_table(path).values
            if rows.shape[1] != 3 or len(rows) < 2 or not 0 <= rows.min() <= rows.max() <= 255:
                raise TritflowError(
                    "--colormap: expected at least 2 rows of red, green and blue from 0 to 1 or "
                    f"255, got {format_shape(rows.shape)} from {rows.min():g} to {rows.max():g}"
                )
        rows = rows * (255 if rows.max() <= 1 else 1)
        positions = np.linspace(0, len(rows) - 1, _LEVEL_COUNT)
        colors = np.stack([np.interp(positions, range(len(rows)), part) for part in rows.T], axis=1)
        return np.rint(colors).astype(np.uint8).tobytes().hex()

    from matplotlib import colormaps

    if name not in colormaps:
        raise TritflowError(
            "--colormap: expected a Matplotlib color map (jet, viridis, turbo, ...) or a file, "
            f"got '{name}'; for MATLAB's, run writematrix(parula(256), 'parula.csv')"
        )
    return colormaps[str(name)](np.linspace(0, 1, _LEVEL_COUNT), bytes=True)[:, :3].tobytes().hex()


def has_color(pixels: np.ndarray) -> bool:
    parts = pixels[:1], pixels  # The first row usually decides.
    return any((part[..., 0] != part[..., other]).any() for part in parts for other in (1, 2))


@lru_cache(maxsize=2)
def get_palette(colormap: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colormap), np.uint8).reshape(_LEVEL_COUNT, 3)


def invert_colormap(rgba: np.ndarray, colormap: str) -> np.ndarray:
    """Return the level, 0 to 255, of the map's nearest color to each pixel."""
    codes = np.ascontiguousarray(rgba).view("<u4")[..., 0] & 0xFFFFFF
    codes = codes.view(np.int32)  # `take` rejects uint32 indices where np.intp has 32 bits.
    table = _get_lookup_table(colormap)
    entries = table.take(codes, mode="wrap")  # No code wraps, but this mode is the fastest.
    unknown = np.flatnonzero(entries == 0)
    for start in range(0, len(unknown), _CHUNK_PIXELS):
        indices = unknown[start : start + _CHUNK_PIXELS]
        colors = codes.take(indices)
        new_colors = colors[table[colors] == 0]  # Earlier chunks have filled in most entries.
        table[new_colors] = _compute_table_entries(new_colors, colormap)
        entries.put(indices, table[colors])
    for flag, max_fraction in _MAX_PIXEL_FRACTIONS.items():
        if (fraction := np.count_nonzero(entries >= flag) / entries.size) > max_fraction:
            raise TritflowError(
                f"{fraction:.0%} of the pixels are not colors of --colormap; pass the right "
                "one, remove axes and margins with --crop, or use a less compressed image"
            )
    return entries.astype(np.uint8)


@lru_cache(maxsize=2)
def _get_lookup_table(colormap: str) -> np.ndarray:
    """Return an entry for every 24-bit color, which is filled in on first use."""
    return np.zeros(2**24, np.uint16)


def _compute_table_entries(codes: np.ndarray, colormap: str) -> np.ndarray:
    pixels = codes.astype("<u4").view(np.uint8).reshape(-1, 4).astype(np.float32)
    pixels[:, 3] = 1
    levels = (pixels @ _compute_distance_matrix(colormap)).argmin(axis=1)
    distances = np.linalg.norm(pixels[:, :3] - get_palette(colormap)[levels], axis=1)
    return levels + _NEAR * (1 + (distances > _OFF_DISTANCE) + (distances > _FAR_DISTANCE))


@lru_cache(maxsize=2)
def _compute_distance_matrix(colormap: str) -> np.ndarray:
    """Return M, where (R, G, B, 1) @ M is the squared distance to each level minus a constant.

    Every term is an integer below 2**24, so float32 is exact.
    """
    colors = get_palette(colormap).T.astype(np.float32)
    return np.vstack([-2 * colors, np.square(colors).sum(axis=0)])
