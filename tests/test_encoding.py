import io
import wave

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.audio.encoding import FORMATS, Encoder


def tone(rate, seconds=3):
    return np.float32(0.4 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate))


def encode(pieces, name, rate, streamed):
    encoder = Encoder(name, rate, streamed)
    return [*map(encoder.push, pieces), encoder.finish()]


def decode(data, name):
    if name == "pcm":
        return np.frombuffer(data, "<i2") / 32768, 24_000
    return soundfile.read(io.BytesIO(data))


@pytest.mark.parametrize("rate", [8_000, 44_100])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_tone_keeps_its_length_pitch_and_level(name, streamed, rate):
    parts = encode(np.array_split(tone(rate), 6), name, rate, streamed)
    assert (sum(map(len, parts[:-1])) > len(parts[-1])) == streamed
    if name == "flac" and streamed:  # libsndfile cannot read it. All but STREAMINFO must be as in the whole file.
        assert b"".join(parts)[42:] == encode([tone(rate)], name, rate, False)[-1][42:]
        return
    audio, new_rate = decode(b"".join(parts), name)
    padding_seconds = 0.15 if name == "mp3" and streamed else 0.001
    assert 2.999 < len(audio) / new_rate < 3 + padding_seconds
    assert np.abs(np.fft.rfft(audio)).argmax() * new_rate / len(audio) == pytest.approx(440, abs=1)
    assert audio.std() == pytest.approx(0.4 / 2**0.5, rel=0.1)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.integers(0, 8000), max_size=6), st.sampled_from(["wav", "pcm", "flac"]))
def test_the_stream_does_not_depend_on_where_the_audio_is_cut(cuts, name):
    audio = tone(8000, 1)
    assert b"".join(encode(np.split(audio, sorted(cuts)), name, 8000, True)) == b"".join(
        encode([audio], name, 8000, True)
    )


def test_the_standard_library_reads_a_streamed_wav_and_loud_samples_clip():
    with wave.open(io.BytesIO(b"".join(encode([np.float32([2, -2, 0])], "wav", 8000, True)))) as file:
        assert np.frombuffer(file.readframes(100), "<i2").tolist() == [32767, -32767, 0]


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match=r"'aac'.*wav, flac"):
        Encoder("aac", 8000, False)
