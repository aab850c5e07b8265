"""The configuration of a TI mmWave radar, from the SDK's or mmWave Studio's files."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tritflow.runtime.diagnostics import translate_parser_errors
from tritflow_common.errors import TritflowError, add_error_context

_MAX_CONFIG_BYTES = 2**24
_ADC_BITS = {0: 12, 1: 14, 2: 16}
_PLAIN_WAVEFORMS = ("legacyFrameChirp", "singleFrameChirp")
_COMPLEX_FORMATS = (1, 2)  # 0 is real, and 3 is pseudo-real.


@dataclass(frozen=True, kw_only=True)
class Profile:
    """In hertz and seconds."""

    start_frequency: float
    idle_time: float
    adc_start_time: float
    ramp_time: float
    slope: float
    sample_count: int
    adc_rate: float


@dataclass(frozen=True, kw_only=True)
class MmwaveConfig:
    """A frame is `loop_count` loops of `chirps_per_loop` chirps, one for each TDM transmitter.

    `is_single_transmitter` is set if those chirps are known to be identical. `is_interleaved` is
    the order of the receivers' samples, and None if the file does not state it.
    """

    profile: Profile
    receiver_count: int
    adc_bits: int
    is_complex: bool
    is_q_first: bool
    is_interleaved: bool | None
    chirps_per_loop: int
    is_single_transmitter: bool
    loop_count: int
    frame_period: float


def is_config_file(path: Path) -> bool:
    return _find_parser(path) is not None


def read_config(path: Path) -> MmwaveConfig:
    with add_error_context(path), translate_parser_errors("a TI mmWave configuration"):
        if not (parse := _find_parser(path)):
            raise TritflowError(
                "expected an SDK .cfg file, or mmWave Studio's .mmwave.json, .xml or _LogFile.txt"
            )
        return parse(path.read_text(encoding="utf-8-sig", errors="replace"))


def _find_parser(path: Path) -> Callable[[str], MmwaveConfig] | None:
    is_candidate = path.suffix.lower() in (".cfg", ".json", ".xml", ".txt") and path.is_file()
    if not is_candidate or path.stat().st_size > _MAX_CONFIG_BYTES:
        return None
    data = path.read_bytes()
    parsers = {
        b"API:ProfileConfig": _parse_studio_log,
        b"rlProfileCfg_t": _parse_studio_json,
        b"<apiname_profile_cfg": _parse_studio_xml,
        b"profileCfg ": _parse_sdk_commands,
        b"profileCfg\t": _parse_sdk_commands,
    }
    return next((parse for marker, parse in parsers.items() if marker in data), None)


def _parse_sdk_commands(text: str) -> MmwaveConfig:
    commands = _Commands()
    for line in text.splitlines():
        if match := re.fullmatch(r"\s*([a-zA-Z]+)((\s+-?\.?\d[\d.e-]*)+)\s*(%.*)?", line):
            commands.setdefault(match[1], []).append(list(map(float, match[2].split())))
    if commands.get("dfeDataOutputMode", [[1]])[-1] != [1]:
        raise TritflowError("dfeDataOutputMode: expected 1; advanced frames are not supported")
    for _, has_header, data_format, has_user_data in commands.get("lvdsStreamCfg", [])[-1:]:
        if has_header or data_format > 1 or has_user_data:
            raise TritflowError(
                "lvdsStreamCfg: expected ADC data alone (-1 0 1 0), got a header or other data"
            )
    frame = commands.get_last("frameCfg")
    # The AWR2944's frameCfg has the sample count before the period.
    period = frame[5] if len(frame) > 7 else frame[4]
    profile, is_single_transmitter = commands.select_chirps("profileCfg", "chirpCfg", *frame[:2])
    # Later SDKs put a subframe index first, so the arguments are counted from the end.
    buffer = commands.get("adcbufCfg", [[]])[-1]
    return _create_config(
        profile=_create_profile(*profile[1:5], profile[7], *profile[9:11]),
        receiver_mask=commands.get_last("channelCfg")[0],
        adc=commands.get_last("adcCfg"),
        is_q_first=bool(buffer and buffer[-3]),
        is_interleaved=not buffer[-2] if buffer else None,
        frame=[*frame[:3], period],
        is_single_transmitter=is_single_transmitter,
    )


def _parse_studio_log(text: str) -> MmwaveConfig:
    """The log has mmWaveLink's register units, and the last call of each function applies."""
    commands = _Commands()
    for name, arguments in re.findall(r"API:(\w+Config),([-\d,]+)", text):
        commands.setdefault(name, []).append(list(map(float, filter(None, arguments.split(",")))))
    first, last, _, loop_count, period = commands.get_last("FrameConfig")[:5]
    profile, is_single_transmitter = commands.select_chirps(
        "ProfileConfig", "ChirpConfig", first, last
    )
    is_60_ghz = bool(re.search(r"select_chip_version,\w*?6[48]43", text))
    step = (2.7 if is_60_ghz else 3.6) / 2**26  # In GHz.
    times = [value / 100 for value in profile[2:5]]
    data_format = commands.get_last("DataFmtConfig")
    return _create_config(
        profile=_create_profile(profile[1] * step, *times, profile[7] * step * 9e5, *profile[9:11]),
        receiver_mask=commands.get_last("ChannelConfig")[1],
        adc=commands.get_last("AdcOutConfig"),
        is_q_first=bool(data_format[3]),
        is_interleaved=not data_format[4],
        frame=[first, last, loop_count, period * 5e-6],
        is_single_transmitter=is_single_transmitter,
    )


def _parse_studio_json(text: str) -> MmwaveConfig:
    devices = json.loads(text)["mmWaveDevices"]
    if len(devices) != 1:
        raise TritflowError(f"mmWaveDevices: expected one device, got {len(devices)}")
    rf, capture = devices[0]["rfConfig"], devices[0]["rawDataCaptureConfig"]
    if (waveform := rf.get("waveformType", "legacyFrameChirp")) not in _PLAIN_WAVEFORMS:
        raise TritflowError(f"waveformType: expected legacyFrameChirp, got {waveform}")
    packet_format = capture.get("rlDevDataPathCfg_t", {}).get("transferFmtPkt0", "0x1")
    if int(packet_format, 16) != 1:
        raise TritflowError(f"transferFmtPkt0: expected 0x1 (ADC data alone), got {packet_format}")
    commands = _Commands()
    profile_keys = "profileId startFreqConst_GHz idleTimeConst_usec adcStartTimeConst_usec"
    profile_keys += " rampEndTime_usec freqSlopeConst_MHz_usec numAdcSamples digOutSampleRate"
    for name, keys in (
        ("Profile", profile_keys),
        ("Chirp", "chirpStartIdx chirpEndIdx profileId txEnable"),
    ):
        entries = [entry[f"rl{name}Cfg_t"] for entry in rf[f"rl{name}s"]]
        commands[name] = [[entry[key] for key in keys.split()] for entry in entries]
    frame_keys = "chirpStartIdx", "chirpEndIdx", "numLoops", "framePeriodicity_msec"
    frame = [rf["rlFrameCfg_t"][key] for key in frame_keys]
    profile, is_single_transmitter = commands.select_chirps("Profile", "Chirp", *frame[:2])
    adc, data_format = rf["rlAdcOutCfg_t"]["fmt"], capture["rlDevDataFmtCfg_t"]
    return _create_config(
        profile=_create_profile(*profile[1:]),
        receiver_mask=int(rf["rlChanCfg_t"]["rxChannelEn"], 16),
        adc=[adc["b2AdcBits"], adc["b2AdcOutFmt"]],
        is_q_first=bool(data_format["iqSwapSel"]),
        is_interleaved=not data_format["chInterleave"],
        frame=frame,
        is_single_transmitter=is_single_transmitter,
    )


def _parse_studio_xml(text: str) -> MmwaveConfig:
    """The file holds only the last chirp that was edited, and the decimal mark of its locale."""
    root = ElementTree.fromstring(text.strip())

    def get_values(section: str, names: str) -> list[float]:
        values = {p.get("name"): p.get("value", "") for p in root.findall(f"apiname_{section}/*")}
        return [float(values[name].replace(",", ".")) for name in names.split()]

    profile_names = "startFreqConst idleTimeConst adcStartTimeConst rampEndTime freqSlopeConst"
    receivers = get_values("channel_cfg", "rx0En rx1En rx2En rx3En")
    *adc, is_q_first = get_values("adc_cfg", "bitsVal formatVal IQSwap")
    return _create_config(
        profile=_create_profile(
            *get_values("profile_cfg", f"{profile_names} numAdcSamples digOutSampleRate")
        ),
        receiver_mask=2 ** sum(receivers) - 1,
        adc=adc,
        is_q_first=bool(is_q_first),
        is_interleaved=None,
        frame=get_values("frame_cfg", "fchirpStartIdx fchirpEndIdx loopCount periodicity"),
        is_single_transmitter=False,
    )


class _Commands(dict[str, list[list[float]]]):
    """The arguments of each call of a command, by its name."""

    def get_last(self, name: str) -> list[float]:
        if name not in self:
            raise TritflowError(f"expected a {name} line, got none")
        return self[name][-1]

    def select_chirps(
        self, profile_name: str, chirp_name: str, first: float, last: float
    ) -> tuple[list[float], bool]:
        """Return the profile of chirps `first` to `last`, and whether they are all the same."""
        chirps = set()
        for index in range(int(first), int(last) + 1):
            calls = [call for call in self.get(chirp_name, []) if call[0] <= index <= call[1]]
            if not calls:
                raise TritflowError(f"expected a {chirp_name} for chirp {index}, got none")
            chirps.add(tuple(calls[-1][2:]))
        if len(profile_ids := {chirp[0] for chirp in chirps}) != 1:
            raise TritflowError(f"expected one profile in a frame, got {len(profile_ids)}")
        profiles = {profile[0]: profile for profile in self[profile_name]}
        return profiles[profile_ids.pop()], len(chirps) == 1


def _create_profile(*values: float) -> Profile:
    """`values` are in the units of the SDK: GHz, microseconds, MHz per microsecond and ksps."""
    if not all(map(math.isfinite, values)):
        raise TritflowError(f"profile: expected finite values, got {values}")
    start_frequency, idle_time, adc_start_time, ramp_time, slope, sample_count, adc_rate = values
    return Profile(
        start_frequency=start_frequency * 1e9,
        idle_time=idle_time * 1e-6,
        adc_start_time=adc_start_time * 1e-6,
        ramp_time=ramp_time * 1e-6,
        slope=slope * 1e12,
        sample_count=int(sample_count),
        adc_rate=adc_rate * 1e3,
    )


def _create_config(
    *,
    profile: Profile,
    receiver_mask: float,
    adc: list[float],
    is_q_first: bool,
    is_interleaved: bool | None,
    frame: list[float],
    is_single_transmitter: bool,
) -> MmwaveConfig:
    """`frame` is the first and last chirp index, the loop count and the period in milliseconds."""
    first, last, loop_count, period = frame
    counts = receiver_mask, profile.sample_count, profile.adc_rate, last - first + 1, loop_count
    if min(counts) < 1:
        raise TritflowError(
            "expected receivers, samples, a sample rate, chirps and loops above 0, got "
            + ", ".join(f"{count:g}" for count in counts)
        )
    return MmwaveConfig(
        profile=profile,
        receiver_count=int(receiver_mask).bit_count(),
        adc_bits=_ADC_BITS[int(adc[0])],
        is_complex=adc[1] in _COMPLEX_FORMATS,
        is_q_first=is_q_first,
        is_interleaved=is_interleaved,
        chirps_per_loop=int(last - first + 1),
        is_single_transmitter=is_single_transmitter,
        loop_count=int(loop_count),
        frame_period=period * 1e-3,
    )
