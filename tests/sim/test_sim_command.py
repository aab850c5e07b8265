import json
from dataclasses import replace

import numpy as np
import pytest

from training_records import create_training_record
from tritflow.cli import main
from tritflow.modelfile import save_model
from tritflow_hw.frames import trial_frames


def run_sim(build, *arguments):
    status = main(["sim", str(build.folder), *map(str, arguments)])
    result = build.folder / "sim.json"
    return status, json.loads(result.read_text()) if result.exists() else None


def edit_manifest(build, **changes):
    (build.folder / "manifest.json").write_text(json.dumps(build.manifest | changes))


def test_sim_without_data_uses_generated_frames(build, capsys):
    status, result = run_sim(build)
    assert (status, result["passed"], result["accuracy"]) == (0, True, None)
    assert result["fingerprint"] == build.manifest["fingerprint"]
    assert result["layers_compared"] == 4
    assert result["latency_cycles"] == build.manifest["latency_cycles"]
    assert capsys.readouterr().out.startswith("PASS")


def test_sim_scores_only_held_out_groups(build, network, tmp_path, capsys):
    frames, groups = trial_frames(network, 40), np.arange(40) // 10
    labels = network.run(frames).argmax(axis=1)
    labels[:2] = (labels[:2] + 1) % 3
    np.savez(tmp_path / "data.npz", x=frames, y=labels, groups=groups)
    assert run_sim(build, tmp_path / "data.npz")[1]["accuracy"]["percent"] == 95

    training = json.dumps(create_training_record(groups=[0, 3], frames=20))
    save_model(replace(network, metadata={"tritflow.training": training}), build.model)
    _, result = run_sim(build, tmp_path / "data.npz")
    assert result["frames"] == 40
    assert "90.00% on 20 frames: the 2 groups held out" in capsys.readouterr().out


def test_sim_accepts_one_unlabelled_frame_without_layer_streams(build, network, tmp_path):
    edit_manifest(build, layers=[])
    np.save(tmp_path / "frame.npy", trial_frames(network, 1)[0, :, :, 0])
    status, result = run_sim(build, tmp_path / "frame.npy")
    assert (status, result["frames"], result["layers_compared"]) == (0, 1, 0)
    assert result["accuracy"] is None


@pytest.mark.parametrize("key", ["cycles_per_frame", "latency_cycles"])
@pytest.mark.parametrize("error", [-1, 1])
def test_sim_fails_on_wrong_manifest_timing(build, capsys, key, error):
    edit_manifest(build, **{key: build.manifest[key] + error})
    status, result = run_sim(build)
    assert (status, result["passed"]) == (1, False)
    assert f"the manifest's {key}" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["missing.npz", "empty.npz", "other_size.npy"])
def test_sim_rejects_bad_data_and_keeps_previous_result(build, tmp_path, capsys, name):
    (tmp_path / "empty.npz").touch()
    np.save(tmp_path / "other_size.npy", np.zeros((3, 9, 9)))
    (build.folder / "sim.json").write_text('"earlier"')
    assert run_sim(build, tmp_path / name) == (1, "earlier")
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line


def test_compile_error_invalidates_previous_pass(build):
    (build.folder / "sim.json").write_text('{"passed": true}')
    build.sources[0].write_text("not Verilog")
    status, result = run_sim(build)
    assert (status, result["passed"]) == (1, False)
