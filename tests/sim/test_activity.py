"""The SAIF file of `tritflow sim --saif`."""

import re

import numpy as np
import pytest

from tritflow.cli import main
from tritflow_hw.frames import trial_frames
from tritflow_sim.activity import write_activity


def read_nets(text):
    """Return the low time, high time and toggle count of each net, by its path."""
    nets, path = {}, []
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("(SAIFILE", "(INSTANCE", "(NET")):
            path.append(line.partition(" ")[2])
        elif line == ")":
            path.pop()
        elif match := re.fullmatch(r"\((\S+) \(T0 (\d+)\) \(T1 (\d+)\).*\(TC (\d+)\)\)", line):
            name = "/".join([*filter(None, path), match[1].replace("\\", "")])
            nets[name] = tuple(map(int, match.groups()[1:]))
    assert not path
    return nets


def test_activity_follows_the_clock_and_the_frames(build, network):
    top, toggle_counts = "testbench/system_wrapper/system_i/accelerator/inst", []
    random_frames = trial_frames(network, 200)
    for frames in random_frames, np.zeros_like(random_frames):
        assert write_activity(build, frames) == 64
        text = (build.folder / "activity.saif").read_text()
        assert f'(DESIGN "{build.fingerprint}")' in text[:1024] and "(TIMESCALE 1ps)" in text
        nets, duration = read_nets(text), int(re.search(r"\(DURATION (\d+)\)", text)[1])
        cycles = 63 * build.manifest["cycles_per_frame"] + build.manifest["latency_cycles"] + 1
        assert duration == pytest.approx(cycles * 1e6 / build.manifest["clock_mhz"], rel=0.005)
        assert nets[f"{top}/aclk"] == (duration // 2, duration // 2, duration // 5000 - 1)
        assert all(low + high == duration for low, high, _ in nets.values())
        assert any(name.startswith(f"{top}/core/") for name in nets)
        toggle_counts.append(sum(count for _, _, count in nets.values()))
    assert toggle_counts[0] > 1.5 * toggle_counts[1]


def test_saif_needs_a_data_set(build, capfd):
    assert main(["sim", str(build.folder), "--saif"]) == 1
    assert "data: expected a data set with saif" in capfd.readouterr().err


@pytest.mark.slow
def test_sim_writes_activity(build, network, tmp_path):
    np.savez(tmp_path / "data.npz", x=trial_frames(network, 4), y=np.arange(4) % 2)
    assert main(["sim", str(build.folder), str(tmp_path / "data.npz"), "--saif"]) == 0
    assert read_nets((build.folder / "activity.saif").read_text())
