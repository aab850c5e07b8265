"""The manual's Python examples run, its commands parse, and its links resolve."""

import importlib
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tritflow
from tritflow import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def list_pages_with_language(language):
    return [
        pytest.param(page, id=page.name) for page in PAGES if extract_code_blocks(page, language)
    ]


@pytest.mark.parametrize("page", list_pages_with_language("python"))
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(extract_code_blocks(page, "python")))
    command = [sys.executable, "example.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", list_pages_with_language("sh"))
def test_shell_examples_parse(page, monkeypatch):
    for line in "".join(extract_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        arguments = shlex.split(line, comments=True)
        if arguments[:1] == ["tritflow"]:
            command = importlib.import_module(f"tritflow.cli.{arguments[1]}")
            monkeypatch.setattr(command, "run", lambda args: None)
            assert cli.main(arguments[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }


def test_every_export_is_documented():
    manual = (ROOT / "docs" / "api.md").read_text()
    for name in tritflow.__all__:
        assert getattr(tritflow, name).__doc__, name
        assert re.search(rf"`(tritflow\.)?{name}`", manual), name


def test_every_exported_function_has_inspectable_signature():
    functions = filter(inspect.isfunction, (getattr(tritflow, name) for name in tritflow.__all__))
    signatures = {function.__name__: inspect.signature(function) for function in functions}
    assert "from_brevitas" in signatures
