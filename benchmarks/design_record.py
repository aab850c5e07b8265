"""A record of the compiler's results on a fixed set of seeded networks and rates.

`python -m benchmarks.design_record` compares the current results with design_record.json, and
`--update` rewrites that file. Cycles, latency and the integer model's logits must be equal, and
resource estimates within 1%. tests/hardware/test_design_record.py checks the quick cases.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tests.random_networks import (
    create_perceptron,
    create_random_network,
    create_reference_like_network,
    create_tiny_network,
)
from tritflow import Network, compile_model, load_model
from tritflow.pretrained import GLASGOW
from tritflow_hw.frames import trial_frames

RECORD_PATH = Path(__file__).with_suffix(".json")
ESTIMATE_TOLERANCE = 0.01
_ESTIMATE_KEYS = ("luts", "dsps", "bram18s", "carry_cells", "slices")
_EXACT_KEYS = ("cycles_per_frame", "latency_cycles", "logits_sha256")


class Case(NamedTuple):
    build_network: Callable[[], Network]
    compile_options: Mapping[str, Any]
    is_quick: bool = False


def _generate_cases() -> Iterator[tuple[str, Case]]:
    rates = {"fastest": True}, {}, {"cycles_per_frame": 700}, {"cycles_per_frame": 4_000}
    for seed in range(28):
        build_network = partial(create_random_network, seed, max_side=12, max_channels=12)
        options = rates[seed % 4] | ({"max_dsp": 2} if seed % 3 == 0 else {})
        yield f"random-{seed}", Case(build_network, options, is_quick=seed < 8)
    small_cnn = partial(create_reference_like_network, side=16, widths=(8, 12, 12))
    networks = {
        "tiny": (create_tiny_network, (9, 36, 300)),
        "small-cnn": (small_cnn, (32, 200, 256, 1_000, 8_192)),
        "small-cnn-shifts": (partial(small_cnn, multiplier_bits=1), (64, 512)),
        "perceptron": (create_perceptron, (16, 128, 2_000)),
        "reference-like": (create_reference_like_network, (512, 1_024, 4_096, 32_768)),
        "pretrained": (partial(load_model, GLASGOW), (1_024, 4_096, 65_536)),
    }
    quick_names = {"small-cnn-256", "perceptron-128", "reference-like-1024"}
    for network_name, (build_network, periods) in networks.items():
        for cycles in periods:
            name = f"{network_name}-{cycles}"
            yield name, Case(build_network, {"cycles_per_frame": cycles}, name in quick_names)
    yield "small-cnn-no-dsp", Case(small_cnn, {"cycles_per_frame": 256, "max_dsp": 0})
    yield "small-cnn-kv260", Case(small_cnn, {"fastest": True, "board": "kv260"})


CASES = dict(_generate_cases())


def measure_case(case: Case) -> dict[str, Any]:
    network = case.build_network()
    with tempfile.TemporaryDirectory(prefix="tritflow-record-") as directory:
        manifest = compile_model(
            network, Path(directory, "build"), architecture="dataflow", **case.compile_options
        ).manifest
    logits = network.run(trial_frames(network, 8))
    return {
        "cycles_per_frame": manifest["cycles_per_frame"],
        "latency_cycles": manifest["latency_cycles"],
        **{key: manifest["estimate"][key] for key in _ESTIMATE_KEYS},
        "logits_sha256": hashlib.sha256(logits.astype("<i8").tobytes()).hexdigest()[:16],
    }


def load_record() -> dict[str, dict[str, Any]]:
    return json.loads(RECORD_PATH.read_bytes())


def list_differences(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    keys = [key for key in _EXACT_KEYS if actual[key] != expected[key]]
    keys += [
        key
        for key in _ESTIMATE_KEYS
        if abs(actual[key] - expected[key]) > ESTIMATE_TOLERANCE * expected[key]
    ]
    return [f"{key}: expected {expected[key]}, got {actual[key]}" for key in keys]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.design_record", description=__doc__)
    parser.add_argument("--update", action="store_true", help=f"rewrite {RECORD_PATH.name}")
    args = parser.parse_args()
    results = {name: measure_case(case) for name, case in CASES.items()}
    if args.update:
        lines = (f"  {json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
        RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        return 0
    differences = [
        f"{name}: {difference}"
        for name, expected in load_record().items()
        for difference in list_differences(expected, results[name])
    ]
    print(*differences, f"{len(results)} cases, {len(differences)} differences", sep="\n")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
