"""The commands of docs/detector.md, from recordings to a bitstream."""

import json
import re
import shlex
from pathlib import Path

from tritflow.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "detector.md"
SHORTER_RUN_OPTIONS = {"example": ["--people=2", "--repetitions=1"], "train": ["--epochs=3"]}


def test_commands_lead_from_recordings_to_a_bitstream(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    *commands, flash_command = map(shlex.split, script.splitlines())
    assert flash_command[:2] == ["tritflow", "flash"], "only this command needs a board"
    outputs = {}
    for _, name, *arguments in commands:
        assert main([name, *arguments, *SHORTER_RUN_OPTIONS.get(name, [])]) == 0, name
        outputs[name] = capsys.readouterr().out

    assert "false alarms" in outputs["evaluate"]
    assert outputs["predict"].count("no activity") == 6, "before, between and after five events"
    manifest, record = (
        json.loads(Path("detector", f"{name}.json").read_bytes())
        for name in ("manifest", "bitstream")
    )
    assert manifest["front_end"]["results_per_second"] >= 2
    assert record["slack_ns"] > 0
    assert Path("detector/tritflow.bin").stat().st_size > 100_000
