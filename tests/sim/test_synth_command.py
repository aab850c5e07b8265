import json
import re

import pytest

from tritflow.cli import main
from tritflow_hw.target.families.xilinx import ZYNQ_7000
from tritflow_hw.toolchain.packing import compute_packing
from tritflow_hw.toolchain.yosys import count_resources


def test_lut_sites_of_shift_registers_and_memories_are_counted():
    cells = {"LUT2": 3, "INV": 1, "SRLC32E": 2, "RAM32M": 1, "RAM64M": 2, "RAM128X1D": 1}
    cells |= {"MUXF7": 9, "CARRY4": 9, "FDRE": 5, "FDSE": 1, "RAMB36E1": 2, "RAMB18E1": 1}
    counted = count_resources(cells | {"DSP48E1": 7}, ZYNQ_7000.synthesis_flow, tool="")
    assert (counted.luts, counted.flip_flops, counted.dsps, counted.bram18s) == (22, 6, 7, 5)


@pytest.mark.parametrize(("flip_flops_per_set", "expected_slices"), [(1, 3), (9, 6)])
def test_packing_is_bounded_by_carry_cells_and_control_sets(flip_flops_per_set, expected_slices):
    def create_cell(cell_type, **nets):
        return {"type": cell_type, "connections": nets}

    cells = [create_cell("CARRY4", S=[10, 11, "0", "0"])]
    cells += [create_cell("LUT2", O=[net]) for net in range(10, 17)]
    for net in range(flip_flops_per_set):
        cells += [
            create_cell("FDRE", C=[2], CE=["1"], R=["0"], D=[net]),
            create_cell("FDRE", C=[2], CE=[3], R=["0"], D=[net]),
            create_cell("FDSE", C=[2], CE=[3], S=[4], D=[net]),
        ]
    assert compute_packing(cells, ZYNQ_7000.synthesis_flow) == (3, expected_slices)


def test_synth_counts_tiny_network(build, tmp_path, capsys):
    assert main(["synth", str(build.folder), "--json", str(tmp_path / "out.json")]) == 0
    result = json.loads((tmp_path / "out.json").read_text())
    assert result["luts"] == pytest.approx(build.manifest["estimate"]["luts"], rel=0.5)
    assert result["dsps"] == result["cells"]["DSP48E1"]
    assert result["slices"] >= result["cells"]["CARRY4"]
    assert re.search(rf"control sets +{result['control_sets']}\b", capsys.readouterr().out)


@pytest.mark.slow
def test_synth_routes_tiny_network(build, tmp_path, capsys):
    assert main(["synth", str(build.folder), "--route", "--json", str(tmp_path / "out.json")]) == 0
    result, printed = json.loads((tmp_path / "out.json").read_text()), capsys.readouterr().out
    clock, path = result["route"]["clock_mhz"], result["route"]["critical_path"]
    assert f"{clock} MHz" in printed and path["start"] in printed
    assert path["logic_ns"] + path["routing_ns"] == pytest.approx(1000 / clock, rel=0.02)
    for name in "synth.json", "route.json":
        stored = json.loads((build.folder / name).read_text())
        assert stored["fingerprint"] == build.manifest["fingerprint"]


def test_synth_reports_yosys_syntax_error(build, capsys):
    build.sources[0].write_text("module oops(")
    assert main(["synth", str(build.folder)]) == 1
    assert build.sources[0].name in capsys.readouterr().err
    assert not (build.folder / "synth.json").exists()
