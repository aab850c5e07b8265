import struct
import sys

import numpy as np
import pytest
import soundfile

from tritflow.runtime.wav import read_wav_header
from tritflow_common.errors import TritflowError

SAMPLES = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
CONTAINERS = [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
DATA_SIZE_OFFSET = 40  # In a 16-bit PCM file with no optional chunks.


def write_wav(path, data_size=None, trailer=b""):
    soundfile.write(path, SAMPLES, 8000, "PCM_16")
    content = bytearray(path.read_bytes())
    if data_size is not None:
        struct.pack_into("<I", content, DATA_SIZE_OFFSET, data_size)
    path.write_bytes(content + trailer)
    return path


@pytest.mark.parametrize(("container", "endian"), CONTAINERS)
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_samples_match_libsndfile(tmp_path, monkeypatch, container, endian, subtype):
    path = tmp_path / "a.wav"
    soundfile.write(path, SAMPLES, 8000, subtype, endian, container)
    expected, _ = soundfile.read(path, dtype="float32")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    wav = read_wav_header(path)
    assert (wav.rate, wav.sample_count) == (8000, 3000)
    for span in (slice(0, 3000), slice(7, 90), slice(2990, 4000)):
        np.testing.assert_array_equal(wav.read_samples(span), expected[span], strict=True)


@pytest.mark.parametrize("subtype", ["ULAW", "IMA_ADPCM"])
def test_compressed_samples_need_soundfile(tmp_path, monkeypatch, subtype):
    path = tmp_path / "a.wav"
    soundfile.write(path, SAMPLES, 8000, subtype)
    expected, _ = soundfile.read(path, dtype="float32")
    np.testing.assert_array_equal(read_wav_header(path).read_samples(slice(5, 99)), expected[5:99])
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(TritflowError, match="need the soundfile package"):
        read_wav_header(path)


@pytest.mark.parametrize(("container", "endian"), CONTAINERS)
@pytest.mark.parametrize("missing_bytes", [1, 4, 5000])
def test_truncated_file_is_rejected(tmp_path, container, endian, missing_bytes):
    path = tmp_path / "a.wav"
    soundfile.write(path, SAMPLES, 8000, "PCM_16", endian, container)
    path.write_bytes(path.read_bytes()[:-missing_bytes])
    with pytest.raises(TritflowError, match="truncated: expected 12,000 bytes"):
        read_wav_header(path)


@pytest.mark.parametrize("data_size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_placeholder_size_reads_to_end_of_file(tmp_path, data_size):
    assert read_wav_header(write_wav(tmp_path / "a.wav", data_size)).sample_count == 3000


@pytest.mark.parametrize("name", [b"LIST", b"ID3\x04", bytes(4)])
def test_trailing_metadata_is_not_read_as_samples(tmp_path, name):
    path = write_wav(tmp_path / "a.wav", trailer=name + bytes(9000))
    assert read_wav_header(path).sample_count == 3000


def test_stale_size_is_rejected(tmp_path):
    with pytest.raises(TritflowError, match=r"expected 400 bytes of samples .* got 12,000"):
        read_wav_header(write_wav(tmp_path / "a.wav", 400))
