"""The Jinja configuration of every template in Tritflow."""

from pathlib import Path

import jinja2


def create_template_environment(*search_directories: Path) -> jinja2.Environment:
    """Return an environment that rejects undefined names, and escapes values in HTML and XML.

    A line that holds only a block tag leaves nothing in the output.
    """
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(search_directories),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"], default_for_string=False),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
