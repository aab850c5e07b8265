"""The registry of back ends."""

from tritflow_hw.backends.base import Backend, CompileRequest
from tritflow_hw.backends.generator import GeneratorBackend
from tritflow_hw.backends.vitis import VitisBackend

BACKENDS: tuple[Backend, ...] = (GeneratorBackend(), VitisBackend())


def select_backend(request: CompileRequest) -> Backend:
    return next(backend for backend in BACKENDS if backend.supports_request(request))
