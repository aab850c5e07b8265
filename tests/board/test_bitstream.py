"""The Vivado script under tclsh. This checks its logic and wiring; Vivado itself never runs."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tritflow.api.bitstream import build_bitstream
from tritflow.api.compile import compile_model
from tritflow.cli import main
from tritflow_common.errors import TritflowError
from tritflow_hw.deploy.rendering import render_template
from tritflow_hw.records import BitstreamRecord
from tritflow_hw.target.board import list_board_names, load_board

# The pins of AMD's blocks, as the script configures them, that must be connected.
CLOCK_PINS = {
    "processing_system7": "FCLK_CLK0 M_AXI_GP0_ACLK S_AXI_HP0_ACLK",
    "zynq_ultra_ps_e": "pl_clk0 maxihpm0_fpd_aclk saxihp0_fpd_aclk",
    "axi_dma": "s_axi_lite_aclk m_axi_mm2s_aclk m_axi_s2mm_aclk",
    "smartconnect": "aclk",
    "proc_sys_reset": "slowest_sync_clk",
}
RESET_PINS = {
    "processing_system7": "FCLK_RESET0_N",
    "zynq_ultra_ps_e": "pl_resetn0",
    "axi_dma": "axi_resetn mm2s_prmry_reset_out_n",
    "smartconnect": "aresetn",
    "proc_sys_reset": "ext_reset_in peripheral_aresetn",
}


@pytest.fixture
def vivado(install_program):
    if not shutil.which("tclsh"):
        pytest.skip("tclsh is not installed")
    stub = Path(__file__).with_name("vivado_stub.tcl")
    install_program("vivado", f'exec tclsh {shlex.quote(str(stub))} "$@"')


def get_calls(build, command):
    lines = [line.split("\t") for line in (build.folder / "calls.tsv").read_text().splitlines()]
    return [line[1:] for line in lines if line[0] == command]


def get_settings(build, cell):
    properties = [
        call[1] for call in get_calls(build, "set_property") if call[::2] == ["-dict", cell]
    ]
    words = " ".join(properties).replace("CONFIG.", "").split()
    return dict(zip(words[::2], words[1::2], strict=True))


@pytest.mark.parametrize("board", ["pynq-z2", "arty-a7-35t"])
def test_power_report_reads_only_this_builds_activity(vivado, network, tmp_path, board):
    build = compile_model(network, tmp_path / "build", cycles_per_frame=20, board=board)
    for design, read_count in (None, 0), (build.fingerprint, 1), ("0" * 64, 0):
        if design:
            (build.folder / "activity.saif").write_text(f'(SAIFILE\n(DESIGN "{design}")\n)')
        build_bitstream(build)
        commands = re.findall(
            r"(?m)^(read_saif|report_power)\t", (build.folder / "calls.tsv").read_text()
        )
        assert commands == ["read_saif"] * read_count + ["report_power"]


@pytest.mark.parametrize(
    "board", [name for name in list_board_names() if load_board(name).platform == "pynq"]
)
def test_block_design_matches_rtl_ports(vivado, network, tmp_path, board):
    build = compile_model(network, tmp_path / "build", cycles_per_frame=20, board=board)
    build_bitstream(build)
    assert get_calls(build, "create_project")[0][-2:] == ["-part", load_board(board).device.part]
    added_files = [call[-1] for call in get_calls(build, "add_files")]
    assert added_files == [*build.manifest["sources"], "constraints.xdc"]

    cells = {call[-1]: call[-2] for call in get_calls(build, "create_bd_cell")}
    assert cells.pop("accelerator") == build.top
    assert all(vlnv.endswith(":10.0") for vlnv in cells.values()), "the newest version"

    def get_pins(table):
        return {
            f"{c}/{pin}" for c, vlnv in cells.items() for pin in table[vlnv.split(":")[2]].split()
        }

    nets = get_calls(build, "connect_bd_net")
    driver_by_sink = {sink: source for source, sink in nets}
    assert len(driver_by_sink) == len(nets), "a pin has two drivers"
    accelerator_pins = {"accelerator/aclk", "accelerator/aresetn"}
    assert {pin for net in nets for pin in net} == get_pins(CLOCK_PINS) | get_pins(
        RESET_PINS
    ) | accelerator_pins
    clock = driver_by_sink["accelerator/aclk"]
    assert {driver_by_sink[pin] for pin in get_pins(CLOCK_PINS) - {clock}} == {clock}
    assert driver_by_sink["accelerator/aresetn"] == "dma/mm2s_prmry_reset_out_n"

    buses = dict(get_calls(build, "connect_bd_intf_net"))
    assert buses["dma/M_AXIS_MM2S"] == "accelerator/s_axis"
    assert buses["accelerator/m_axis"] == "dma/S_AXIS_S2MM"
    assert buses["control_bus/M00_AXI"] == "dma/S_AXI_LITE"
    assert {buses["dma/M_AXI_MM2S"], buses["dma/M_AXI_S2MM"]} == {
        "memory_bus/S00_AXI",
        "memory_bus/S01_AXI",
    }
    assert re.fullmatch("processor/S_AXI_HP0(_FPD)?", buses["memory_bus/M00_AXI"])

    top = (build.folder / "rtl" / f"{build.top}.v").read_text()
    ports = re.findall(r"(input|output)\s+(?:wire\s*)?(?:\[\s*(\d+):0\]\s*)?(\w+)", top)
    widths = {name: int(high or 0) + 1 for _, high, name in ports}
    assert {"aclk", "aresetn"} <= widths.keys()
    for bus in "s_axis", "m_axis":
        for signal in "TDATA", "TVALID", "TREADY", "TLAST":
            assert f"{bus}_{signal.lower()}" in widths
            assert f"xilinx.com:interface:axis:1.0 {bus} {signal}" in top
    assert "ASSOCIATED_BUSIF s_axis:m_axis" in top and "ACTIVE_LOW" in top
    dma = get_settings(build, "dma")
    assert int(dma["c_m_axis_mm2s_tdata_width"]) == widths["s_axis_tdata"]
    assert int(dma["c_m_axi_mm2s_data_width"]) >= max(64, widths["s_axis_tdata"])
    assert int(dma["c_s_axis_s2mm_tdata_width"]) == widths["m_axis_tdata"]
    assert (dma["c_include_sg"], dma["c_sg_length_width"]) == ("0", "26")
    assert dma["c_include_mm2s_dre"] == dma["c_include_s2mm_dre"] == "0"


def test_script_procedures_cannot_shadow_vivado_commands(vivado, build_copy):
    build_bitstream(build_copy)
    procedures = [name for (name,) in get_calls(build_copy, "proc")]
    assert procedures
    assert [name for name in procedures if not name.startswith("tritflow_")] == []


def test_successful_run_writes_bitstream_and_timed_clock(vivado, build_copy, capfd):
    assert main(["bitstream", str(build_copy.folder)]) == 0
    assert capfd.readouterr().out == f"{build_copy.folder / 'tritflow.bit'}\n"
    assert (build_copy.folder / "tritflow.bit").read_text() == "new .bit"
    assert (build_copy.folder / "tritflow.hwh").read_text() == "new .hwh"
    assert json.loads((build_copy.folder / "bitstream.json").read_text()) == {
        "fingerprint": build_copy.manifest["fingerprint"],
        "board": "pynq-z2",
        "clock_mhz": 96.974,
        "slack_ns": 1.25,
    }


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("WNS", "-0.001", "setup slack is '-0.001' ns.*slower --clock"),
        ("WHS", "-0.2", "hold slack"),
        ("TPWS", "-1", "pulse-width slack"),
        ("WNS", "", "timing is not met"),
        ("PROGRESS", "40%", "synthesis or implementation failed"),
    ],
)
def test_failed_run_keeps_previous_bitstream(vivado, build_copy, monkeypatch, name, value, message):
    (build_copy.folder / "tritflow.bit").write_text("old")
    monkeypatch.setenv(f"VIVADO_{name}", value)
    with pytest.raises(TritflowError, match=message):
        build_bitstream(build_copy)
    assert (build_copy.folder / "tritflow.bit").read_text() == "old"
    assert not (build_copy.folder / "bitstream.json").exists()


def test_file_names_are_escaped_in_tcl(vivado, build_copy):
    name = 'rtl/a [exit 3] $x "{é.sv'
    (build_copy.folder / name).touch()
    manifest = build_copy.manifest | {"sources": [name]}
    script = render_template("build_bitstream.tcl", manifest=manifest, board=load_board("pynq-z2"))
    (build_copy.folder / "build_bitstream.tcl").write_text(script)
    subprocess.run(["vivado", "-source", "build_bitstream.tcl"], cwd=build_copy.folder, check=True)
    assert "exit" in get_calls(build_copy, "add_files")[0][-1]


def test_missing_vivado_error_names_installation_and_script(build, monkeypatch, capfd):
    monkeypatch.setenv("PATH", "")
    assert main(["bitstream", str(build.folder)]) == 1
    message = capfd.readouterr().err
    assert "Install AMD Vivado" in message
    assert str(build.folder / "build_bitstream.tcl") in message


def test_standalone_script_builds_board_top_without_project(vivado, network, tmp_path, monkeypatch):
    build = compile_model(network, tmp_path / "build", cycles_per_frame=20, board="arty-a7-35t")
    assert build_bitstream(build).read_text() == "new .bit"
    sources = [build.folder / call[-1] for call in get_calls(build, "read_verilog")]
    assert sources == build.board_sources
    assert get_calls(build, "read_xdc") == [["constraints.xdc"]]
    assert get_calls(build, "synth_design") == [
        ["-top", "tritflow_board", "-part", "xc7a35ticsg324-1L"]
    ]
    record = build.read_current_record(BitstreamRecord)
    assert (record.platform_fingerprint, record.slack_ns) == (build.platform_fingerprint, 0.5)

    (build.folder / "tritflow.bit").write_text("old")
    monkeypatch.setenv("VIVADO_SLACK", "-0.001")
    with pytest.raises(TritflowError, match="timing is not met: setup slack"):
        build_bitstream(build)
    assert (build.folder / "tritflow.bit").read_text() == "old"
