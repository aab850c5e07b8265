"""Draw the README's image: python docs/images/draw.py"""

import io
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from tritflow.data import simulated_dataset

INK, QUIET, BLUE = "#1c2430", "#5d6878", "#2f6fb3"
STEPS = {
    "dataset": "images, matrices\nor recordings",
    "train": "ternary CNN,\nfolded to integers",
    "compile": "streaming RTL\nat your frame rate",
    "sim": "every logit checked\nin Verilator",
    "flash": "bitstream and driver\nfor your board",
}


def draw(path):
    dataset = simulated_dataset()
    figure = Figure(figsize=(9, 3.5), dpi=100)
    figure.text(0.02, 0.94, "Simulated radar spectrograms: time across, Doppler up", color=QUIET)
    for index, (name, step) in enumerate(zip(dataset.classes, STEPS, strict=True)):
        left, middle = 0.02 + 0.196 * index, 0.108 + 0.196 * index
        frames = dataset.x[dataset.y == index]
        axes = figure.add_axes((left, 0.45, 0.176, 0.453), frameon=False, xticks=[], yticks=[])
        axes.imshow(frames[0], "magma", vmin=0, vmax=255, interpolation="nearest")
        axes.set_xlabel(name, color=INK)
        box = {"boxstyle": "round,pad=0.5", "facecolor": BLUE, "edgecolor": "none"}
        style = {"ha": "center", "va": "center"}
        figure.text(
            middle,
            0.25,
            f"{step:^9}",
            color="white",
            family="monospace",
            size=12,
            bbox=box,
            **style,
        )
        figure.text(middle, 0.1, STEPS[step], color=INK, **style)
        if index:
            figure.text(left - 0.01, 0.25, "\N{RIGHTWARDS ARROW}", color=QUIET, size=20, **style)
    figure.add_artist(Line2D((0.02, 0.98), (0.345, 0.345), color="#dde2e8", linewidth=1))
    buffer = io.BytesIO()
    figure.savefig(buffer)
    Image.open(buffer).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    draw(Path(__file__).with_name("overview.png"))
