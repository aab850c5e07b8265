"""Renders frames and weights as palette images."""

import base64
import io
import math

import numpy as np
from PIL import Image

from tritflow.runtime.colormaps import get_palette, load_colormap
from tritflow_ir.types import get_max_magnitude

WEIGHT_COLOURS = {"negative": "2f6fb3", "zero": "e9ecef", "positive": "d9622b"}

_MAX_SHADE_COUNT = 7  # For each sign. With zero and the gap between tiles, a pixel has four bits.
_MAX_TILED_INPUTS = 4
_MAX_TILED_WIDTH = 140  # In pixels, so that the page shows a row of tiles at full zoom.


def render_frame(frame: np.ndarray, low: float, high: float) -> Image.Image:
    """Render H x W (x C) values, from `low` darkest to `high` brightest, channels side by side."""
    plane = np.hstack(list(np.moveaxis(np.atleast_3d(frame), 2, 0))).astype(np.float64)
    levels = np.rint(255 * np.clip((plane - low) / ((high - low) or 1), 0, 1)).astype(np.uint8)
    image = Image.fromarray(levels)
    image.putpalette(get_palette(load_colormap("magma")).tobytes())
    return image


def render_weights(weights: np.ndarray) -> Image.Image:
    """Render outputs x rows x columns x inputs, one pixel per weight, shaded by magnitude.

    Kernels with few inputs are tiles, with outputs across, wrapping, and inputs down. Other weights
    form one matrix, with its longer side horizontal. Only a zero weight has the zero colour.
    """
    max_magnitude = max(1, get_max_magnitude(weights))
    shade_count = min(max_magnitude, _MAX_SHADE_COUNT)
    values = np.arange(-max_magnitude, max_magnitude + 1)
    shades = np.sign(values) * np.ceil(np.abs(values) * shade_count / max_magnitude)
    indices = (shades + shade_count).astype(np.uint8)[weights + max_magnitude]
    gap_index = 2 * shade_count + 1

    output_count, rows, columns, input_count = weights.shape
    if rows * columns == 1 or input_count > _MAX_TILED_INPUTS:
        pixels = indices.reshape(output_count, -1)
        pixels = pixels.T if len(pixels) > pixels.shape[1] else pixels
    else:
        line_count = math.ceil(output_count / max(1, _MAX_TILED_WIDTH // (columns + 1)))
        line_length = math.ceil(output_count / line_count)
        padding = (0, line_count * line_length - output_count), (0, 1), (0, 1), (0, 0)
        tiles = np.pad(indices, padding, constant_values=gap_index)
        lines = tiles.reshape(line_count, line_length, *tiles.shape[1:]).transpose(0, 4, 2, 1, 3)
        pixels = lines.reshape(-1, line_length * (columns + 1))[:-1, :-1]
    image = Image.fromarray(pixels)
    image.putpalette(_interpolate_weight_palette(shade_count) + b"\xff\xff\xff")
    image.info["transparency"] = gap_index
    return image


def encode_data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _interpolate_weight_palette(shade_count: int) -> bytes:
    """Return RGB triples for the shades from `-shade_count` to `shade_count`."""
    negative, zero, positive = (list(bytes.fromhex(colour)) for colour in WEIGHT_COLOURS.values())
    lower = np.linspace(negative, zero, shade_count, endpoint=False)
    upper = np.linspace(zero, positive, shade_count + 1)
    return np.rint(np.concatenate([lower, upper])).astype(np.uint8).tobytes()
