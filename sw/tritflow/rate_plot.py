"""The plot of frame rate against resources."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_file


def plot_rates(points: Sequence[Mapping[str, float]], title: str, path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise TritflowError(f"plot: expected a .png, .svg or .pdf path, got {path}")
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.loglog([point["fps"] for point in points], [point["luts"] for point in points], "o-")
    for point in points:
        label = f"{point['cycles_per_frame']:,} cycles\n{point['dsps']} DSP"
        position = (point["fps"], point["luts"])
        axes.annotate(label, position, (-4, 6), textcoords="offset points", ha="right", fontsize=7)
    axes.set(title=title, xlabel="Frames per second", ylabel="LUTs (estimated)")
    axes.margins(0.15)
    axes.grid(which="both", alpha=0.25)
    with atomic_file(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150)
