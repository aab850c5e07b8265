"""TI's DCA1000 captures, with each kind of configuration file."""

import json
import struct
import tracemalloc

import numpy as np
import pytest

from raw_recordings import (
    assert_samples,
    create_samples,
    list_data_files,
    open_recording,
)
from tritflow.runtime.chirps import Bursts
from tritflow_common.errors import TritflowError


def format_sdk_config(lanes=2, bits=2, is_complex=True, swap=0, receiver_mask=15, second_tx=4):
    return f"""% Created for SDK ver:03.02
sensorStop
dfeDataOutputMode 1
channelCfg {receiver_mask} 5 0
adcCfg {bits} {int(is_complex)}
adcbufCfg {"-1" if lanes == 2 else ""} {int(not is_complex)} {swap} {int(lanes == 2)} 1
profileCfg 0 77 40 6 60 0 0 29.98 1 8 2000 0 0 30
chirpCfg 0 0 0 0 0 0 0 1
chirpCfg 1 1 0 0 0 0 0 {second_tx}
frameCfg 0 1 4 0 40 1 0
sensorStart
"""


def encode_capture(chirps, lanes=2, bits=2, swap=0):
    """`chirps` is chirps x receivers x samples."""
    words = []
    parts = (
        [chirps.real, chirps.imag][:: -1 if swap else 1] if np.iscomplexobj(chirps) else [chirps]
    )
    for index in range(len(chirps)):
        if lanes == 4:
            for sample in range(chirps.shape[2]):
                for part in parts:
                    words += [*part[index, :, sample], 0, 0, 0][:4]
        else:
            for receiver in range(chirps.shape[1]):
                for sample in range(0, chirps.shape[2], 2):
                    for part in parts:
                        words += [*part[index, receiver, sample : sample + 2]]
    return (np.array(words, int) % 2 ** (12 + 2 * bits)).astype("<u2").tobytes()


@pytest.mark.parametrize("lanes", [2, 4])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("bits", "swap", "receiver_count"), [(2, 0, 4), (0, 1, 2), (1, 1, 1)])
def test_dca1000_capture_in_every_layout(tmp_path, lanes, is_complex, bits, swap, receiver_count):
    chirps = create_samples(24, receiver_count, 8, is_complex=is_complex)
    config = format_sdk_config(lanes, bits, is_complex, swap, 2**receiver_count - 1)
    (tmp_path / "radar.cfg").write_text(config)
    (tmp_path / "a.bin").write_bytes(encode_capture(chirps, lanes, bits, swap) + b"end")
    recording = open_recording(tmp_path / "a.bin", channel=receiver_count - 1)
    assert_samples(recording, chirps[::2, -1])
    assert recording.full_scale == 2 ** (11 + 2 * bits)


STUDIO_LOG = """12-Dec-2023 10:21:46: API:select_chip_version,AR1642,0,
12-Dec-2023 10:22:04: API:ChannelConfig,5,15,0,
12-Dec-2023 10:22:05: API:AdcOutConfig,2,1,0,
12-Dec-2023 10:22:05: API:DataFmtConfig,15,2,1,0,1,0,
12-Dec-2023 10:22:14: API:ProfileConfig,0,1435384036,9000,600,6000,0,0,621,0,64,2000,0,0,30,0,
12-Dec-2023 10:22:15: API:ProfileConfig,0,1435384036,4000,600,6000,0,0,621,0,8,2000,0,0,30,0,
12-Dec-2023 10:22:17: API:ChirpConfig,0,0,0,0,0,0,0,1,0,
12-Dec-2023 10:22:17: API:ChirpConfig,1,1,0,0,0,0,0,4,0,
12-Dec-2023 10:22:19: API:FrameConfig,0,1,3,4,8000000,0,16,0,
12-Dec-2023 10:22:19: API:AdvancedFrameConfig,1,0,0,0,1,128,8000000,0,
"""
STUDIO_RF_CONFIG = {
    "rlChanCfg_t": {"rxChannelEn": "0xF"},
    "rlAdcOutCfg_t": {"fmt": {"b2AdcBits": 2, "b2AdcOutFmt": 1}},
    "rlProfiles": [
        {
            "rlProfileCfg_t": {
                **{"profileId": 0, "startFreqConst_GHz": 77, "idleTimeConst_usec": 40},
                **{"adcStartTimeConst_usec": 6, "rampEndTime_usec": 60, "numAdcSamples": 8},
                **{"freqSlopeConst_MHz_usec": 29.98, "digOutSampleRate": 2000},
            }
        }
    ],
    "rlChirps": [
        {"rlChirpCfg_t": {"chirpStartIdx": k, "chirpEndIdx": k, "profileId": 0, "txEnable": mask}}
        for k, mask in enumerate(["0x1", "0x4"])
    ],
    "rlFrameCfg_t": {
        **{"chirpStartIdx": 0, "chirpEndIdx": 1, "numLoops": 4, "framePeriodicity_msec": 40}
    },
}
STUDIO_CAPTURE_CONFIG = {"rlDevDataFmtCfg_t": {"iqSwapSel": 0, "chInterleave": 1}}
STUDIO_XML_SECTIONS = {
    "channel": "rx0En=1 rx1En=1 rx2En=1 rx3En=1",
    "adc": "bitsVal=2 formatVal=1 IQSwap=0",
    "profile": "startFreqConst=77 idleTimeConst=40,00 adcStartTimeConst=6 rampEndTime=60 "
    "freqSlopeConst=29,98 numAdcSamples=8 digOutSampleRate=2000",
    "frame": "fchirpStartIdx=0 fchirpEndIdx=1 loopCount=4 periodicity=40",
}
MMWAVE_CONFIGS = {
    "radar.cfg": format_sdk_config(),
    "adc_data_LogFile.txt": STUDIO_LOG,
    "radar.mmwave.json": json.dumps(
        {
            "mmWaveDevices": [
                {"rfConfig": STUDIO_RF_CONFIG, "rawDataCaptureConfig": STUDIO_CAPTURE_CONFIG}
            ]
        }
    ),
    "radar.xml": "<configuration>{}</configuration>".format(
        "".join(
            f"<apiname_{name}_cfg>"
            + "".join('<param name="{}" value="{}" />'.format(*p.split("=")) for p in text.split())
            + f"</apiname_{name}_cfg>"
            for name, text in STUDIO_XML_SECTIONS.items()
        )
    ),
}


@pytest.mark.parametrize("name", MMWAVE_CONFIGS)
def test_dca1000_split_capture_with_each_kind_of_configuration(tmp_path, caplog, name):
    chirps = create_samples(24, 4, 8)
    data = encode_capture(chirps)
    (tmp_path / name).write_text(MMWAVE_CONFIGS[name])
    (tmp_path / "adc_data_Raw_LogFile.csv").write_text("Log mode : Raw")
    path = tmp_path / "adc_data_Raw_0.bin"
    path.write_bytes(data[:1001])
    (tmp_path / "adc_data_Raw_1.bin").write_bytes(data[1001:])
    assert list_data_files(tmp_path) == [path.name]
    assert not caplog.records
    if name.endswith(".xml"):
        with pytest.raises(TritflowError, match="--lvds-lanes"):
            open_recording(path)
    recording = open_recording(path, lvds_lanes=2 if name.endswith(".xml") else None)
    assert_samples(recording, chirps[::2, 0])
    assert (recording.rate, recording.bursts) == (100, Bursts(4, pytest.approx(5000)))
    assert recording.chirp.bandwidth == pytest.approx(29.98e12 * 4e-6, 1e-4)
    assert recording.chirp.carrier_frequency == pytest.approx(77e9 + 29.98e12 * 8e-6, 1e-6)


def test_dca1000_keeps_numbered_captures_apart_and_every_chirp_of_one_transmitter(tmp_path):
    chirps = create_samples(24, 4, 8)
    (tmp_path / "walk").mkdir()
    (tmp_path / "radar.cfg").write_text(format_sdk_config(second_tx=1))
    for name in "take_0", "take_1", "adc_data", "adc_data_Raw_0":
        (tmp_path / "walk" / f"{name}.bin").write_bytes(encode_capture(chirps))
    assert list_data_files(tmp_path) == ["walk/adc_data.bin", "walk/take_0.bin", "walk/take_1.bin"]
    recording = open_recording(tmp_path / "walk" / "take_0.bin")
    assert_samples(recording, chirps[:, 0])
    assert recording.bursts == Bursts(8, pytest.approx(10000))


@pytest.mark.parametrize(
    ("configs", "data", "message"),
    [
        ([], bytes(4096), "beside a DCA1000 capture.*--radar-config"),
        ([format_sdk_config(), format_sdk_config(4, 1)], bytes(4096), "differ.*--radar-config"),
        ([format_sdk_config(), format_sdk_config(4)], bytes(4096), "differ.*--radar-config"),
        ([format_sdk_config() + "lvdsStreamCfg -1 1 1 0"], bytes(4096), "lvdsStreamCfg"),
        ([format_sdk_config().replace("Mode 1", "Mode 3")], bytes(4096), "advanced frames"),
        ([format_sdk_config().replace("frameCfg", "%")], bytes(4096), "a frameCfg line"),
        ([format_sdk_config()], struct.pack("<II", 1, 1456) + bytes(4096), "packet headers"),
        ([format_sdk_config()], bytes(100), "at least 2 chirps, got 0"),
    ],
    ids=range(8),
)
def test_dca1000_rejection_names_the_cause(tmp_path, configs, data, message):
    (tmp_path / "data").mkdir()
    for index, config in enumerate(configs):
        (tmp_path / "data" / f"{index}.cfg").write_text(config)
    (tmp_path / "data" / "a.bin").write_bytes(data)
    with pytest.raises(TritflowError, match=message):
        open_recording(tmp_path / "data" / "a.bin")


def test_dca1000_reads_a_large_capture_in_bounded_memory(tmp_path):
    (tmp_path / "a.cfg").write_text(format_sdk_config())
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(2**33)
    tracemalloc.start()
    recording = open_recording(tmp_path / "a.bin")
    samples = recording.read(slice(2**24, 2**24 + 2**17))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (recording.sample_count, samples.shape) == (2**25, (2**17, 8))
    assert peak_bytes < 3 * samples.nbytes
