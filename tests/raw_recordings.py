"""Helpers for radars' own file formats. Each writer follows the maker's description."""

import json
import struct

import numpy as np

from tritflow.data import Preprocessing
from tritflow.runtime.directories import DirectoryListing
from tritflow.runtime.formats import open_file


def open_recording(path, **options):
    return open_file(path, Preprocessing().apply_options(**options))


def create_samples(*shape, is_complex=True, max_magnitude=2000):
    values = np.random.default_rng(0).integers(-max_magnitude, max_magnitude, (*shape, 2))
    return values[..., 0] + 1j * values[..., 1] if is_complex else values[..., 0].astype(float)


def assert_samples(recording, expected, atol=0.0):
    assert (recording.sample_count, recording.iq) == (len(expected), np.iscomplexobj(expected))
    for span in slice(None), slice(3, 7), slice(5, 5), slice(len(expected) - 2, 10**9):
        samples = recording.read(span)
        assert samples.dtype == (np.complex64 if recording.iq else np.float32)
        assert samples.shape == expected[span].shape
        np.testing.assert_allclose(samples, expected[span], rtol=0, atol=atol)


def list_data_files(root):
    listing = DirectoryListing(root)
    return [listing.get_relative_name(path) for path in listing.data_files]


def write_infineon_gui(path, frames, frame_numbers=None, **overrides):
    """`frames` is frames x chirps x receivers x samples, in counts around mid-scale."""
    _, chirp_count, receiver_count, length = frames.shape
    header = {
        **{"Num_Tx_Antennas": 1, "Num_Rx_Antennas": receiver_count, "Mask_Tx_Antennas": 1},
        **{"Mask_Rx_Antennas": 2**receiver_count - 1, "Are_Rx_Antennas_Interleaved": 0},
        **{"Modulation_Type_Enum": 1, "Chirp_Shape_Enum": 0, "Lower_RF_Frequency_kHz": 24e6},
        **{"Upper_RF_Frequency_kHz": 24.2e6, "Sampling_Frequency_kHz": 2.0},
        **{"ADC_Resolution_Bits": 12, "Are_ADC_Samples_Normalized": 0, "Data_Format_Enum": 1},
        **{"Chirps_per_Frame": chirp_count, "Samples_per_Chirp": length, "Samples_per_Frame": 0},
        **{"Chirp_Time_sec": 3e-4, "Pulse_Repetition_Time_sec": 5e-4, "Frame_Period_sec": 0.125},
    } | overrides
    data_format = header["Data_Format_Enum"]
    stored = np.zeros((*frames.shape[:2], receiver_count * length * (2 if data_format else 1)))
    for receiver, sample, part in np.ndindex(receiver_count, length, 2 if data_format else 1):
        if header["Are_Rx_Antennas_Interleaved"]:
            index = (part * length + sample) * receiver_count + receiver
            index = 2 * (sample * receiver_count + receiver) + part if data_format == 2 else index
        else:
            index = ((2 if data_format else 1) * receiver + part) * length + sample
            index = 2 * (receiver * length + sample) + part if data_format == 2 else index
        stored[..., index] = (frames.real, frames.imag)[part][..., receiver, sample] + 2048
    if header["Are_ADC_Samples_Normalized"]:
        stored /= 4096
    numbered = zip(frame_numbers or range(33, 33 + len(frames)), stored, strict=True)
    if path.suffix == ".bin":
        data = struct.pack(">4sfi7i3f6i3f", b"IFRB", 1, 88, *header.values())
        data += b"".join(struct.pack(">i", k) + v.astype(">f4").tobytes() for k, v in numbered)
        path.write_bytes(data)
        return path
    lines = ["IFRT", "## Modulation_Type_Enum_Def = {DOPPLER = 0, FMCW = 1}", "# Version = 1.0"]
    lines += [*(f"# {key} = {value}" for key, value in header.items()), ""]
    for number, values in numbered:
        lines += [f"# Frame_Number = {number}", *map(str, values.ravel())]
    path.write_text("\n".join(lines))
    return path


def write_infineon_directory(directory, frames):
    device = directory / "RadarIfxAvian_00"
    device.mkdir(parents=True)
    np.save(device / "radar.npy", (frames + 2048).astype(np.uint16))
    shape = {
        **{"num_chirps_per_frame": frames.shape[2], "num_samples_per_chirp": frames.shape[3]},
        **{"chirp_repetition_time_s": 5e-4, "frame_repetition_time_s": 0.1, "sample_rate_Hz": 2e6},
        **{"start_frequency_Hz": 58e9, "end_frequency_Hz": 63e9, "rx_antennas": [1, 2, 3]},
    }
    (device / "config.json").write_text(json.dumps({"device_config": {"fmcw_single_shape": shape}}))
    for path in directory / "meta.json", device / "meta.json", device / "radar_timestamp.csv":
        path.write_text("1")
    return device / "radar.npy"
