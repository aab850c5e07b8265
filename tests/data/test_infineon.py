"""The files of Infineon's Radar GUI and SDK."""

import numpy as np
import pytest

from raw_recordings import (
    assert_samples,
    create_samples,
    list_data_files,
    open_recording,
    write_infineon_directory,
    write_infineon_gui,
)
from tritflow.runtime.chirps import Bursts
from tritflow_common.errors import TritflowError


@pytest.mark.parametrize("name", ["a.raw.txt", "a.raw.bin"])
@pytest.mark.parametrize("data_format", [0, 1, 2])
@pytest.mark.parametrize("is_interleaved", [0, 1])
def test_infineon_gui_file_in_every_layout(tmp_path, name, data_format, is_interleaved):
    frames = create_samples(3, 4, 2, 8, is_complex=data_format > 0)
    layout = {"Data_Format_Enum": data_format, "Are_Rx_Antennas_Interleaved": is_interleaved}
    recording = open_recording(write_infineon_gui(tmp_path / name, frames, **layout), channel=1)
    assert_samples(recording, frames[:, :, 1].reshape(12, 8))
    assert (recording.rate, recording.full_scale, recording.chirp.bandwidth) == (32, 2048, 2e8)
    assert recording.bursts == Bursts(4, pytest.approx(2000))


@pytest.mark.parametrize("shape", [2, 3])
def test_infineon_triangular_sweep_is_rejected(tmp_path, shape):
    frames = create_samples(3, 4, 2, 8)
    path = write_infineon_gui(tmp_path / "a.raw.txt", frames, Chirp_Shape_Enum=shape)
    with pytest.raises(TritflowError, match=f"Chirp_Shape_Enum: expected 0 or 1.*got {shape}"):
        open_recording(path)


def test_infineon_doppler_file_keeps_time_over_dropped_and_incomplete_frames(tmp_path):
    frames = create_samples(4, 1, 2, 16)
    path = write_infineon_gui(
        *(tmp_path / "a.raw", frames, [5, 7, 8, 9]),
        Modulation_Type_Enum=0,
        Are_ADC_Samples_Normalized=1,
    )
    text = path.read_text()
    path.write_text(text[:-100])
    recording = open_recording(path)
    assert_samples(recording, frames[[0, 0, 1, 2], 0, 0].ravel() / 4096)
    assert (recording.duration, recording.bursts, recording.chirp) == (0.5, Bursts(16, 2000), None)
    path.write_text(text.replace("Frame_Number = 8\n", "Frame_Number = 8\n0.5\n"))
    with pytest.raises(TritflowError, match="frame 8: expected 64 values from the header, got 65"):
        open_recording(path)


def test_infineon_recording_has_its_directory_s_name_at_any_depth(tmp_path):
    write_infineon_directory(tmp_path / "walk" / "night", np.zeros((2, 1, 4, 8)))
    assert list_data_files(tmp_path) == ["walk/night"]
    assert list_data_files(tmp_path / "walk") == ["night"]
    assert list_data_files(tmp_path / "walk" / "night") == ["night"]


def test_infineon_directory_is_one_recording(tmp_path, caplog):
    frames = create_samples(5, 3, 4, 8, is_complex=False)
    path = write_infineon_directory(tmp_path / "walk" / "P01_record", frames)
    recording = open_recording(path, channel=2)
    assert_samples(recording, frames[:, 2].reshape(20, 8))
    assert (recording.rate, recording.bursts) == (40, Bursts(4, 2000))
    assert (recording.chirp.bandwidth, recording.chirp.carrier_frequency) == (5e9, 60.5e9)
    assert list_data_files(tmp_path) == ["walk/P01_record"]
    assert not caplog.records
    config = path.with_name("config.json").rename(tmp_path / "other.json")
    with pytest.raises(TritflowError, match=r"config\.json.*--radar-config"):
        open_recording(path)
    assert open_recording(path, radar_config=config).rate == 40
    np.save(path, frames[..., :6])
    with pytest.raises(TritflowError, match=r"x 4 x 8 numbers.*got 5 x 3 x 4 x 6"):
        open_recording(path, radar_config=config)
