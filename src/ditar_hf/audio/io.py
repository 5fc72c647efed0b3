"""Reading, resampling and writing mono audio."""

import io
import math
import os
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

type Waveform = NDArray[np.float32]

_MOST_SAMPLES_PER_SECOND = 8 * 96_000  # A small compressed file could otherwise decode to gigabytes.


def resample(waveform: Waveform, source_rate: int, target_rate: int) -> Waveform:
    return waveform if source_rate == target_rate else soxr.resample(waveform, source_rate, target_rate)


def read_audio(source: str | os.PathLike[str] | bytes, sampling_rate: int, max_seconds: float = math.inf) -> Waveform:
    """A WAV, FLAC, MP3 or OGG file, or its bytes, as mono at `sampling_rate`. One that is too long is not decoded."""
    name = "The audio" if isinstance(source, bytes) else f"'{source}'"
    if not isinstance(source, bytes) and not Path(source).is_file():
        raise FileNotFoundError(f"There is no audio file at {name}.")
    try:
        with soundfile.SoundFile(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
            if (seconds := file.frames / file.samplerate) > max_seconds:
                raise ValueError(f"{name} lasts {seconds:.1f} s, but the limit is {max_seconds:g} s. Give less of it.")
            if file.frames * file.channels > max_seconds * _MOST_SAMPLES_PER_SECOND:
                raise ValueError(f"{name} has {file.channels} channels at {file.samplerate} Hz. Give it as mono.")
            return resample(file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate, sampling_rate)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{name} is not readable as WAV, FLAC, MP3 or OGG: {error.error_string}") from error


def to_pcm16(waveform: Waveform) -> NDArray[np.int16]:
    return np.rint(waveform.clip(-1, 1) * 32767).astype(np.int16)


def write_audio(path: str | os.PathLike[str], waveform: Waveform, sampling_rate: int) -> None:
    """Write the format that the file's suffix names."""
    try:
        soundfile.write(path, waveform.clip(-1, 1), sampling_rate)
    except (soundfile.LibsndfileError, TypeError) as error:
        raise ValueError(
            f"Cannot write '{path}'. Name a .wav, .flac, .mp3 or .ogg file in a writable folder."
        ) from error
