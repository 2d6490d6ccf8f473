"""Sound in the forms that recorders and editors save."""

import io

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from edge_ml import InputError
from edge_ml.data import read_recordings
from tests.data.test_wav_header import SAMPLES, wav

TONE = 0.25 * np.sin(np.arange(8000) * 2 * np.pi * 440 / 8000)


def encoded(samples, form, subtype=None, rate=8000):
    soundfile.write(stream := io.BytesIO(), samples, rate, subtype, format=form)
    return stream.getvalue()


@pytest.mark.parametrize(("name", "form"), [("a.flac", "FLAC"), ("a.AIFF", "AIFF"), ("a.wav", "WAVEX")])
def test_a_lossless_form_gives_the_counts_of_wav(read, name, form):
    recordings = read(encoded(SAMPLES, form), name=name)
    assert_array_equal(recordings.values[:, 0], SAMPLES)
    assert (recordings.rate_hz, recordings.are_sound_files) == (8000, True)


@pytest.mark.parametrize(
    ("name", "form", "subtype"),
    [("a.ogg", "OGG", None), ("a.opus", "OGG", "OPUS"), ("a.mp3", "MP3", None), ("a.wav", "WAV", "ULAW")],
)
def test_a_lossy_form_has_the_same_scale(read, name, form, subtype):
    recordings = read(encoded(TONE, form, subtype), name=name)
    assert (len(recordings.values), recordings.rate_hz, recordings.are_sound_files) == (8000, 8000, True)
    assert_allclose(recordings.values.std(), TONE.std() * 2**15, rtol=0.05)


def test_24_bits_in_a_word_of_32_are_read(read):
    words = (SAMPLES.astype("<i4") << 16).tobytes()
    assert_array_equal(read(wav(words, bits=24, align=4), name="a.wav").values[:, 0], SAMPLES)


def test_a_wrong_length_loses_no_sound_silently(read):
    flac = encoded(SAMPLES, "FLAC")
    with pytest.raises(InputError, match=r"a\.flac was never finished"):
        read(flac[:22] + bytes(4) + flac[26:], name="a.flac")
    adpcm = encoded(TONE, "WAV", "IMA_ADPCM")
    size = adpcm.index(b"data") + 4
    with pytest.raises(InputError, match="more sound than its header states"):
        read(adpcm[:size] + (256).to_bytes(4, "little") + adpcm[size + 4 :], name="a.wav")
    mp3 = encoded(np.append(np.resize(SAMPLES, 9000), np.zeros(200_000, np.int16)), "MP3", rate=44_100)
    with pytest.raises(InputError, match="more sound than its start states"):
        read(mp3[mp3.index(b"\xff\xfb", 4) :], name="a.mp3")  # without the frame that holds the length


def test_a_phones_form_is_refused_with_a_way_out(tmp_path):
    (tmp_path / "a b.m4a").write_bytes(b"\0\0\0\x18ftypM4A ")
    for data in (tmp_path, tmp_path / "a b.m4a"):
        with pytest.raises(InputError, match=r"ffmpeg -i 'a b\.m4a' 'a b\.wav'"):
            read_recordings(data)
    (tmp_path / "a b.wav").write_bytes(wav())
    assert len(read_recordings(tmp_path).values) == len(SAMPLES)
