"""Images that Matplotlib saved with margins and axes."""

import re

import numpy as np
import pytest
from matplotlib import colormaps, style
from matplotlib.figure import Figure
from PIL import Image

from tritflow.data import load_dataset
from tritflow_common.errors import TritflowError

FRAME = np.random.default_rng(0).integers(0, 256, (8, 8), dtype=np.uint8)


def save_figure(path, colormap, variant):
    with style.context("dark_background" if variant == "dark" else "default"):
        figure = Figure(figsize=(4, 3))
        axes = figure.subplots()
        image = axes.imshow(FRAME, colormap, vmin=0, vmax=255, aspect="auto")
        if variant == "no_axes":
            axes.set_axis_off()
        else:
            figure.colorbar(image)
            axes.set(title="Walking", xlabel="Time (s)")
        figure.savefig(path, bbox_inches="tight" if variant == "tight" else None)


@pytest.mark.parametrize(
    ("colormap", "variant", "suffix"),
    [
        ("hot", "default", ".png"),
        ("hot", "no_axes", ".png"),
        ("hot", "dark", ".png"),
        ("bone", "tight", ".jpg"),
        ("gray", "default", ".png"),
        ("Greys", "tight", ".png"),
        ("jet", "default", ".jpg"),
    ],
)
def test_figure_is_rejected_with_crop_of_plot_area(tmp_path, colormap, variant, suffix):
    path = tmp_path / f"figure{suffix}"
    save_figure(path, colormap, variant)
    for options in ({}, {"rgb": True}, {"colormap": colormap}):
        with pytest.raises(TritflowError, match="figure with margins or axes") as error:
            load_dataset(path, **options)
    crop = re.search(r"--crop (\S+)", str(error.value))[1]
    actual = load_dataset(path, colormap=colormap, crop=crop, size="8x8").x[0]
    assert np.corrcoef(actual.ravel(), FRAME.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("colormap", ["gray", "hot", "Greys"])
def test_data_on_uniform_background_is_accepted(tmp_path, colormap):
    rows, columns = np.ogrid[-64:64, -64:64]
    frames = [np.clip(255 - 6 * np.hypot(rows, columns), 0, 255).astype(np.uint8)]
    frames.append(np.zeros((128, 128), np.uint8))  # A burst that rises from the 0 Hz line.
    frames[-1][60:68], frames[-1][20:60, 30:34] = 100 + np.arange(128), 200
    if colormap != "Greys":  # A rectangle in white padding is a figure without axes.
        frames.append(np.pad(np.tile(FRAME | 64, (12, 12)), 16))
    for frame in frames:
        Image.fromarray(colormaps[colormap](frame, bytes=True)).save(tmp_path / "a.png")
        actual = load_dataset(tmp_path / "a.png", colormap=colormap).x[0]
        np.testing.assert_allclose(actual, frame.astype(int), atol=3)
