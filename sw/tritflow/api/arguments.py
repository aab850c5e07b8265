"""Resolves an API argument that is a path, or the `Network` or `Build` from an earlier call."""

from tritflow.modelfile import load_model
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, require_path
from tritflow_common.logs import get_logger
from tritflow_hw.build import Build
from tritflow_ir.network import Network

logger = get_logger(__name__)


def resolve_network(model: Network | PathLike, input_type: str | None = None) -> Network:
    """`input_type` is that of `load_model`, and so applies only to a path."""
    if isinstance(model, Network):
        _reject_input_type(input_type, "a Network")
        return model
    network = load_model(model, input_type=input_type)
    logger.debug("Loaded %s as %r", model, network)
    return network


def open_build_with_network(
    build: Build | PathLike, input_type: str | None = None
) -> tuple[Build, Network]:
    """Return a build and its integer model, if the two match and `input_type` is None."""
    _reject_input_type(input_type, "a build")
    if not isinstance(build, Build):
        directory = require_path(build, "build", "a Build from compile_model, or its directory")
        build = Build.open(directory)
    network, manifest = load_model(build.model), build.typed_manifest
    layer_count = len(manifest.layers or network.layers)  # RTL from Vitis lists none.
    expected = manifest.input_shape, manifest.outputs, layer_count
    actual = tuple(network.input_shape), network.output_count, len(network.layers)
    if actual != expected:
        raise TritflowError(
            f"{build.model} is not the model of this build (input shape, output count and layer "
            f"count: expected {expected}, got {actual}); compile again"
        )
    return build, network


def _reject_input_type(input_type: str | None, argument_kind: str) -> None:
    if input_type is not None:
        raise TritflowError(
            f"input_type: expected none with {argument_kind}, whose input type is already fixed, "
            f"got {input_type}"
        )
