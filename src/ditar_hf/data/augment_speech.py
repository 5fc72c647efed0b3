"""Examples spoken by one of our checkpoints or by an OpenAI-compatible speech endpoint."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ..audio.io import Waveform, read_audio
from ..text.spellings import match_labels
from ..text.tags import TAG_PATTERN, strip_tags
from .augment import Example, digest
from .placement import Position, add_tags, split_words

ENDPOINT_SAMPLING_RATE = 24_000
CONTEXT_WORDS = range(2, 31)

type Speak = Callable[[str, str, int], tuple[Waveform, int]]
"""Canonical text, a voice and a seed, to audio and its sampling rate."""


class Synthesis:
    """Has `speak` say a tag in a sentence drawn from `sentences`, with `voices` taking turns.

    Args:
        name: The synthesiser's name, which each row's `speaker` starts with.
        settings: Whatever else changes its audio.
    """

    def __init__(
        self, speak: Speak, name: str, sentences: Iterable[str], voices: Sequence[str] = ("",), settings: str = ""
    ) -> None:
        contexts = dict.fromkeys(strip_tags(match_labels(sentence)[0]) for sentence in sentences)
        self.contexts = [text for text in contexts if len(split_words(text)) in CONTEXT_WORDS]
        if not self.contexts:
            raise ValueError(f"No sentence has {CONTEXT_WORDS[0]} to {CONTEXT_WORDS[-1]} words or Chinese characters.")
        self.speak, self.name, self.voices = speak, name, list(voices)
        self.identity = digest(name, settings, self.contexts, self.voices)

    def __call__(self, tag: str, position: Position, turn: int, rng: np.random.Generator) -> Example:
        text = add_tags(split_words(self.contexts[rng.integers(len(self.contexts))]), 1, rng, [tag], position)
        voice = self.voices[turn % len(self.voices)]
        audio, sampling_rate = self.speak(text, voice, int(rng.integers(2**31)))
        return Example(text, f"{self.name}:{voice}" if voice else self.name, audio, sampling_rate)


def pipeline_speaker(tts: Callable[..., Mapping[str, Any]], **options: Any) -> Speak:
    """Speak with a pipeline. Speech that is cut off or runs on counts as a failed attempt."""

    def speak(text: str, voice: str, seed: int) -> tuple[Waveform, int]:
        output = tts(text, **options | {"seed": seed, "allow_incomplete": True} | ({"voice": voice} if voice else {}))
        if not output["complete"]:
            raise ValueError(f"The speech for {text!r} was cut off or ran on.")
        return output["audio"], output["sampling_rate"]

    return speak


def endpoint_speaker(
    base_url: str,
    model: str,
    api_key: str | None = None,
    spellings: Mapping[str, str] | None = None,
    retries: int = 2,
    timeout_seconds: float = 120,
) -> Speak:
    """Speak through `POST {base_url}/audio/speech`. `spellings` has the tags that the endpoint writes its own way.

    Only `api_key` is sent, never OPENAI_API_KEY: the endpoint may be anyone's.
    """
    import openai

    if urlsplit(base_url).scheme not in ("http", "https") or not urlsplit(base_url).hostname:
        raise ValueError(f"base_url is {base_url!r}, but must start with http:// or https:// and name a host.")
    client = openai.OpenAI(base_url=base_url, api_key=api_key or "none", max_retries=retries, timeout=timeout_seconds)
    client.organization = client.project = None  # The client takes these from the environment too.
    spelled = dict(spellings or {})

    def speak(text: str, voice: str, seed: int) -> tuple[Waveform, int]:
        text = TAG_PATTERN.sub(lambda tag: spelled.get(tag[1], tag[0]), text)
        try:  # The client itself waits and retries after a lost connection, a rate limit or a server error.
            response = client.audio.speech.create(model=model, voice=voice, input=text, response_format="wav")
        except (openai.BadRequestError, openai.UnprocessableEntityError, openai.InternalServerError) as error:
            raise ValueError(f"The endpoint did not speak {text!r}: {error}") from error
        except openai.APIError as error:
            raise ConnectionError(
                f"The endpoint failed: {error} Finished rows are kept; run again to resume."
            ) from error
        return read_audio(response.content, ENDPOINT_SAMPLING_RATE), ENDPOINT_SAMPLING_RATE

    return speak
