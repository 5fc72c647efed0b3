"""Encoding mono audio piece by piece, into a file or into bytes that can leave before the rest is made."""

import io
import os
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import soundfile
import soxr

from .io import Waveform, to_pcm16

_UNKNOWN_SIZE = b"\xff" * 4


@dataclass(frozen=True)
class Format:
    """`options` are soundfile's. `rates` are those that the format takes, rising; without any, it takes all."""

    media_type: str
    options: dict[str, Any]
    rates: list[int] = field(default_factory=list)

    def rate_for(self, sampling_rate: int) -> int:
        higher = (rate for rate in self.rates if rate >= sampling_rate)
        return next(higher, max(self.rates, default=sampling_rate))


_OPUS = Format("audio/ogg", {"format": "OGG", "subtype": "OPUS"}, [8_000, 12_000, 16_000, 24_000, 48_000])
FORMATS = {
    "wav": Format("audio/wav", {"format": "WAV"}),
    "flac": Format("audio/flac", {"format": "FLAC"}),
    # A stream has no header with its length. Players work that out from the bit rate, so it has to be constant.
    "mp3": Format(
        "audio/mpeg",
        {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.6},
        [16_000, 22_050, 24_000, 32_000, 44_100, 48_000],
    ),
    "opus": _OPUS,
    "ogg": _OPUS,
    # Nothing in it tells the rate, so it is always the one that OpenAI's clients expect.
    "pcm": Format("audio/pcm", {"format": "RAW", "subtype": "PCM_16", "endian": "LITTLE"}, [24_000]),
}


class AudioWriter:
    """Writes one of `FORMATS` to a path or a seekable file, at the nearest rate that the format takes."""

    def __init__(self, file: Any, format_name: str, sampling_rate: int) -> None:
        if format_name not in FORMATS:
            raise ValueError(f"There is no audio format {format_name!r}. Choose one of {', '.join(FORMATS)}.")
        rate = FORMATS[format_name].rate_for(sampling_rate)
        self._resampler = None if rate == sampling_rate else soxr.ResampleStream(sampling_rate, rate, 1)
        self._file = soundfile.SoundFile(file, "w", rate, 1, **FORMATS[format_name].options)

    def write(self, waveform: Waveform, last: bool = False) -> None:
        if self._resampler:
            waveform = self._resampler.resample_chunk(waveform, last)
        self._file.write(to_pcm16(waveform))

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self.write(np.zeros(0, np.float32), last=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Encoder(AudioWriter):
    """Audio to bytes: join what each `push` returns, and then `finish`.

    When `streamed`, bytes leave as soon as they exist, and so no header states the length. Otherwise all come last.
    """

    def __init__(self, format_name: str, sampling_rate: int, streamed: bool) -> None:
        self._sink = _Pipe() if streamed else io.BytesIO()
        super().__init__(self._sink, format_name, sampling_rate)
        if isinstance(self._sink, _Pipe) and format_name == "wav":  # Players would believe libsndfile's zeros.
            self._sink.unread[4:8] = self._sink.unread[-4:] = _UNKNOWN_SIZE

    def push(self, waveform: Waveform) -> bytes:
        self.write(waveform)
        return self._sink.take() if isinstance(self._sink, _Pipe) else b""

    def finish(self) -> bytes:
        self.close()
        return self._sink.take() if isinstance(self._sink, _Pipe) else self._sink.getvalue()


class _Pipe:
    """A file that forgets what was taken from it. libsndfile goes back to rewrite headers; that is dropped."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self._position = self._size = 0

    def write(self, data: bytes) -> int:
        self.unread += data[self._size - self._position :]
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]

    def tell(self) -> int:
        return self._position

    def take(self) -> bytes:
        data, self.unread = bytes(self.unread), bytearray()
        return data
