"""A private Python environment with the interpreter and library versions of a PYNQ image."""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.processes import run_tool
from tritflow_hw.toolchain import discovery
from tritflow_hw.toolchain.discovery import get_cache_directory

logger = get_logger(__name__)


class PynqImage(NamedTuple):
    """The versions of Python, pynq and the file readers' libraries in one image."""

    python: str
    pynq: str
    libraries: tuple[str, ...]


DEFAULT_RELEASE = "3.1"
# The libraries are those of Ubuntu 22.04 and 24.04, on which the images are based.
RELEASES = {
    "3.1": PynqImage("3.10", "3.1.2", ("numpy==1.21.5", "scipy==1.8.0", "pillow==9.0.1")),
    "4.0": PynqImage("3.12", "4.0.0", ("numpy==1.26.4", "scipy==1.11.4", "pillow==10.2.0")),
}

# pynq's own list omits bounds that it needs, and includes gRPC, which only remote boards use.
_PYNQ_REQUIREMENTS = ("pycparser<3", "pynqmetadata==0.2.*", "pynqutils==0.1.*", "nest_asyncio")


def get_pynq_python(release: str) -> Path:
    """Return the interpreter for a PYNQ `release`, installing it into the cache on first use."""
    if release not in RELEASES:
        raise TritflowError(f"pynq: expected one of {', '.join(RELEASES)}, got {release!r}")
    image = RELEASES[release]
    # The digest keeps an environment that was installed with other versions from being reused.
    digest = hashlib.sha256(repr((*image, _PYNQ_REQUIREMENTS)).encode()).hexdigest()[:8]
    prefix = get_cache_directory() / "pynq" / f"{release}-{digest}"
    python, completion_marker = prefix / "bin" / "python", prefix / ".complete"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Progress(f"Installing pynq {release}"), FileLock(f"{prefix}.lock"):
        if not completion_marker.exists():
            logger.info(f"Installing pynq {release} into {prefix}")
            interpreter = f"python {image.python}.*"
            pip_install = python, "-I", "-m", "pip", "install", "--no-compile"
            run_tool([sys.executable, "-m", discovery.__name__, interpreter, prefix], prefix.parent)
            run_tool([python, "-I", "-m", "ensurepip"], prefix)
            run_tool([*pip_install, *_PYNQ_REQUIREMENTS, *image.libraries], prefix)
            run_tool([*pip_install, "--no-deps", f"pynq=={image.pynq}"], prefix)
            completion_marker.touch()
    return python
