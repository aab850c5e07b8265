"""`tritflow predict`."""

import argparse
import itertools
import json
from collections.abc import Iterable

from tritflow.api.predict import Activity, Prediction, predict, timeline
from tritflow.cli.options import add_reader_options, add_target_argument, get_reader_options
from tritflow.runtime.activity import NO_ACTIVITY
from tritflow.runtime.dataset import normalize_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_argument(parser)
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="files, or directories of them")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each frame")
    add_reader_options(parser, groups=False)


def run(args: argparse.Namespace) -> None:
    predictions = predict(
        args.target,
        args.inputs,
        input_type=args.input_type,
        **get_reader_options(args),
    )
    if args.json:
        for prediction in predictions:
            print(
                json.dumps(
                    {key: value for key, value in vars(prediction).items() if value is not None}
                )
            )
    else:
        _print_predictions(predictions)


def _print_predictions(predictions: Iterable[Prediction]) -> None:
    predictions_by_file = itertools.groupby(
        predictions,
        lambda prediction: (normalize_name(prediction.file), prediction.start is not None),
    )
    for (file, is_recording), frames in predictions_by_file:
        if is_recording:
            for activity in timeline(frames):
                interval = (
                    f"{_format_timestamp(activity.start)} - {_format_timestamp(activity.end)}"
                )
                print(f"{file}  {interval}  {_format_label(activity)}")
        else:
            for frame in frames:
                print(f"{file}[{frame.frame}]  {_format_label(frame)}")


def _format_label(result: Activity | Prediction) -> str:
    return (
        NO_ACTIVITY if result.label == NO_ACTIVITY else f"{result.label}  {result.confidence:.1%}"
    )


def _format_timestamp(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"
