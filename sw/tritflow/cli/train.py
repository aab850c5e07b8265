"""`tritflow train`, and the options that `crossval` shares with it."""

import argparse
from typing import Any

from tritflow.api.inputs import reject_reader_options
from tritflow.api.train import train
from tritflow.cli.options import add_reader_options, get_reader_options
from tritflow.data import load_dataset
from tritflow.scores import format_confusion_matrix
from tritflow.training.architecture import DEFAULT_ARCHITECTURE, PRESETS, REQUANTISERS
from tritflow.training.record import read_training_record
from tritflow.training.results import ModelSize
from tritflow_common.files import check_writable
from tritflow_common.logs import get_logger
from tritflow_common.tables import format_table
from tritflow_ir.network import Network
from tritflow_ir.ops import WeightedOperation

logger = get_logger(__name__)

_TRAINING_OPTIONS: dict[str, dict[str, Any]] = {
    "arch": {
        "metavar": "NAME|FILE.toml",
        "help": f"{', '.join(PRESETS)} or a file (default: {DEFAULT_ARCHITECTURE})",
    },
    "init": {
        "metavar": "MODEL.onnx",
        "help": "fine-tune a model that Tritflow trained, on this data and its classes",
    },
    "requant": {
        "choices": REQUANTISERS,
        "help": "a narrow multiplier and a shift, or a shift alone "
        "(default: shift, unless the architecture gives multiplier_bits)",
    },
    "max_luts": {
        "type": int,
        "metavar": "N",
        "help": "learn channels, activation bits and sparsity that fit N LUTs and no DSP",
    },
    "cycles_per_frame": {
        "type": int,
        "metavar": "N",
        "help": "the rate at which --max-luts applies (default: one input pixel per cycle)",
    },
    "seed": {"type": int, "default": 0, "metavar": "N", "help": "default: %(default)s"},
    "epochs": {"type": int, "metavar": "N", "help": "in all (default: fewer for more frames)"},
    "augment": {
        "action": argparse.BooleanOptionalAction,
        "default": True,
        "help": "shift, stretch and scale frames; turn it off unless they are spectrograms",
    },
    "jobs": {"type": int, "metavar": "N", "help": "networks to train at once (default: by cores)"},
    "device": {"help": "a torch device, such as cpu or cuda:1 (default: a CUDA GPU if any)"},
    "checkpoints": {
        "metavar": "DIR",
        "help": "keep checkpoints in this directory instead of the cache",
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="MODEL.onnx", help="file to write")
    parser.add_argument(
        "--holdout",
        type=float,
        metavar="FRACTION",
        help="hold out whole groups, and score the model and an FP32 baseline on them",
    )
    add_training_options(parser)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help="default: a simulated set")
    for name, settings in _TRAINING_OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    add_reader_options(parser)


def get_training_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `train` and `crossval`, with the data loaded."""
    if args.data is None:
        reject_reader_options(get_reader_options(args))
        logger.info("No data was given, so this uses the built-in simulated set.")
    data = None if args.data is None else load_dataset(args.data, **get_reader_options(args))
    return {"data": data} | {name: getattr(args, name) for name in _TRAINING_OPTIONS}


def run(args: argparse.Namespace) -> None:
    check_writable(args.output, args.data)
    network = train(output=args.output, holdout=args.holdout, **get_training_options(args))
    record = read_training_record(network.metadata)
    assert record is not None
    qualifier = "simulated " if record.simulated else ""
    source = ", from simulated data" if qualifier else ""
    print(f"{args.output}: {record.arch}, {record.requant} requantisers{source}")
    print(ModelSize.from_network(network))
    if budget := record.budget:
        print(_format_layer_table(network))
        print(
            f"An estimated {budget.luts:,} LUTs at {budget.cycles_per_frame:,} cycles per frame, "
            f"which {'meets' if budget.is_met else 'misses'} the budget of {budget.max_luts:,}"
        )
    if score := record.holdout:
        group_count = len(score.groups or ())
        groups = {0: "no known group", 1: "one held-out group"}.get(
            group_count, f"{group_count} held-out groups"
        )
        if score.splits:
            groups = f"the data set's own {' and '.join(score.splits)} split"
        status = "held-out" if record.is_fine_tuned else "unseen"  # `init` may have seen them.
        print(
            f"On {score.frames:,} {status} {qualifier}frames of {groups}: "
            f"FP32 {score.fp32:.1f}%, integer {score.integer:.1f}%"
        )
        print(format_confusion_matrix(score.confusion, network.classes))


def _format_layer_table(network: Network) -> str:
    rows = [("layer", "channels", "activation bits", "zeros %")]
    for node in network.traces:
        layer = node.layer
        bits = str(layer.activation.high.bit_length()) if layer.activation else ""
        zeros = ""
        if isinstance(layer, WeightedOperation):
            zeros = f"{100 * (layer.weights == 0).mean():.0f}"
        rows.append((layer.name, str(node.output_shape.channels), bits, zeros))
    return format_table(rows)
