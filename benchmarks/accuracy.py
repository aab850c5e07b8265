"""Accuracy on held-out groups, with default hyperparameters. Glasgow has five folds by person, and
each result is the mean of three seeds; half a point is eight frames. RadHAR has one seed, with each
of its four recording days held out in turn. Integer results come from the saved model; the FP32
baseline has the same batches and epochs, and no teacher.

A row with a size is one run without the data set's first fold, scored on that fold. For Glasgow
that is 325 frames, so differences of up to two points are noise. Its LUTs are Yosys's count at
1,024 cycles per frame with no DSP. A budget shrinks `accurate`.
"""

from dataclasses import replace
from statistics import mean

from matplotlib.figure import Figure

from benchmarks.measurement import ROOT, Measurement, get_shared_path
from tritflow import compile_model, crossval, load_dataset, simulated_dataset, synthesise, train
from tritflow.scores import compute_accuracy
from tritflow.training.splits import create_fold_masks

TITLE = "Accuracy"

TARGETS = {"reference": 91.5, "accurate": 94.0, "compact": 93.0}
AREA_LIMITS = {"accurate": 4500, "compact": 1800}
BUDGETS = (3200, 2200, 1400)
CYCLES_PER_FRAME = 1024
PLOT_PATH = ROOT / "docs" / "images" / "accuracy.png"


def run_benchmark(directory, is_trial):
    if is_trial:
        data = simulated_dataset()
        data = replace(data, x=data.x[:, ::4, ::4]).subset(data.groups < 3)
        options = {"epochs": 3, "jobs": 1, "checkpoints": directory, "progress": False}
        yield from compare_requantisers(data, "reference", [0], folds=2, **options)
        rows = list(measure_area("trial", data, directory, 2, arch="compact", **options))
        plot_accuracy(rows, len(data) // 2, directory / PLOT_PATH.name)
        yield from rows
        return
    glasgow = load_dataset(get_shared_path("data/glasgow.npz"))
    for arch in TARGETS:
        yield from compare_requantisers(glasgow, arch, range(3), checkpoints=directory)
    radhar_data = load_dataset(get_shared_path("data/radhar.npz"))
    radhar = crossval(radhar_data, arch="accurate", folds=4)
    yield Measurement("accurate on RadHAR, FP32", mean(radhar.fp32), "%")
    yield Measurement("accurate on RadHAR, shift", mean(radhar.integer), "%")

    rows = []
    for arch, limit in AREA_LIMITS.items():
        rows += measure_area(arch, glasgow, directory, 5, limit, arch=arch, checkpoints=directory)
    rows += measure_budgets("budget", glasgow, directory, 5)
    plot_accuracy(rows, sum(glasgow.fold == 0), PLOT_PATH)
    yield from rows
    yield from measure_budgets("RadHAR, budget", radhar_data, directory, 4)


def compare_requantisers(data, arch, seeds, **options):
    """Shared checkpoints let both requantisers reuse the baseline and the early stages."""
    dyadic, shift = (
        [crossval(data, arch=arch, requant=requant, seed=seed, **options) for seed in seeds]
        for requant in ("dyadic", "shift")
    )
    fp32 = average_over_seeds(f"{arch}, FP32", [run.fp32 for run in dyadic])
    integer = average_over_seeds(f"{arch}, dyadic", [run.integer for run in dyadic], TARGETS[arch])
    shifted = average_over_seeds(f"{arch}, shift", [run.integer for run in shift], TARGETS[arch])
    yield from (fp32, integer, shifted)
    max_loss = 0.5 if arch == "reference" else None
    yield Measurement(f"{arch}, dyadic under FP32", fp32.value - integer.value, "points", max_loss)
    yield Measurement(f"{arch}, shift under FP32", fp32.value - shifted.value, "points", max_loss)
    yield Measurement(f"{arch}, shift under dyadic", integer.value - shifted.value, "points", 0.5)


def average_over_seeds(name, folds_by_seed, target=None):
    means = list(map(mean, folds_by_seed))
    note = "by seed: " + ", ".join(f"{value:.1f}" for value in means)
    return Measurement(name, mean(means), "%", at_least=target, note=note)


def measure_budgets(name, data, directory, fold_count):
    options = {"cycles_per_frame": CYCLES_PER_FRAME, "checkpoints": directory}
    for budget in BUDGETS:
        yield from measure_area(
            f"{name} {budget:,}", data, directory, fold_count, budget, max_luts=budget, **options
        )


def measure_area(name, data, directory, fold_count, limit=None, **options):
    """Train without the first fold, and yield the accuracy on that fold and then the LUT count."""
    mask = create_fold_masks(data, fold_count)[0]
    network = train(data.subset(~mask), **options)
    labels = network.run(network.quantise(data.x[mask])).argmax(axis=1)
    yield Measurement(f"{name}, first fold", compute_accuracy(data.y[mask], labels), "%")
    build = compile_model(network, directory / "rtl", cycles_per_frame=CYCLES_PER_FRAME, max_dsp=0)
    note = f"estimate: {build.manifest['estimate']['luts']:,}"
    yield Measurement(f"{name}, size", synthesise(build).luts, "LUT", at_most=limit, note=note)


def plot_accuracy(rows, frame_count, path):
    """Plot pairs of rows from `measure_area`, with the standard error for `frame_count` frames."""
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for accuracy, size in zip(rows[::2], rows[1::2], strict=True):
        name, position = size.name.removesuffix(", size"), (size.value, accuracy.value)
        error = (accuracy.value * (100 - accuracy.value) / frame_count) ** 0.5
        axes.errorbar(*position, error, fmt="o", capsize=3, color="#2f6fb3")
        axes.annotate(name, position, (7, 0), textcoords="offset points", va="center")
    axes.set_xlabel(f"LUTs at {CYCLES_PER_FRAME:,} cycles per frame (Yosys, no DSP)")
    axes.set_ylabel("Glasgow's fold 0 (%, ± 1 standard error)")
    axes.margins(0.25)
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=100)
