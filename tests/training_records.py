"""A training record, as a model's metadata holds it, for tests that need no training."""

_STAGES = ("fp32", "fp32", "ternary")


def create_training_record(**holdout_fields):
    """Return the record of a three-class model. `holdout_fields` replace those of its score."""
    confusion = [[3, 1, 0], [1, 3, 0], [0, 0, 0]]
    holdout = {"groups": [1], "frames": 8, "fp32": 87.5, "integer": 75.0}
    return {
        **{"arch": "reference", "requant": "shift", "seed": 0, "augment": True, "simulated": True},
        "curves": [
            {"stage": stage, "epoch": epoch, "loss": 1 / epoch, "accuracy": 30 + 10 * epoch}
            for epoch, stage in enumerate(_STAGES, 1)
        ],
        "holdout": holdout | {"fp32_confusion": confusion, "confusion": confusion} | holdout_fields,
        "samples": [[[0, 9], [4, 2]], [[5, 5], [0, 1]], None],
    }
