"""Constraints, bitstreams and flashing for the boards without a processor."""

import json
import re

import pytest

from random_networks import SAME_3X3, ChainFactory, requantiser
from tritflow import TritflowError, build_bitstream, compile_model, flash
from tritflow.api.emulate import get_driver_variables, serve_board
from tritflow.api.report import write_report
from tritflow.cli import main
from tritflow_hw.deploy.bitstream_files import get_bitstream_files
from tritflow_hw.deploy.open_bitstream import RoutedDesign, pack_bitstream
from tritflow_hw.records import BitstreamRecord
from tritflow_hw.target.board import load_board
from tritflow_hw.toolchain.nextpnr import CriticalPath, TimingReport

BITSTREAMS = {
    "icebreaker": "tritflow.bin",
    "ulx3s-85f": "tritflow.bit",
    "tang-nano-20k": "tritflow.fs",
}
# What the start of each format contains: a synchronisation word, or Gowin's as text.
PREAMBLES = {
    "icebreaker": bytes.fromhex("7eaa997e"),
    "ulx3s-85f": bytes.fromhex("ffffbdb3"),
    "tang-nano-20k": f"{0xA5C3:016b}".encode(),
}
CONSTRAINT_PATTERNS = {
    "icebreaker": ("pcf", r"set_io (?:-pullup yes )?(?P<port>\S+) (?P<pin>\w+)"),
    "ulx3s-85f": ("lpf", r'LOCATE COMP "(?P<port>.+)" SITE "(?P<pin>\w+)";'),
    "tang-nano-20k": ("cst", r'IO_LOC "(?P<port>.+)" (?P<pin>\w+);'),
    "arty-a7-35t": ("xdc", r"PACKAGE_PIN (?P<pin>\w+) .*get_ports \{(?P<port>.+)\}"),
}


def compile_small_network(directory, board="icebreaker", seed=0, **options):
    network = ChainFactory(seed, (2, 3, 1)).dense(3).network()
    return compile_model(network, directory, board=board, cycles_per_frame=500, **options)


def write_stub_bitstream(build):
    (build.folder / "tritflow.bin").write_text("old")
    fingerprints = {key: getattr(build, key) for key in ("fingerprint", "platform_fingerprint")}
    record = BitstreamRecord(**fingerprints, board=build.board.name, clock_mhz=12.0, slack_ns=1.0)
    build.write_record(record)
    return build


@pytest.fixture
def programmer_log(install_program, tmp_path):
    """The arguments and the bitstream that a stub of openFPGALoader received."""
    path = tmp_path / "programmer.log"
    install_program("openFPGALoader", f'echo "$@" "$(cat "$4")" > "{path}"')
    return path


@pytest.mark.parametrize("board", CONSTRAINT_PATTERNS)
def test_constraints_assign_every_port_bit(tmp_path, board):
    build, (suffix, pattern) = compile_small_network(tmp_path, board), CONSTRAINT_PATTERNS[board]
    text = (tmp_path / f"constraints.{suffix}").read_text()
    pins = {match["port"]: match["pin"] for match in re.finditer(pattern, text)}
    ports = re.findall(r"put +wire (?:\[(\d+):0\] )?(\w+)", build.board_sources[-1].read_text())
    expected_bits = {
        f"{name}[{index}]" if msb else name
        for msb, name in ports
        for index in range(int(msb or 0) + 1)
    }
    assert pins.keys() == expected_bits
    assert pins == load_board(board).pins.by_port


@pytest.mark.parametrize("board", ["icebreaker", "ulx3s-85f"])
def test_pll_gives_next_lower_clock_and_is_stable(board):
    for requested_mhz in 16.5, 25.01, 30, 33.3, 48, 99.9:
        clocked = load_board(board).with_clock(requested_mhz)
        pll, limits = clocked.pll, clocked.device.family.pll
        output_mhz = (
            clocked.oscillator_mhz / pll.input_divider * pll.multiplier / pll.output_divider
        )
        assert clocked.clock_mhz == pytest.approx(output_mhz)
        assert 0.97 * requested_mhz <= clocked.clock_mhz <= requested_mhz
        assert limits.vco_mhz[0] <= pll.vco_mhz <= limits.vco_mhz[1]
        assert load_board(board).with_clock(clocked.clock_mhz).clock_mhz == clocked.clock_mhz


@pytest.mark.parametrize(
    ("board", "clock_mhz", "message"),
    [
        ("icebreaker", 5, "expected 12, the oscillator .* PLL, such as 16.125, got 5"),
        ("icebreaker", 900, "such as 270, got 900"),
        ("tang-nano-20k", 50, "expected 27, the oscillator of the tang-nano-20k, got 50"),
    ],
)
def test_unreachable_clock_is_rejected(tmp_path, board, clock_mhz, message):
    with pytest.raises(TritflowError, match=message):
        compile_small_network(tmp_path, board, clock_mhz=clock_mhz)


def test_default_design_is_smallest_that_keeps_up_with_uart(tmp_path):
    network = ChainFactory(0, (8, 8, 1)).conv(4, SAME_3X3, requantiser()).dense(3).network()
    default = compile_model(network, tmp_path / "default", board="ulx3s-85f")
    frames_per_second = default.manifest["link"]["baud_rate"] / (10 * 64)
    expected = compile_model(network, tmp_path / "rate", board="ulx3s-85f", fps=frames_per_second)
    assert default.manifest["cycles_per_frame"] > 64
    assert default.fingerprint == expected.fingerprint


def test_link_buffer_takes_only_memory_that_engine_leaves(tmp_path):
    network = ChainFactory(0, (8, 8, 1)).conv(8, SAME_3X3, requantiser()).dense(3).network()
    board, description = tmp_path / "own.toml", load_board("icebreaker").description
    for block_count in 1, 2:
        board.write_text(description.replace("port_rams = 4", f"port_rams = {block_count}"))
        build = compile_model(
            network, tmp_path / "build", board=board, architecture="sequential", fps=10
        )
        assert build.manifest["estimate"]["single_port_rams"] == 1
        users = [path for path in build.board_sources if '"huge"' in path.read_text()]
        assert len(users) == block_count


def test_negative_slack_keeps_previous_bitstream(tmp_path):
    build = write_stub_bitstream(compile_small_network(tmp_path))
    record = (tmp_path / "bitstream.json").read_bytes()
    path = CriticalPath(start="a", end="b", logic_ns=80, routing_ns=3.34, levels=9, nets=())
    timing = TimingReport(  # The rounded clock would pass.
        device="", clock_mhz=12.0, period_ns=83.34, critical_path=path, cells={}, available_cells={}
    )
    with pytest.raises(TritflowError, match=r"slack is -0\.007 ns at 12 MHz, from a to b"):
        pack_bitstream(build, RoutedDesign(netlist=tmp_path / "routed.json", timing=timing))
    assert (tmp_path / "tritflow.bin").read_text() == "old"
    assert (tmp_path / "bitstream.json").read_bytes() == record


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("uart_tx = 9", "uart_tx = 4", {}),
        ("reset_active_low = true", "", {}),
        ("clock_mhz = 12", "clock_mhz = 16", {}),
        ("", "", {"clock_mhz": 24}),
        ("", "", {"seed": 1}),
    ],
)
def test_bitstream_is_stale_after_any_change_to_design(tmp_path, old, new, options):
    board, directory = tmp_path / "own.toml", tmp_path / "build"
    board.write_text(load_board("icebreaker").description)
    write_stub_bitstream(compile_small_network(directory, board))
    assert get_bitstream_files(compile_small_network(directory, board))
    board.write_text(board.read_text().replace(old, new))
    build = compile_small_network(directory, board, **options)
    assert build.read_current_record(BitstreamRecord) is None
    with pytest.raises(TritflowError, match="from an earlier compile"):
        flash(build, port=tmp_path / "port")


def test_flash_programs_board_and_runs_self_test(tmp_path, programmer_log, monkeypatch, capfd):
    build = write_stub_bitstream(compile_small_network(tmp_path / "my [own] build"))
    other_build = write_stub_bitstream(compile_small_network(tmp_path / "other", seed=1))
    with serve_board(build) as port:
        monkeypatch.setenv("TRITFLOW_SLOWDOWN", get_driver_variables(port)["TRITFLOW_SLOWDOWN"])
        assert main(["flash", str(build.folder), "--port", port.path]) == 0
        assert "Self-test passed at 12 MHz" in capfd.readouterr().out
        with pytest.raises(TritflowError, match="programmed, but did not pass its test"):
            flash(other_build, port=port.path)
    assert programmer_log.read_text() == "--board ice40_generic --write-flash tritflow.bin old\n"


def test_flash_errors_name_their_cause(tmp_path, install_program, monkeypatch, build_copy):
    build, port = compile_small_network(tmp_path / "build"), tmp_path / "port"
    install_program("openFPGALoader", "echo 'Error: unable to open ftdi device'; exit 1")
    with pytest.raises(TritflowError, match=r"tritflow\.bin is missing; run `tritflow bitstream"):
        flash(build, port=port)
    write_stub_bitstream(build)
    with pytest.raises(TritflowError, match="host: expected none for the icebreaker"):
        flash(build, "xilinx@board", port=port)
    with pytest.raises(TritflowError, match="port: expected none for the pynq-z2"):
        flash(build_copy, port=port)
    with pytest.raises(TritflowError, match="host: expected an ssh destination"):
        flash(build_copy)
    with pytest.raises(TritflowError, match=r"(?s)openFPGALoader failed.*unable to open ftdi"):
        flash(build, port=port)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TritflowError, match="openFPGALoader is not on PATH"):
        flash(build, port=port)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "clock_mhz"),
    [("icebreaker", 24), ("ulx3s-85f", 25), ("ulx3s-85f", 60), ("tang-nano-20k", 27)],
)
def test_open_tools_write_bitstream(tmp_path, board, clock_mhz):
    build = compile_small_network(tmp_path / "my [own] build", board, clock_mhz=clock_mhz)
    bitstream = build_bitstream(build)
    assert bitstream == build.folder / BITSTREAMS[board] == get_bitstream_files(build)[0]
    assert PREAMBLES[board] in bitstream.read_bytes()[:4096]
    record = json.loads((build.folder / "bitstream.json").read_text())
    assert record["achieved_clock_mhz"] > record["clock_mhz"] == clock_mhz
    has_pll = any("PLL" in cell for cell in record["utilisation"])
    assert has_pll == (clock_mhz != build.board.oscillator_mhz)
    assert f"Met at {clock_mhz} MHz" in write_report(build, tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_routed_design_that_misses_timing_is_rejected(tmp_path):
    build = compile_small_network(tmp_path, clock_mhz=240)
    with pytest.raises(TritflowError, match="timing is not met"):
        build_bitstream(build)
    assert not (tmp_path / "tritflow.bin").exists()
