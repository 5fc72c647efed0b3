"""The body of `POST /v1/audio/speech`: OpenAI's fields, ours, and the server's limits on them."""

import base64
import math
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from ..model.stepping import check_range
from ..pipeline.text_to_speech import BATCH_SIZE
from ..pipeline.voices import read_saved_voice, saved_voices

MODELS = ("ditar", "tts-1", "tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15")
DEFAULT_VOICES = (
    "default", "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer",
    "verse",
)  # fmt: skip
_PASSED_ON = {"seed", "guidance_scale", "noise_scale", "num_inference_steps", "best_of", "adaptive", "allow_incomplete"}
_MOST_JSON_BYTES_PER_CHARACTER = 12


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    max_text_length: int = _limit(4096, "characters in input, and in voice_text")
    max_upload_mb: int = _limit(10, "megabytes in an uploaded voice prompt")
    max_requests: int = _limit(64, "requests that are running or waiting")
    max_best_of: int = _limit(8, "the largest best_of")
    max_inference_steps: int = _limit(64, "the largest num_inference_steps")
    batch_size: int = _limit(BATCH_SIZE, "sentences to generate at once")
    client_timeout: int = _limit(60, "seconds that a client may take to send its request, or may stop reading")

    def __post_init__(self) -> None:
        for limit in fields(self):
            check_range(limit.name, getattr(self, limit.name), 1, math.inf, Integral)

    @property
    def max_body_bytes(self) -> int:
        texts = 2 * self.max_text_length * _MOST_JSON_BYTES_PER_CHARACTER
        return self.max_upload_mb * 10**6 * 4 // 3 + texts + 10_000


class VoiceId(BaseModel, extra="forbid"):
    id: str


class SpeechRequest(BaseModel, extra="forbid", strict=True):
    input: str
    model: str = MODELS[0]
    voice: str | VoiceId = DEFAULT_VOICES[0]
    response_format: Literal["mp3", "opus", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] | None = None
    speed: float | None = None
    instructions: str | None = None

    voice_audio: str | None = None
    voice_text: str | None = None
    seed: int | None = None
    guidance_scale: float | None = None
    noise_scale: float | None = None
    num_inference_steps: int | None = None
    best_of: int | None = None
    adaptive: bool | None = None
    allow_incomplete: bool | None = None

    @classmethod
    def parse(cls, body: bytes, limits: Limits) -> Self:
        """Raises `ValueError` for what the server cannot honour. The pipeline checks the rest."""
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])[:80] if first["loc"] else "The body"
            known = f". The fields are {', '.join(cls.model_fields)}" if first["type"] == "extra_forbidden" else ""
            raise ValueError(f"{name}: {first['msg']}{known}.") from None
        request._check(limits)
        return request

    def _check(self, limits: Limits) -> None:
        if self.model not in MODELS:
            raise ValueError(f"There is no model {self.model[:80]!r}. Use one of {', '.join(MODELS)}.")
        if self.speed not in (None, 1):
            raise ValueError(f"speed is {self.speed}, but the model has only one pace. Use 1, or leave it out.")
        if self.instructions:
            raise ValueError("The model cannot follow instructions. Leave them out, and put tags like [sigh] in input.")
        for name, text in (("input", self.input), ("voice_text", self.voice_text or "")):
            if len(text) > limits.max_text_length:
                raise ValueError(f"{name} has {len(text):,} characters. Send at most {limits.max_text_length:,}.")
        for name, limit in (("best_of", limits.max_best_of), ("num_inference_steps", limits.max_inference_steps)):
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 1, limit, Integral)

    def options(self, limits: Limits) -> dict[str, Any]:
        """The pipeline's options. `voice` is never a string, which the pipeline would try as a path."""
        voice, saved_text = self._voice(limits)
        text = saved_text if self.voice_text is None else self.voice_text
        return self.model_dump(include=_PASSED_ON, exclude_none=True) | {"voice": voice, "voice_text": text}

    def _voice(self, limits: Limits) -> tuple[Any, str | None]:
        name, saved = (self.voice if isinstance(self.voice, str) else self.voice.id).lower(), saved_voices()
        if self.voice_audio is not None:
            if name not in DEFAULT_VOICES:
                raise ValueError(f"voice_audio would replace the voice {name[:80]!r}. Set voice to 'default'.")
            return _decode_upload(self.voice_audio, limits.max_upload_mb), None
        if name in saved:
            return read_saved_voice(name)
        if name in DEFAULT_VOICES:
            return None, None
        raise ValueError(
            f"There is no voice {name[:80]!r}. Use one of {', '.join(voice_names())}, or upload one as voice_audio."
        )


def voice_names() -> list[str]:
    return list(dict.fromkeys([*saved_voices(), *DEFAULT_VOICES]))


def _decode_upload(encoded: str, max_mb: int) -> bytes:
    try:
        audio = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise ValueError("voice_audio must be the bytes of an audio file in base64, not a path or a URL.") from None
    if len(audio) > max_mb * 10**6:
        raise ValueError(f"voice_audio has {len(audio):,} bytes. Send a prompt of at most {max_mb} MB.")
    return audio
