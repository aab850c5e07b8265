"""Models and data sets that the floating-point STFT made from recordings keep their frames.

The first release wrote everything in `v1/recordings` but the two WAV files.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tritflow import TritflowError, compile_model, load_dataset, predict
from tritflow.runtime.frames import read_frames

DIRECTORY = Path(__file__).parent / "v1/recordings"


@pytest.mark.parametrize("name", ["iq", "mono"])
def test_stored_settings_give_stored_frames(name):
    stored = load_dataset(DIRECTORY / f"{name}.npz")
    [batch] = read_frames(DIRECTORY / f"{name}.wav", stored.preprocessing, (64, 64, 1), step=3)
    assert np.abs(batch.frames[..., 0].astype(int) - stored.x).max() <= 2


def test_stored_model_gives_recorded_timeline():
    expected = json.loads((DIRECTORY / "predictions.json").read_bytes())
    actual = list(predict(DIRECTORY / "model.onnx", DIRECTORY / "iq.wav"))
    for key in "label", "start", "end":
        assert [getattr(row, key) for row in actual] == [row[key] for row in expected]
    np.testing.assert_allclose(
        [row.logits for row in actual], [row["logits"] for row in expected], atol=0.05
    )


def test_stored_layout_is_rejected_for_sample_input(tmp_path):
    with pytest.raises(TritflowError, match="which cannot stream"):
        compile_model(DIRECTORY / "model.onnx", tmp_path / "build", input="samples")
