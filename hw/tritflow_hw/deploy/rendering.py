"""Renders the files in `templates/`, and the constraint files."""

import re
from pathlib import Path

from tritflow_common.templates import create_template_environment
from tritflow_hw.target.board import BOARD_DIRECTORY

TEMPLATES = Path(__file__).with_name("templates")


def render_template(name: str, **values: object) -> str:
    environment = create_template_environment(TEMPLATES, BOARD_DIRECTORY)
    environment.filters["tcl"] = _escape_tcl
    return environment.get_template(name).render(values)


def _escape_tcl(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./-]", lambda match: f"\\u{ord(match[0]):04x}", text)
