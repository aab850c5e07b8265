"""Resource estimates, compared with Yosys's counts."""

import pytest

from random_networks import create_perceptron, create_reference_like_network
from tritflow import compile_model, synthesise


def assert_lut_estimate_is_close(build, report):
    assert build.manifest["estimate"]["luts"] == pytest.approx(report.luts, rel=0.15)


@pytest.mark.parametrize(
    ("max_dsp", "cycles"), [(0, 16), pytest.param(1, 200, marks=pytest.mark.slow), (7, 16)]
)
def test_max_dsp_holds_in_synthesis_and_estimates_are_close(tmp_path, max_dsp, cycles):
    network = create_reference_like_network(side=8, widths=(4, 6))
    build = compile_model(
        network, tmp_path, cycles_per_frame=cycles, max_dsp=max_dsp, architecture="dataflow"
    )
    report, estimate = synthesise(build), build.manifest["estimate"]
    assert report.dsps == estimate["dsps"] == max_dsp
    assert estimate["flip_flops"] == pytest.approx(report.flip_flops, rel=0.15)
    assert estimate["slices"] == pytest.approx(report.slices, rel=0.25)
    assert estimate["carry_cells"] == pytest.approx(report.cells["CARRY4"], rel=0.2)
    assert_lut_estimate_is_close(build, report)


def test_lut_estimate_is_close_with_deep_roms(tmp_path):
    build = compile_model(
        create_perceptron(), tmp_path, cycles_per_frame=512, architecture="dataflow"
    )
    assert_lut_estimate_is_close(build, synthesise(build))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TFC_1W1A", "TFC_2W2A"])
def test_lut_estimate_is_close_for_third_party_models(shared, tmp_path, name):
    build = compile_model(shared / "models" / "zoo" / f"{name}.onnx", tmp_path)
    assert_lut_estimate_is_close(build, synthesise(build))


@pytest.mark.parametrize(
    ("board", "network", "cycles"),
    [
        ("icebreaker", create_reference_like_network(side=8, widths=(4, 6)), 64),
        *(
            pytest.param(board, network, cycles, marks=pytest.mark.slow)
            for board in ("icebreaker", "ulx3s-85f", "tang-nano-20k")
            for network, cycles in [
                (create_reference_like_network(1, side=8, widths=(4, 6)), 32),
                (create_perceptron(), 512),
            ]
        ),
    ],
)
def test_dataflow_estimates_hold_for_four_input_luts(tmp_path, board, network, cycles):
    options = {"board": board, "architecture": "dataflow", "cycles_per_frame": cycles}
    build = compile_model(network, tmp_path, **options)
    report, estimate = synthesise(build), build.manifest["estimate"]
    assert estimate["luts"] == pytest.approx(report.luts, rel=0.2)
    assert report.dsps <= estimate["dsps"] and report.bram18s <= estimate["bram18s"]
