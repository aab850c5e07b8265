"""Draws a few frames of each class in one image."""

from pathlib import Path

import numpy as np
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont

from tritflow.data import Dataset
from tritflow.report.images import render_frame

_MAX_COLUMNS = 8
_TILE_SIZE = 128
_MARGIN = 6
_CAPTION_HEIGHT = 24
_MAX_CLASSES = 100


def draw_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Write a PNG with a row of evenly spaced frames per class, all on one colour scale."""
    classes = dataset.classes[:_MAX_CLASSES]
    column_count = min(_MAX_COLUMNS, int(np.bincount(dataset.y).max()))
    row_height = _CAPTION_HEIGHT + _TILE_SIZE + _MARGIN
    size = _MARGIN + max(column_count, 3) * (_TILE_SIZE + _MARGIN), len(classes) * row_height
    sheet = Image.new("RGB", size, "white")
    font = ImageFont.truetype(str(findfont(FontProperties(family="DejaVu Sans"))), 14)
    low, high = float(dataset.x.min()), float(dataset.x.max())
    for label, name in enumerate(classes):
        frame_indices = np.flatnonzero(dataset.y == label)
        caption = f"{name}: {len(frame_indices)} {'simulated ' if dataset.simulated else ''}frames"
        ImageDraw.Draw(sheet).text((_MARGIN, label * row_height + 4), caption, "black", font)
        positions = np.linspace(
            0, len(frame_indices) - 1, min(column_count, len(frame_indices))
        ).astype(int)
        for column, index in enumerate(frame_indices[positions]):
            tile = render_frame(dataset.x[index], low, high).resize((_TILE_SIZE, _TILE_SIZE))
            sheet.paste(
                tile,
                (_MARGIN + column * (_TILE_SIZE + _MARGIN), label * row_height + _CAPTION_HEIGHT),
            )
    sheet.save(path, "PNG")
