"""Speech recognition, to count the words that a synthesiser got wrong."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import torch
from transformers import pipeline

from ..audio.io import Waveform, resample
from ..model.kernels import choose_precision, pack
from ..text.tags import strip_tags
from .base import SAMPLING_RATE, Utterance, name_of
from .transcripts import Transcript, compare
from .windows import cut_at_pauses, divide_transcript, join, share_windows

SELECTING_RECOGNIZER = "openai/whisper-base"
REPORTING_RECOGNIZER = "openai/whisper-small"

_SHORTEST_SAMPLES = SAMPLING_RATE // 10
_SILENCE = 1e-4  # Whisper invents words for silence.
# Fast Mandarin comes near this rate. It ends the loops that Whisper falls into on laughter.
_TOKENS_PER_SECOND, _SPARE_TOKENS = 10, 10

type Transcribe = Callable[[Waveform, int], str]


class Recognizer:
    """Transcribes utterances and counts their errors.

    Args:
        model: The hub id or folder of any speech recogniser that transformers loads, or a function from
            `(audio, sampling_rate)` to text.
        pack: Let short clips of different texts share one of Whisper's 30-second windows. Several times faster, but
            a clip's transcript then depends a little on its neighbours. Other models have no window, and ignore it.
    """

    def __init__(
        self,
        model: str | Transcribe = REPORTING_RECOGNIZER,
        *,
        pack: bool = False,
        batch_size: int = 8,
        device: torch.device | str | None = None,
    ) -> None:
        self.model, self.pack, self.batch_size, self.device = model, pack, batch_size, device
        self.name = name_of(model) + (" (packed)" if pack else "")

    @cached_property
    def _pipeline(self) -> Any:
        loaded: Any = pipeline("automatic-speech-recognition", str(self.model), device=self.device, dtype=torch.float32)
        loaded.tokenizer.clean_up_tokenization_spaces = False  # Whisper's files ask for it, and it draws a warning.
        if loaded.type == "seq2seq_whisper" and loaded.device.type == "cpu" and _fits_float16(loaded.model):
            pack(loaded.model, choose_precision("auto", torch.float16, loaded.device))
        return loaded

    @property
    def _is_whisper(self) -> bool:
        return not callable(self.model) and self._pipeline.type == "seq2seq_whisper"

    @property
    def _spellings(self) -> Mapping[str, str] | None:
        return self._pipeline.tokenizer.english_spelling_normalizer if self._is_whisper else None

    def __call__(self, utterances: Sequence[Utterance]) -> list[Transcript]:
        transcripts: dict[int, Transcript] = {}
        for language in sorted({utterance.language for utterance in utterances}):
            chosen = {index: utterance for index, utterance in enumerate(utterances) if utterance.language == language}
            if self.pack and self._is_whisper:
                transcripts |= self._score_packed(chosen, language)
            alone = {index: utterance for index, utterance in chosen.items() if index not in transcripts}
            heard = self.transcribe([utterance.waveform for utterance in alone.values()], SAMPLING_RATE, language)
            for (index, utterance), text in zip(alone.items(), heard, strict=True):
                transcripts[index] = compare(utterance.text, text, self._spellings)
        return [transcripts[index] for index in range(len(utterances))]

    def transcribe(self, audios: Sequence[Waveform], sampling_rate: int, language: str | None = None) -> list[str]:
        """The words in mono waveforms of any length. Without a `language` code, Whisper detects it."""
        waveforms = [resample(np.asarray(audio, np.float32), sampling_rate, SAMPLING_RATE) for audio in audios]
        pieces = [
            (index, piece)
            for index, waveform in enumerate(waveforms)
            for piece in cut_at_pauses(waveform)
            if len(piece) >= _SHORTEST_SAMPLES and np.abs(piece).max() > _SILENCE
        ]
        heard: list[list[str]] = [[] for _ in audios]
        for batch in batched(pieces, self.batch_size, strict=False):
            texts = self._decode([piece for _, piece in batch], language)
            for (index, _), text in zip(batch, texts, strict=True):
                heard[index].append(text.strip())
        return [" ".join(parts) for parts in heard]

    def _score_packed(self, utterances: Mapping[int, Utterance], language: str) -> dict[int, Transcript]:
        """Leaves out the clips that share no window, and those where Whisper seems to have skipped or looped."""
        indices, clips = list(utterances), list(utterances.values())
        texts = [strip_tags(clip.text) for clip in clips]
        groups = [group for group in share_windows([len(clip.waveform) for clip in clips], texts) if len(group) > 1]
        windows = [join([clips[member].waveform for member in group]) for group in groups]
        transcripts = {}
        for group, heard in zip(groups, self.transcribe(windows, SAMPLING_RATE, language), strict=True):
            for member, part in zip(group, divide_transcript(heard, [texts[member] for member in group]), strict=True):
                if len(texts[member]) / 2 <= len(part) <= 2 * len(texts[member]):
                    transcripts[indices[member]] = compare(clips[member].text, part, self._spellings)
        return transcripts

    def _decode(self, waveforms: list[Waveform], language: str | None) -> list[str]:
        if callable(self.model):
            return [self.model(waveform, SAMPLING_RATE) for waveform in waveforms]
        options: dict[str, Any] = {}
        if self._pipeline.type.startswith("seq2seq"):
            seconds = max(map(len, waveforms)) / SAMPLING_RATE
            options = {"num_beams": 1, "max_length": round(_TOKENS_PER_SECOND * seconds) + _SPARE_TOKENS}
        if self._is_whisper:
            options["force_unique_generate_call"] = True
            if getattr(self._pipeline.model.generation_config, "is_multilingual", False):
                options |= {"language": language, "task": "transcribe"}
        rate = self._pipeline.feature_extractor.sampling_rate
        inputs = [resample(waveform, SAMPLING_RATE, rate) for waveform in waveforms]
        # Whisper pads every clip alike. In other models, padding to the batch's longest clip changes the words.
        outputs = self._pipeline(inputs, batch_size=len(inputs) if self._is_whisper else 1, **options)
        return [output["text"] for output in outputs]


def _fits_float16(model: torch.nn.Module) -> bool:
    """OpenAI trained Whisper in float16, so packing loses nothing. A fine-tuned copy may have more bits."""
    return all(torch.equal(weight, weight.half().float()) for weight in model.parameters())
