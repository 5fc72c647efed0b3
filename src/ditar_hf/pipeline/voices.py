"""Voice prompts as users give them: files, arrays and saved names."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import constants
from safetensors import safe_open
from safetensors.numpy import save_file

from ..audio.io import Waveform, read_audio, resample
from ..model.codecs.base import Codec
from ..model.processing_ditar import DiTARProcessor
from ..model.voice import Voice
from ..text.language import HAN_PATTERN
from ..text.tags import strip_tags

MIN_PROMPT_SECONDS = 0.5
LETTERS_PER_SECOND = 1.5, 30.0  # Beyond the slowest and the fastest speech. A Chinese character counts as three.
_CACHED_VOICES = 32
_NAME = re.compile(r"[^\W_][\w-]{0,63}")


def voices_folder() -> Path:
    return Path(os.environ.get("DITAR_VOICES") or Path(constants.HF_HOME, "ditar", "voices"))


def saved_voices() -> list[str]:
    return sorted(file.stem for file in voices_folder().glob("*.safetensors"))


class Voices:
    """Checks and encodes prompts for one checkpoint, and remembers the latest."""

    def __init__(
        self, codec: Codec, processor: DiTARProcessor, patch_size: int, transcribe: Callable[[Waveform, int], str]
    ) -> None:
        self.codec, self.processor, self.patch_size, self.transcribe = codec, processor, patch_size, transcribe
        self._cache: dict[tuple[bytes, str | None], Voice] = {}

    def load(self, source: Any, text: str | None) -> Voice | None:
        if source is None and text is not None:
            raise ValueError("voice_text is the transcript of a voice prompt, so give voice too.")
        if source is None or isinstance(source, Voice):
            return source
        waveform, text = self._read(source, text)
        key = hashlib.sha256(waveform.tobytes()).digest(), text
        voice = self._cache.get(key) or self._encode(waveform, text)
        others = [item for item in list(self._cache.items()) if item[0] != key]
        self._cache = dict([*others[1 - _CACHED_VOICES :], (key, voice)])  # Replaced whole, for other threads.
        return voice

    def save(self, name: str, source: Any, text: str | None, overwrite: bool) -> Path:
        """Keep the audio, not its latents, so that every checkpoint can use it."""
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a voice. Use up to 64 letters, digits, '-' and '_'.")
        if (file := _file_of(name)).exists() and not overwrite:
            raise FileExistsError(f"A voice named {name!r} is already saved. Choose another name, or overwrite it.")
        waveform, text = self._read(source, text)
        text = self._encode(waveform, text).text
        metadata = {"format_version": "1", "sampling_rate": str(self.codec.input_sampling_rate), "text": text or ""}
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file({"audio": waveform}, file, metadata)
        return file

    def _read(self, source: Any, text: str | None) -> tuple[Waveform, str | None]:
        rate, limit = self.codec.input_sampling_rate, self.processor.max_prompt_seconds
        if isinstance(source, str) and _NAME.fullmatch(source) and not Path(source).is_file():
            source, saved_text = read_saved_voice(source)
            text = saved_text if text is None else text
        if isinstance(source, str | os.PathLike | bytes):
            waveform = read_audio(source, rate, max_seconds=limit)
        else:
            waveform = _from_array(source, rate)
        if not MIN_PROMPT_SECONDS <= (seconds := len(waveform) / rate) <= limit:
            raise ValueError(
                f"The voice prompt lasts {seconds:.1f} s, but this checkpoint takes {MIN_PROMPT_SECONDS} to "
                f"{limit:g} s. Give a sentence or two, and cut the transcript to match."
            )
        if not np.isfinite(waveform).all() or not 1e-3 < np.abs(waveform).max() < 4:
            raise ValueError("The voice prompt is silent or damaged. Its samples must be finite and within -1 to 1.")
        return np.ascontiguousarray(waveform), text

    def _encode(self, waveform: Waveform, text: str | None) -> Voice:
        rate = self.codec.input_sampling_rate
        is_continued = text is not None or not self.processor.reference_token_ids
        patches = Voice.encode(
            torch.tensor(waveform), "" if is_continued else None, self.codec, self.patch_size
        ).patches
        self._check_speaker(patches)
        if not is_continued:
            return Voice(patches)
        text = self.transcribe(waveform, rate) if text is None else text
        try:
            self.processor.encode_text(text := self.processor.clean(text), normalize=False)
        except ValueError as error:
            raise ValueError(f"voice_text must be what the voice prompt says. {error}") from error
        letters = sum(map(str.isalnum, words := strip_tags(text))) + 2 * len(HAN_PATTERN.findall(words))
        if not LETTERS_PER_SECOND[0] <= letters / (seconds := len(waveform) / rate) <= LETTERS_PER_SECOND[1]:
            raise ValueError(
                f"voice_text has {letters} letters, which cannot be what {seconds:.1f} s of audio says. Give the exact "
                "transcript, or leave it out to have the prompt transcribed."
            )
        return Voice(patches, text)

    def _check_speaker(self, patches: torch.Tensor) -> None:
        if not (known := self.processor.known_voices):
            return
        offsets = patches.mean((0, 1)) - torch.tensor([voice["mean"] for voice in known["speakers"]])
        distances = (offsets @ torch.tensor(known["whitening"])).norm(dim=1)
        if (distances > torch.tensor([voice["radius"] for voice in known["speakers"]])).all():
            raise ValueError(
                "This checkpoint is too small to clone a stranger, and the prompt is not a plain sentence, without "
                "tags, in a voice that it was trained on. To clone, use an imported checkpoint (ditar speak --model "
                "openbmb/VoxCPM2), or fine-tune this one on the voice with examples/sft.py."
            )


def _file_of(name: str) -> Path:
    return voices_folder() / f"{name.lower()}.safetensors"


def read_saved_voice(name: str) -> tuple[dict[str, Any], str | None]:
    """The `voice` and `voice_text` of one of `saved_voices()`."""
    if not _file_of(name).is_file():
        raise FileNotFoundError(
            f"{name!r} is neither a file nor a saved voice ({', '.join(saved_voices()) or 'none'})."
        )
    with safe_open(_file_of(name), "np") as file:
        metadata = file.metadata()
        return {"audio": file.get_tensor("audio"), "sampling_rate": int(metadata["sampling_rate"])}, metadata[
            "text"
        ] or None


def _from_array(source: Any, target_rate: int) -> Waveform:
    """Samples at `target_rate`, a pair with their rate, or a dict like the pipeline's output or a data set's."""
    rate: Any = target_rate
    if isinstance(source, Mapping):
        source, rate = source.get("audio", source.get("array")), source.get("sampling_rate")
    elif isinstance(source, tuple) and len(source) == 2:
        source, rate = sorted(source, key=np.isscalar)
    samples = np.asarray(
        source.detach().cpu().double() if torch.is_tensor(source) and source.is_floating_point() else source
    )
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2) or not np.isscalar(rate) or not float(rate) > 0:  # type: ignore[arg-type]
        raise ValueError("voice must be an audio file, a saved name, an array of samples, or (samples, sampling_rate).")
    scale = np.iinfo(samples.dtype).max + 1 if samples.dtype.kind == "i" else 1
    mono = samples.mean(int(np.argmin(samples.shape))) if samples.ndim == 2 else samples
    return resample((mono / scale).astype(np.float32), int(rate), target_rate)  # type: ignore[arg-type]
