"""Built-in boards, and a user's own TOML file."""

import re

import pytest

from tritflow.api.compile import compile_model
from tritflow.api.report import write_report
from tritflow_common.errors import TritflowError
from tritflow_hw.build import Build
from tritflow_hw.target.board import list_board_names, load_board

ICEBREAKER = load_board("icebreaker").description


def test_each_built_in_board_has_its_platform():
    platforms = {name: load_board(name).platform for name in list_board_names()}
    assert platforms == {
        "generic": None,
        **dict.fromkeys(["pynq-z1", "pynq-z2", "zcu104", "kv260"], "pynq"),
        **dict.fromkeys(["icebreaker", "ulx3s-85f", "tang-nano-20k", "arty-a7-35t"], "standalone"),
    }


def test_pynq_boards_have_constraint_files():
    for board in map(load_board, list_board_names()):
        assert board.platform != "pynq" or board.device.part.encode() in board.pynq_constraints


def test_unknown_board_error_lists_known_boards():
    with pytest.raises(TritflowError, match=r"one of .*kv260, .*\.toml file, got '\.\./x'"):
        load_board("../x")


@pytest.mark.parametrize("board", ["icebreaker", "pynq-z2"])
def test_build_keeps_board_after_its_file_is_removed(network, tmp_path, board):
    path = tmp_path / "my [own] $board.toml"
    path.write_text(re.sub('title = ".*"', 'title = "Own <1>"', load_board(board).description))
    compile_model(network, tmp_path / "build", cycles_per_frame=200, board=path)
    path.unlink()
    build = Build.open(tmp_path / "build")
    assert (build.board.name, build.board.title) == ("my__own___board", "Own <1>")
    assert build.board.device == load_board(board).device
    assert "Own &lt;1&gt;" in write_report(build, tmp_path / "report.html").read_text()


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    path = tmp_path / "icebreaker.TOML"
    path.write_bytes(ICEBREAKER.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_board(path) == load_board("icebreaker")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("luts = 5_280", "luts = 0", "luts: expected greater than 0, got 0"),
        ("luts = 5_280", 'luts = "many"', "luts: expected a valid integer, got 'many'"),
        ("luts = 5_280", "", "luts: expected a value, got none"),
        ("luts = 5_280", "lut = 5_280", "lut: expected a key among title, "),
        ("luts = 5_280", "luts = ", "expected TOML: .*line"),
        ("clock_mhz = 12", "clock_mhz = nan", "clock_mhz: expected"),
        ('"ice40"', '"cyclone"', "family: expected one of artix-7, .*, got 'cyclone'"),
        ('"ice40"', '"ecp5"', "part: .* such as LFE5U-85F-6BG381C, got 'iCE40UP5K-SG48'"),
        ("bram4ks", "bram18s", "bram18s: expected none for family ice40, got a value"),
        ('part = "iCE40UP5K-SG48"', "", "part: expected a value for family ice40, got none"),
        ('SG48"', 'SG48; exit"', "part: expected one of family ice40"),
        ('"iCEBreaker"', r'"a\nexit"', "title: expected one line"),
        ('"ice40_generic"', '"--help"', "programmer: "),
        ("clk = 35", 'clk = "[exit]"', r"pins\.clk: expected a package pin"),
        ("clk = 35", "clk = 6", "pins: expected a different pin .* got 6 for clk and uart_rx"),
        ("clk = 35", "clock = 35", r"pins\.clock: expected a key among clk, "),
    ],
)
def test_invalid_description_names_file_and_key(tmp_path, old, new, message):
    path = tmp_path / "own.toml"
    path.write_text(ICEBREAKER.replace(old, new))
    with pytest.raises(TritflowError, match=f"own.toml: {message}"):
        load_board(path)


def test_single_port_ram_falls_back_to_block_ram():
    up5k, ecp5 = load_board("icebreaker").device, load_board("ulx3s-85f").device
    assert up5k.map_single_port_ram(32, 20_000) == ('ram_style = "huge"', 4, 0)
    assert up5k.map_single_port_ram(80, 256) == ('ram_style = "block"', 0, 5)
    assert ecp5.map_single_port_ram(8, 4096) == ('ram_style = "block"', 0, 2)
