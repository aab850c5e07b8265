"""Compiles RTL with Verilator and g++, with a cache keyed by the content of every input.

g++ is called directly, since Verilator's makefiles reject paths with spaces and compile the
runtime again for every design. Cache entries are created by atomic rename.
"""

import hashlib
import math
import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from tritflow_common.files import atomic_file
from tritflow_common.progress import Progress
from tritflow_hw.processes import copy_sources, create_tool_pool, get_core_count, run_tool
from tritflow_hw.toolchain.discovery import find_tool, get_cache_directory

_MAX_CACHED_PROGRAMS = 200
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "-O3", "--no-timing", "--no-assert", "--quiet"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "--timescale", "1ns/1ps"),
    *("--x-initial", "unique", "--x-assign", "unique"),
    *("--output-split-cfuncs", "600"),  # g++'s time grows faster than a function's length.
    *("--output-split", "3000"),  # Small files can be distributed evenly across the cores.
)
_COMPILER = (
    *("g++", "-std=gnu++17", "-w", "-fPIC", "-fcf-protection=none"),
    # These prevent collisions between the runtimes of two designs in one process.
    *("-fvisibility=hidden", "-fno-gnu-unique"),
    # Each 16-bit immediate operand stalls Intel's decoder, and most of a model is 16-bit masks.
    *(["-mtune-ctrl=^himode_math"] if platform.machine() == "x86_64" else []),
)
# -O2 doubles the compile time and gains little more than the two passes added here. The passes
# that are removed find nothing in a model, which is straight-line code on one struct.
_OPTIMISATION_FLAGS = (
    *("-O1", "-fpeephole2", "-ftree-slp-vectorize"),
    *("-fno-tree-dse", "-fno-dse", "-fno-tree-pta", "-fno-cprop-registers"),
)
# A third of Verilator's time is otherwise spent in glibc's allocator and in page faults.
_ALLOCATOR_TUNABLES = (
    "glibc.malloc.tcache_count=65535:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=33554432"
)
_PRELUDE = Path(__file__).with_name("prelude.h")
# Each translation unit instantiates the templates in Verilator's headers, which takes as long as
# compiling about half this much of a model.
_MIN_UNIT_BYTES = 400_000
_INITIALISATION_COST = 0.6  # The relative compile time per byte of the code that is not optimised.


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """`main_source` is the C++ driver, and `runtime_modules` names Verilator's runtime sources."""

    main_source: str
    optimise: bool
    verilator_flags: tuple[str, ...] = ()
    runtime_modules: tuple[str, ...] = ()


def compile_simulator(sources: Sequence[Path], top: str, options: CompileOptions) -> Path:
    """Return the shared library for `sources`, compiling it only on a cache miss."""
    contents = [(source.name, source.read_bytes()) for source in sources]
    program = get_cache_directory() / "simulators" / _compute_digest(contents, top, options)
    if program.exists():
        program.touch()
        return program
    with (
        Progress("Compiling the simulator"),
        tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory,
        atomic_file(program) as output,
    ):
        directory = Path(temporary_directory)
        flags = *_VERILATOR_FLAGS, *options.verilator_flags, "--top-module", top, "--Mdir", "."
        command = [str(_find_verilator()), *flags, *copy_sources(sources, directory)]
        run_tool(command, directory, env={"GLIBC_TUNABLES": _ALLOCATOR_TUNABLES, **os.environ})
        objects = _compile_objects(directory, options)
        run_tool(["g++", *objects, "-shared", "-pthread", "-ldl", "-o", output], directory)
    _prune_cache(program.parent)
    return program


def compile_program(source: Path) -> Path:
    """Return the executable of a C++ file that depends on no design, compiling it on a miss."""
    name = f"{source.stem}-{_compute_digest(source.read_bytes())}"
    return _compile_shared_file(name, source, "-ldl")


def _compile_objects(directory: Path, options: CompileOptions) -> list[Path]:
    main_file = directory / "main.cpp"
    main_file.write_text(options.main_source, encoding="utf-8")
    units = _partition_files(sorted(directory.glob("*.cpp")))
    model_flags = _OPTIMISATION_FLAGS if options.optimise else ("-O0",)

    def compile_unit(index: int) -> Path:
        includes = "".join(f'#include "{file.name}"\n' for file in units[index])
        (directory / f"unit{index}.cc").write_text(includes, encoding="utf-8")
        flags = (
            *model_flags,
            "-include",
            _get_precompiled_header(model_flags),
            *_get_include_flags(),
        )
        run_tool([*_COMPILER, *flags, "-c", f"unit{index}.cc"], directory)
        return directory / f"unit{index}.o"

    with create_tool_pool() as pool:
        model = pool.map(compile_unit, range(len(units)))
        runtime = pool.map(
            _get_runtime_object, ("verilated", "verilated_threads", *options.runtime_modules)
        )
        return [*model, *runtime]


def _partition_files(files: Sequence[Path]) -> list[list[Path]]:
    """Return translation units of about equal compile time, at most one per core."""
    costs = {
        file: file.stat().st_size * (_INITIALISATION_COST if "__Slow" in file.name else 1)
        for file in files
    }
    unit_count = min(get_core_count(), len(files), math.ceil(sum(costs.values()) / _MIN_UNIT_BYTES))
    units: list[list[Path]] = [[] for _ in range(unit_count)]
    for file in sorted(files, key=costs.__getitem__, reverse=True):
        min(units, key=lambda unit: sum(map(costs.__getitem__, unit))).append(file)
    # The driver is last, so that its macros do not affect the model.
    return [sorted(unit, key=lambda file: file.name == "main.cpp") for unit in units]


def _get_runtime_object(name: str) -> Path:
    flags = ["-fvisibility=default"] if name == "verilated_vpi" else []  # cocotb calls it.
    source = _find_include_directory() / f"{name}.cpp"
    return _compile_shared_file(f"{name}.o", "-O1", *flags, "-c", source)


def _get_precompiled_header(flags: Sequence[str]) -> Path:
    """A precompiled header imposes the optimisation `flags` that it was built with."""
    name = f"prelude{flags[0]}.h.gch"
    return _compile_shared_file(name, *flags, "-xc++-header", _PRELUDE).with_suffix("")


def _compile_shared_file(output_name: str, *arguments: str | Path) -> Path:
    """Return a file that every design shares. On a cache miss, g++ builds it from `arguments`."""
    target = get_cache_directory() / "runtime" / _compute_runtime_key() / output_name
    if target.exists():
        return target
    with FileLock(f"{target}.lock"):  # Several threads need it at once, and it takes seconds.
        if not target.exists():
            with atomic_file(target) as output:
                command = [*_COMPILER, *_get_include_flags(), *arguments, "-o", output]
                run_tool(command, output.parent)
    return target


def _find_verilator() -> Path:
    # The `verilator` command is only a Perl script that starts this.
    return find_tool("verilator").resolve().with_name("verilator_bin")


@cache
def _find_include_directory() -> Path:
    root = run_tool([_find_verilator(), "--getenv", "VERILATOR_ROOT"], _find_verilator().parent)
    return Path(root.strip(), "include")


def _get_include_flags() -> list[str | Path]:
    return ["-I", _find_include_directory(), "-I", _find_include_directory() / "vltstd"]


@cache
def _compute_runtime_key() -> str:
    return _compute_digest(run_tool(["g++", "--version"], _find_verilator().parent))


def _compute_digest(*parts: object) -> str:
    verilator = _find_verilator(), _find_verilator().stat().st_size
    flags = _VERILATOR_FLAGS, _COMPILER, _OPTIMISATION_FLAGS
    key_inputs = parts, verilator, flags, _PRELUDE.read_bytes()
    return hashlib.sha256(repr(key_inputs).encode()).hexdigest()[:24]


def _prune_cache(directory: Path) -> None:
    """Evict all but the most recently used programs."""
    try:
        programs = sorted(directory.glob("[0-9a-f]" * 24), key=lambda file: file.stat().st_mtime)
    except FileNotFoundError:  # Another build is pruning too.
        return
    for program in programs[:-_MAX_CACHED_PROGRAMS]:
        program.unlink(missing_ok=True)
