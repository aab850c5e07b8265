"""Reads PNG, JPEG, BMP and TIFF images as frames."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from tritflow.runtime.axes import check_no_plot_axes
from tritflow.runtime.colormaps import get_palette, has_color, invert_colormap
from tritflow.runtime.diagnostics import format_shape, translate_parser_errors
from tritflow.runtime.layouts import FrameStack, SourceKind
from tritflow.runtime.preprocessing import Preprocessing
from tritflow_common.errors import TritflowError

MAX_PIXELS = 2**26

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_ORIENTATION_TAG = 0x112

# Pillow warns about the tags of a truncated TIFF just before it raises the error that says so.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_image(path: Path, settings: Preprocessing) -> FrameStack:
    """Return one cropped frame per page. The crop precedes color decoding, to remove any axes."""
    with (
        translate_parser_errors("a PNG, JPEG, BMP or TIFF image"),
        Image.open(path, formats=_FORMATS) as image,
    ):
        images = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        pages = [_read_page(page, settings) for page in images]
    for page_number, page in enumerate(pages, 1):
        if _describe_page(page) != _describe_page(pages[0]):
            raise TritflowError(
                f"page {page_number}: expected {_describe_page(pages[0])} like page 1, "
                f"got {_describe_page(page)}"
            )
    frames = np.concatenate([page.frames for page in pages])
    return pages[0]._replace(frames=frames, suffix=path.suffix.lower())


def _describe_page(page: FrameStack) -> str:
    return f"{format_shape(page.frames.shape[1:])} at {page.bit_depth} bits"


def _read_page(image: Image.Image, settings: Preprocessing) -> FrameStack:
    if image.width * image.height > MAX_PIXELS:
        size = format_shape((image.height, image.width))
        raise TritflowError(f"expected at most {MAX_PIXELS:,} pixels, got {size}")
    is_gray = image.mode in ("L", "F") or image.mode.startswith("I")
    bit_depth = _get_bit_depth(image)
    if not is_gray and bit_depth == 16:
        raise TritflowError(
            "expected 8 bits per channel in a color image, got 16; save it as 16-bit grayscale"
        )
    image = _apply_orientation(image)
    source_size = image.height, image.width
    if settings.crop:
        rows, columns = settings.get_crop_slices(*source_size)
        image = image.crop((columns.start, rows.start, columns.stop, rows.stop))
    pixels = np.asarray(image if is_gray else image.convert("RGBA"))
    if not settings.crop:
        check_no_plot_axes(pixels)
    frame, kind = _decode_pixels(pixels, settings)
    return FrameStack(
        frame[None], cropped=True, kind=kind, source_size=source_size, bit_depth=bit_depth
    )


def _get_bit_depth(image: Image.Image) -> int:
    """Return the bits per channel of an image that is not loaded yet; fewer than 8 decode to 8."""
    raw_modes = " ".join(str(tile[3]) for tile in getattr(image, "tile", ()))
    if image.mode.startswith("I;16") or (";16" in raw_modes and image.format != "BMP"):
        return 16
    return 32 if image.mode in ("I", "F") else 8


def _apply_orientation(image: Image.Image) -> Image.Image:
    image.load()
    # Pillow orients a TIFF as it loads it, and in Pillow 9.0 `getexif` then fails.
    if image.format == "TIFF" or image.getexif().get(_ORIENTATION_TAG, 1) == 1:
        return image
    return ImageOps.exif_transpose(image)


def _decode_pixels(pixels: np.ndarray, settings: Preprocessing) -> tuple[np.ndarray, SourceKind]:
    """Convert H x W gray or H x W x RGBA `pixels` to a frame."""
    if pixels.ndim == 3 and pixels[..., 3].min() < 255:
        raise TritflowError("expected opaque pixels, got transparent ones; remove them with --crop")
    if pixels.ndim == 3 and has_color(pixels):
        if settings.rgb:
            return pixels[..., :3], "rgb_image"
        if not settings.colormap:
            raise TritflowError(
                "the image is in color; pass its color map, as in --colormap jet, "
                "or keep three channels with --rgb"
            )
        return invert_colormap(pixels, settings.colormap), "colormap_image"
    gray = pixels[..., 0] if pixels.ndim == 3 else pixels
    if settings.rgb:
        return np.dstack([gray] * 3), "gray_image"
    if (
        settings.colormap
        and gray.dtype == np.uint8
        and not has_color(get_palette(settings.colormap))
    ):
        return invert_colormap(np.dstack([gray] * 4), settings.colormap), "colormap_image"
    return gray, "gray_image"
