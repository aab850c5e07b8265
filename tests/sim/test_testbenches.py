import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from exactness import check_frames_on_verilator
from random_networks import POINT, ChainFactory, create_edge_case_networks
from tritflow.api.compile import compile_model
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_sim import icarus, verilator
from tritflow_sim.harness import compile_harness, run_frames
from tritflow_sim.stimulus import generate_stimulus, pack_frames
from tritflow_sim.traffic import SimulationError, Traffic


def test_harness_matches_logits_and_manifest_timing(build, network):
    frames = trial_frames(network, 10)
    result = run_frames(build, frames, quick=True)
    assert np.array_equal(result.logits, network.run(frames))
    assert result.cycles_per_frame == build.manifest["cycles_per_frame"]
    assert result.latency_cycles == build.manifest["latency_cycles"]


@pytest.mark.parametrize("seed", range(4))
def test_simulators_agree_on_stress_traffic_without_x(build, network, seed):
    frames, traffic = trial_frames(network, 12, seed), Traffic.rough(seed)
    two_state = run_frames(build, frames, traffic, quick=True)
    four_state = icarus.check_frames(build, network, frames, traffic)
    assert np.array_equal(two_state.logits, network.run(frames))
    assert two_state[1:] == four_state[1:]
    assert two_state.cycles_per_frame > build.manifest["cycles_per_frame"]


def test_icarus_testbench_has_the_same_timing_on_verilator(build, network):
    arguments = build, network, trial_frames(network, 6), Traffic.rough()
    assert check_frames_on_verilator(*arguments)[1:] == icarus.check_frames(*arguments)[1:]


@pytest.mark.parametrize("frame_count", [0, 1, 2, 63, 200])
def test_run_frames_preserves_order_for_any_frame_count(build, network, monkeypatch, frame_count):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    frames, shard_sizes = trial_frames(network, frame_count), []
    result = run_frames(build, frames, quick=True, progress=shard_sizes.append)
    assert np.array_equal(result.logits, network.run(frames))
    assert sum(shard_sizes) == frame_count


def test_icarus_detects_x_on_output(build, network):
    top = build.sources[-1]
    top.write_text(top.read_text().replace("(m_axis_tlast)", "()"))
    with pytest.raises(SimulationError, match="an output is X"):
        icarus.check_frames(build, network, trial_frames(network, 2))


def test_pack_frames_pads_to_whole_beats_little_endian():
    frames = np.array([[[[1], [-2], [3]]]], np.int8)
    beats = pack_frames(frames, (1, 3, 1), 2)
    assert beats.tolist() == [[[1, 254], [3, 0]]]


@pytest.mark.parametrize("frames", [np.zeros((2, 6, 5, 1), np.uint8), np.zeros((2, 6, 6, 1))])
def test_generate_stimulus_rejects_wrong_shape_or_dtype(build, frames):
    with pytest.raises(TritflowError, match="quantised: expected integer frames"):
        generate_stimulus(build.typed_manifest, frames, Traffic())


def test_unchanged_design_hits_simulator_cache(build, shared_build, monkeypatch):
    library = compile_harness(shared_build, quick=True)
    monkeypatch.setattr(verilator, "run_tool", None)
    assert compile_harness(build, quick=True) == library


def test_edit_with_same_size_and_mtime_misses_simulator_cache(build, shared_build):
    source = build.sources[0]
    original_stat = source.stat()
    source.write_text(source.read_text().replace("endmodule", "endmodulo"))
    os.utime(source, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    compile_harness(shared_build, quick=True)
    with pytest.raises(TritflowError, match=f"verilator_bin failed(.|\n)*{source.name}"):
        compile_harness(build, quick=True)


def test_concurrent_compilations_are_isolated(tmp_path):
    networks = [create_edge_case_networks()[name] for name in ("one_pixel", "one_byte")]
    builds = [compile_model(network, tmp_path / str(i)) for i, network in enumerate(networks)]
    for build in builds:  # So that neither is in the cache.
        build.sources[-1].write_text(f"// {tmp_path}\n{build.sources[-1].read_text()}")

    def matches_integer_model(index):
        network, frames = networks[index], trial_frames(networks[index], 8)
        result = run_frames(builds[index], frames, quick=True)
        return np.array_equal(result.logits, network.run(frames))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(matches_integer_model, [0, 1, 0]))


def test_probe_compares_beats_wider_than_one_fwrite(tmp_path):
    network = (
        ChainFactory(0, (1, 2, 1)).conv(130, POINT, weights=1).global_pool().dense(1).network()
    )
    build = compile_model(network, tmp_path, cycles_per_frame=2)
    assert max(layer["lanes"] * layer["bits"] for layer in build.manifest["layers"]) > 1024
    icarus.check_frames(build, network, trial_frames(network, 3))
