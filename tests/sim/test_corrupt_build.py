"""Each command rejects a corrupt build with a one-line error, before any tool runs."""

import json

import pytest

from random_networks import ChainFactory
from tritflow.cli import main
from tritflow.modelfile import save_model

MODEL_COMMANDS = ("sim", "predict a.npy", "evaluate a.npz", "report -o report.html")
COMMANDS = (*MODEL_COMMANDS, "synth", "bitstream", "emulate")
REQUIRED_KEYS = (
    *("format_version", "top", "sources", "fingerprint", "board", "clock_mhz", "input_shape"),
    *("bytes_per_beat", "outputs", "cycles_per_frame", "latency_cycles", "layers", "estimate"),
)


@pytest.fixture
def assert_rejected(build, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check_commands(cause, commands=COMMANDS):
        for name, *arguments in map(str.split, commands):
            assert main([name, str(build.folder), *arguments]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            assert cause in line

    return check_commands


@pytest.mark.parametrize("key", REQUIRED_KEYS)
def test_missing_or_null_manifest_key_is_rejected(build, assert_rejected, key):
    other_entries = {name: value for name, value in build.manifest.items() if name != key}
    for manifest in other_entries, other_entries | {key: None}:
        (build.folder / "manifest.json").write_text(json.dumps(manifest))
        assert_rejected("manifest.json is corrupt")


@pytest.mark.parametrize(
    "change", [{"cycles_per_frame": 0}, {"outputs": "3"}, {"sources": [1]}, {"layers": [{}]}]
)
def test_invalid_manifest_value_is_rejected(build, assert_rejected, change):
    (build.folder / "manifest.json").write_text(json.dumps(build.manifest | change))
    assert_rejected("manifest.json is corrupt")


@pytest.mark.parametrize("content", [b"", b"[]", b'{"top": ', b"\xff\xfe\x00"])
def test_malformed_manifest_is_rejected(build, assert_rejected, content):
    (build.folder / "manifest.json").write_bytes(content)
    assert_rejected("manifest.json is corrupt")


def test_newer_format_version_is_reported_as_newer(build, assert_rejected):
    (build.folder / "manifest.json").write_text('{"format_version": 2}')
    assert_rejected("newer Tritflow")


def test_empty_or_missing_source_is_rejected(build, assert_rejected):
    build.sources[0].write_text("")
    assert_rejected(build.sources[0].name)
    build.sources[0].unlink()
    assert_rejected(build.sources[0].name)


def test_mismatched_model_is_rejected(build, assert_rejected):
    save_model(ChainFactory(0, (6, 6, 1)).dense(2).network(), build.model)
    assert_rejected("is not the model of this build", MODEL_COMMANDS)
