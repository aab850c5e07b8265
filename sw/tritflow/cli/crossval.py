"""`tritflow crossval`."""

import argparse
from statistics import mean, stdev

from tritflow.api.train import crossval
from tritflow.cli.train import add_training_options, get_training_options
from tritflow.scores import format_confusion_matrix
from tritflow.training.results import CrossValidation
from tritflow_common.files import check_writable, write_json
from tritflow_common.tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folds", type=int, metavar="N", help="default: the data's own, or 5")
    parser.add_argument("--json", metavar="FILE", help="also write the results here")
    add_training_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.json:
        check_writable(args.json, args.data, args.arch, args.init)
    result = crossval(folds=args.folds, **get_training_options(args))
    if args.json:
        write_json(args.json, result.to_json())
    qualifier = ", on simulated data" if result.settings["simulated"] else ""
    print("{arch}, {requant} requantisers, seed {seed}".format(**result.settings) + qualifier)
    print(_format_fold_table(result))
    for title, matrix in zip(("FP32", "Integer"), result.confusions.values(), strict=True):
        print(f"\n{title} model, all folds\n{format_confusion_matrix(matrix, result.classes)}")


def _format_fold_table(result: CrossValidation) -> str:
    columns: dict[str, tuple[list[float], str]] = {
        "frames": ([score.frame_count for score in result.scores], ",.0f"),
        "FP32 %": (result.fp32, ".2f"),
        "integer %": (result.integer, ".2f"),
        "loss": ([score.fp32 - score.integer for score in result.scores], ".2f"),
        "zeros %": ([100 * size.sparsity for size in result.sizes], ".1f"),
        "weight bytes": ([size.weight_bytes for size in result.sizes], ",.0f"),
        "all bytes": ([size.total_bytes for size in result.sizes], ",.0f"),
    }
    if result.budgets:
        columns["LUTs (estimate)"] = [budget.luts for budget in result.budgets], ",.0f"
    splits = enumerate(result.settings["splits"], 1)
    names = [
        "fold",
        *(", ".join(split) or str(number) for number, split in splits),
        "mean",
        "std dev",
    ]
    cells = [
        [title, *(format(value, format_spec) for value in (*values, mean(values), stdev(values)))]
        for title, (values, format_spec) in columns.items()
    ]
    return format_table(list(zip(names, *cells, strict=True)))
