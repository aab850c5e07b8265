"""Resource counts and the maximum clock of a build, from open tools."""

import tempfile
from pathlib import Path

from tritflow_common.files import PathLike
from tritflow_hw.build import Build
from tritflow_hw.deploy.open_bitstream import route_board
from tritflow_hw.records import RouteRecord, SynthesisRecord
from tritflow_hw.toolchain.nextpnr import TimingReport, place_and_route
from tritflow_hw.toolchain.open_flows import find_open_flow
from tritflow_hw.toolchain.yosys import SynthesisReport, synthesise_sources


def synthesise(build: Build | PathLike) -> SynthesisReport:
    """Count a build's LUTs, flip-flops, DSPs and block RAMs with Yosys, for its board's family.

    The counts are also written to `synth.json` in the build.
    """
    build = Build.open(build)
    flow = build.board.device.family.synthesis_flow
    report = synthesise_sources(build.sources, build.top, flow)
    build.write_record(SynthesisRecord.from_result(report, fingerprint=build.fingerprint))
    return report


def route(build: Build | PathLike) -> TimingReport:
    """Place and route a build with nextpnr, and return its clock and critical path.

    A board with open tools is routed on its own device, with its host link, and any other on an
    ECP5. The result is also written to `route.json` in the build.
    """
    build = Build.open(build)
    if find_open_flow(build.board.device):
        with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
            timing = route_board(build, Path(directory)).timing
    else:
        timing = place_and_route(build.sources, build.top)
    build.write_record(RouteRecord.from_result(timing, fingerprint=build.fingerprint))
    return timing
