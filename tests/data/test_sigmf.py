"""SigMF recordings and archives."""

import json
import tarfile

import pytest
import sigmf

from raw_recordings import (
    assert_samples,
    create_samples,
    list_data_files,
    open_recording,
)
from tritflow_common.errors import TritflowError


def write_sigmf(path, data, datatype, captures=({"core:sample_start": 0},), **fields):
    fields = {f"core:{name}": value for name, value in ({"sample_rate": 1000} | fields).items()}
    metadata = {
        "global": {"core:datatype": datatype, "core:version": "1.2.0"}
        | {name: value for name, value in fields.items() if value is not None},
        "captures": captures,
        "annotations": [],
    }
    path.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))
    path.with_name(fields.get("core:dataset", f"{path.name}.sigmf-data")).write_bytes(data)
    return path.with_suffix(".sigmf-meta")


SIGMF_TYPES = ["i8", "u8"] + [
    f"{name}_{order}"
    for name in ("f32", "f64", "i16", "u16", "i32", "u32")
    for order in ("le", "be")
]


@pytest.mark.parametrize("component_type", SIGMF_TYPES)
@pytest.mark.parametrize("prefix", "rc")
def test_sigmf_reads_every_datatype_and_channel(tmp_path, prefix, component_type):
    samples = create_samples(50, 3, is_complex=prefix == "c", max_magnitude=100)
    kind, bit_count = component_type[0], int(component_type[1:].partition("_")[0])
    dtype = f"{'>' if 'be' in component_type else '<'}{kind}{bit_count // 8}"
    data = (samples.view(float) + (2 ** (bit_count - 1) if kind == "u" else 0)).astype(dtype)
    path = write_sigmf(tmp_path / "a", data.tobytes(), prefix + component_type, num_channels=3)
    recording = open_recording(path)
    assert_samples(recording, samples[:, 0])
    assert recording.rate == 1000
    assert recording.full_scale == (None if kind == "f" else 2 ** (bit_count - 1))
    assert_samples(open_recording(path.with_suffix(".sigmf-data"), channel=2), samples[:, 2])
    with pytest.raises(TritflowError, match="--channel: expected 0 to 2"):
        open_recording(path, channel=3)


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"])
def test_sigmf_reads_the_library_s_archives(tmp_path, suffix):
    samples = create_samples(50)
    path = write_sigmf(tmp_path / "a", samples.view(float).astype("<i2").tobytes(), "ci16_le")
    (tmp_path / "out").mkdir()
    sigmf.fromfile(path).archive(tmp_path / "out" / f"a{suffix}")
    assert list_data_files(tmp_path / "out") == [f"a{suffix}"]
    assert_samples(open_recording(tmp_path / "out" / f"a{suffix}"), samples)


def test_sigmf_skips_the_header_of_each_capture(tmp_path):
    samples = create_samples(50)
    data = samples.astype("<c8")
    captures = [{"core:sample_start": start, "core:header_bytes": 5} for start in (0, 4)]
    stored = b"first" + data[:4].tobytes() + b"later" + data[4:].tobytes() + b"end"
    path = write_sigmf(
        tmp_path / "a", stored, "cf32_le", captures, dataset="a.wav", trailing_bytes=3
    )
    assert_samples(open_recording(path), samples)
    assert list_data_files(tmp_path) == ["a.sigmf-meta"]


def test_sigmf_takes_two_real_channels_as_iq_and_a_stream_as_chirps(tmp_path):
    samples = create_samples(100)
    data = samples.astype("<c8").tobytes()
    path = write_sigmf(tmp_path / "a", data, "rf32_le", num_channels=2)
    assert_samples(open_recording(path), samples)
    assert_samples(open_recording(path, channel=1), samples.imag)
    chirps = open_recording(path, samples_per_chirp=8)
    assert_samples(chirps, samples[:96].reshape(12, 8))
    assert chirps.rate == 125


def test_sigmf_names_what_is_missing_or_ambiguous(tmp_path):
    path = write_sigmf(tmp_path / "a", bytes(800), "cf32_le", sample_rate=None)
    with pytest.raises(TritflowError, match="--rate"):
        open_recording(path)
    assert open_recording(path, rate=250).rate == 250
    write_sigmf(tmp_path / "b", bytes(800), "cf32_le")
    with tarfile.open(tmp_path / "two.sigmf", "w") as archive:
        for member in tmp_path.glob("?.sigmf-*"):
            archive.add(member, member.name)
    with pytest.raises(TritflowError, match="one recording in the archive, got 2"):
        open_recording(tmp_path / "two.sigmf")
    (tmp_path / "a.sigmf-data").unlink()
    with pytest.raises(TritflowError, match=r"expected a\.sigmf-data"):
        open_recording(path)
