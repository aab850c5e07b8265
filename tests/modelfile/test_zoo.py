"""Third-party models, compiled unchanged, against qonnx's executor."""

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

from tritflow.api.compile import compile_model
from tritflow.modelfile import load_model
from tritflow_sim.harness import run_frames

FRAMES = 1000


def run_model(path, frames, folder):
    network = load_model(path)
    return network.run(network.quantise(frames))


def run_rtl(path, frames, folder):
    build = compile_model(path, folder)
    return run_frames(build, load_model(build.model).quantise(frames)).logits


@pytest.mark.parametrize("name", ["TFC_2W2A", "TFC_1W1A"])
@pytest.mark.parametrize("run", [run_model, pytest.param(run_rtl, marks=pytest.mark.slow)])
def test_the_zoo_matches_qonnx(name, run, shared, tmp_path):
    path, rng = shared / f"models/zoo/{name}.onnx", np.random.default_rng(0)
    frames = (rng.random((FRAMES, 28, 28)) ** rng.uniform(0.3, 6, (FRAMES, 1, 1))).astype("f4")
    model = cleanup_model(ModelWrapper(str(path)), override_inpsize=FRAMES)
    expected = execute_onnx(model, {"global_in": frames[:, None]})["global_out"]
    found = load_model(path).real_logits(run(path, frames, tmp_path))
    np.testing.assert_allclose(found, expected, atol=1e-5)
