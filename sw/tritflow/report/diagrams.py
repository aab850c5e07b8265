"""The geometry of the report's graph drawing and its rate-against-area curve."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tritflow_ir.network import Network


class Edge(NamedTuple):
    """Tensors are drawn in a column. `track` is 0 between neighbours, or else a track beside it."""

    source: int
    target: int
    track: int


class Axis(NamedTuple):
    """A logarithmic axis, between two powers of ten."""

    low_exponent: int
    high_exponent: int

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Axis:
        low = math.floor(math.log10(min(values)))
        return cls(low, max(low + 1, math.ceil(math.log10(max(values)))))

    @property
    def ticks(self) -> list[float]:
        return [10.0**exponent for exponent in range(self.low_exponent, self.high_exponent + 1)]

    def get_fraction(self, value: float) -> float:
        return (math.log10(value) - self.low_exponent) / (self.high_exponent - self.low_exponent)


class RateCurve(NamedTuple):
    """`points` are those of `explore`, and `build` is this design's frame rate and LUT estimate."""

    points: Sequence[Mapping[str, Any]]
    build: tuple[float, int]
    rate_axis: Axis
    area_axis: Axis


def route_edges(network: Network) -> list[Edge]:
    """Give each skip connection the innermost track that is free, shortest connections first."""
    pairs = {
        (source, index + 1) for index, node in enumerate(network.nodes) for source in node.inputs
    }
    edges: list[Edge] = []
    for source, target in sorted(pairs, key=lambda pair: (pair[1] - pair[0], pair)):
        used = {edge.track for edge in edges if edge.source < target and edge.target > source}
        track = 0 if target == source + 1 else min(set(range(1, len(used) + 2)) - used)
        edges.append(Edge(source, target, track))
    return edges


def create_rate_curve(points: Sequence[Mapping[str, Any]], fps: float, luts: int) -> RateCurve:
    build = fps, max(1, luts)
    rates, areas = zip(build, *((point["fps"], point["luts"]) for point in points), strict=True)
    return RateCurve(points, build, Axis.from_values(rates), Axis.from_values(areas))
