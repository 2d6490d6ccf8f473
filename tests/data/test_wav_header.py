import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml import InputError
from edge_ml.data import read_recordings

SAMPLES = np.random.default_rng(0).integers(-30000, 30000, 800).astype("<i2")
BODY = SAMPLES.tobytes()
TAGS = b"LIST" + struct.pack("<I", 16) + b"INFOISFT\4\0\0\0rec\0"


def wav(body=BODY, riff=None, data=None, after=b"", channels=1, bits=16, align=None, rate=8000, byte_rate=None):
    align = channels * bits // 8 if align is None else align
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, byte_rate or rate * align, align, bits)
    rest = b"WAVE" + form + b"data" + struct.pack("<I", len(body) if data is None else data) + body + after
    return b"RIFF" + struct.pack("<I", len(rest) if riff is None else riff) + rest


@pytest.mark.parametrize("after", [b"", TAGS])
@pytest.mark.parametrize(
    ("riff", "data"),
    [(36, 0), (0, 0), (436, 400), (None, 800), (None, 1600 - 44), (None, 1644), (2**32 - 1, 2**32 - 1)],
)
def test_all_samples_are_read_whatever_the_sizes_say(read, riff, data, after):
    recordings = read(wav(riff=riff, data=data, after=after), name="a.wav")
    assert_array_equal(recordings.values[:, 0], SAMPLES)
    (note,) = recordings.decisions
    assert "a.wav" in note


@pytest.mark.parametrize(
    "content",
    [
        wav(after=TAGS),
        wav(after=TAGS)[:-5],
        wav(after=b"ours\3\0\0\0abc\0" + TAGS),
        wav() + b"TAG" + b"a title".ljust(125),
        wav() + b"ID3\3\0\0\0\0\0\x10" + bytes(range(16)),
        wav() + bytes(404),
        wav() + b"\xff" * 404,
        wav(riff=0),
    ],
    ids=["tags", "cut tags", "unknown chunk", "id3v1", "id3v2", "zeros", "erased flash", "no riff size"],
)
def test_what_follows_the_samples_is_no_sound(read, content):
    recordings = read(content, name="a.wav")
    assert_array_equal(recordings.values[:, 0], SAMPLES)
    assert not recordings.decisions


@pytest.mark.parametrize(("channels", "bits", "rows"), [(1, 16, 799), (2, 16, 399), (1, 24, 533), (1, 8, 1599)])
def test_a_file_that_is_cut_within_a_sample_gives_the_whole_ones(read, channels, bits, rows):
    whole = wav(BODY + bytes(8), channels=channels, bits=bits)
    recordings = read(whole[:-9], name="a.wav")
    assert_array_equal(recordings.values, read(whole, name="a.wav").values[:rows])
    assert "is cut off" in recordings.decisions[0]


def test_a_wrong_byte_rate_is_noted(read):
    recordings = read(wav(byte_rate=8000), name="a.wav")
    assert (len(recordings.values), recordings.rate_hz) == (800, 8000)
    assert "byte rate" in recordings.decisions[0]


def test_rf64_takes_its_size_from_its_own_chunk(read):
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, 1672, 1600, 800, 0)
    recordings = read(b"RF64\xff\xff\xff\xffWAVE" + sizes + wav(data=2**32 - 1)[12:], name="a.wav")
    assert_array_equal(recordings.values[:, 0], SAMPLES)
    assert not recordings.decisions


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (wav(align=4), "takes 2 bytes, but the block align is 4"),
        (wav(channels=2, align=2), "takes 4 bytes, but the block align is 2"),
        (wav(align=0), "block align is 0"),
        (wav(channels=0), "gives 0 as"),
        (wav(rate=0), "gives 0 as"),
        (bytes(44) + BODY, "blank header"),
        (wav()[:30], "cut off or damaged in its header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_cannot_be_trusted_is_refused_by_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"a\.wav.*{cause}"):
        read(content, name="a.wav")


def test_many_mended_files_give_few_notes(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.wav").write_bytes(wav(data=0))
    recordings = read_recordings(tmp_path)
    assert len(recordings.values) == 8000
    assert recordings.decisions[3:] == ["Other such faults in the headers of WAV files were mended too: 7."]
