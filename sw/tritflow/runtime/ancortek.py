"""The `.dat` text files of Ancortek radars, as in the University of Glasgow's data set.

Four lines give the carrier in Hz, the sweep time in ms, the samples per sweep and the bandwidth in
Hz, which is 0 for CW. Each later line is one sample as MATLAB writes it, such as `1942+2152i`.
"""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from tritflow.runtime.chirps import ChirpSettings
from tritflow.runtime.number_lines import NumberLines
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow_common.errors import TritflowError

_HEAD_BYTES = 512
_MIN_CARRIER_FREQUENCY = 1e8
# MATLAB gives the header an imaginary part if it writes it and the samples as one vector.
_HEADER_LINE = rb"\s*(\d+\.?\d*(?:e[-+]?\d+)?)(?: ?[-+] ?0[.0]*(?:e[-+]0+)?[ij])?[ \t]*[\r\n]"
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?" + 4 * _HEADER_LINE, re.IGNORECASE)


def is_ancortek_file(path: Path) -> bool:
    return _match_header(path) is not None


def open_ancortek_file(path: Path, settings: Preprocessing) -> Recording:
    if not (header := _match_header(path)):
        raise TritflowError(
            "expected four lines with the carrier in Hz, the sweep time in ms, the samples per "
            "sweep and the bandwidth in Hz, as in an Ancortek or Glasgow .dat file"
        )
    carrier_frequency, sweep_milliseconds, sweep_length, bandwidth = map(float, header.groups())
    if not (0 < sweep_milliseconds < math.inf and sweep_length >= 1 and sweep_length.is_integer()):
        raise TritflowError(
            "expected a sweep time above 0 and an integer count of samples per sweep, "
            f"got {sweep_milliseconds:g} ms and {sweep_length:g}"
        )
    numbers = NumberLines(path, header.end(), is_complex=True)
    adc_rate = 1000 * sweep_length / sweep_milliseconds
    # An incomplete last sweep is dropped.
    row_length = int(sweep_length) if bandwidth else 1
    row_count = len(numbers) // row_length

    def read(span: slice) -> np.ndarray:
        start, stop, _ = span.indices(row_count)
        samples = numbers.read_values(start * row_length, stop * row_length)
        return samples.reshape(-1, row_length) if bandwidth else samples

    chirp = ChirpSettings(
        samples_per_chirp=row_length,
        adc_rate=adc_rate,
        bandwidth=bandwidth,
        carrier_frequency=carrier_frequency,
    )
    return Recording(
        path, row_count, adc_rate / row_length, True, read, chirp=chirp if bandwidth else None
    )


def _match_header(path: Path) -> re.Match[bytes] | None:
    with path.open("rb") as file:
        header = _HEADER.match(file.read(_HEAD_BYTES))
    return header if header and float(header[1]) >= _MIN_CARRIER_FREQUENCY else None
