"""The benchmark modules, and the page that they write."""

import importlib
import re

import pytest

from benchmarks import page
from benchmarks.__main__ import SECTIONS, main
from benchmarks.logic_depth import count_logic_levels
from benchmarks.measurement import ROOT, Measurement
from tritflow.cli import COMMANDS


def test_update_preserves_other_sections_in_order():
    text = ""
    for name, body in ("b", "## B\nold"), ("c", "## C\nkept"), ("a", "## A\n"), ("b", "## B\nnew"):
        text = page.replace_section(text, name, body, order="abc")
    assert [word for word in text.split() if word in ("A", "B", "C", "old", "new", "kept")] == [
        *("A", "B", "new", "C", "kept")
    ]


def test_missed_target_is_bold():
    measurements = [
        Measurement("LUT", 8_801, at_most=8_800),
        Measurement("DSP", 0, at_most=0),
        Measurement("Speed", 9.96, "x", at_least=10),
    ]
    text = page.format_section("name", "Title", "Method.", measurements)
    assert "| LUT | **8,801** | ≤ 8,800 |\n| DSP | 0 | ≤ 0 |\n| Speed | **9.96x** | ≥ 10x |" in text


def test_logic_levels_exclude_unused_lut_inputs_and_carry_chains():
    def create_lut(source, saved, o5, o6):  # O5 is I0, and O6 is I0 ^ I3.
        nets = {"I0": [source], "I3": [saved], "O5": [o5], "O6": [o6]}
        table = f"{0xAAAAAAAA ^ 0xFF00FF00:032b}{0xAAAAAAAA:032b}"
        return {"type": "LUT6_2", "parameters": {"INIT": table}, "connections": nets}

    carry = {"S": [11, 13, 15], "DI": ["0"] * 3, "CI": ["0"], "CYINIT": ["0"], "O": [20, 21, 22]}
    cells = [create_lut(1, "0", 10, 11), create_lut(2, 10, 12, 13), create_lut(3, 12, 14, 15)]
    cells += [{"type": "CARRY4", "connections": carry}]
    assert count_logic_levels(cells) == 2
    assert count_logic_levels([*cells, {"type": "INV", "connections": {"I": [22], "O": [30]}}]) == 3


@pytest.mark.parametrize("name", SECTIONS)
def test_page_states_current_method_of_section(name):
    section = importlib.import_module(f"benchmarks.{name}")
    expected = f"<!-- section: {name} -->\n## {section.TITLE}\n\n{section.__doc__.strip()}\n\n|"
    assert expected in (ROOT / "docs/figures.md").read_text(encoding="utf-8")


def test_every_command_but_flash_is_timed():
    section = importlib.import_module("benchmarks.commands")
    command_lines = (section.UNSCALED_COMMANDS | section.COMMANDS).values()
    assert COMMANDS.keys() - {line.split()[0] for line in command_lines} == {"flash"}


@pytest.mark.slow
@pytest.mark.parametrize("name", SECTIONS)
def test_section_runs_on_tiny_inputs(name, capsys):
    main(["--trial", name])
    output = capsys.readouterr()
    if "skipped:" in output.err:
        pytest.skip(output.err)
    assert re.search(r"^\| .*\d", output.out, re.MULTILINE)
