"""Speaking a test set into a folder, going on from whatever is already there."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..audio.io import write_audio
from ..scoring.selection import Selector
from .cache import Clip
from .challenge import Item, check_items
from .journal import Journal, digest

DECODING_OPTIONS = ("guidance_scale", "noise_scale", "num_inference_steps")
_SAMPLED_WEIGHTS = 1024  # Of each tensor.


def resolve_options(tts: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """With the checkpoint's defaults written out, and a seed, so that the same options mean the same audio."""
    defaults = {name: tts.model.generation_option(name) for name in DECODING_OPTIONS}
    return defaults | {"seed": 0} | {name: value for name, value in options.items() if value is not None}


def speak_items(
    tts: Any, items: Sequence[Item], folder: Path, options: Mapping[str, Any], batch_size: int = 8
) -> list[Clip]:
    """Write each item's `<utt_id>.wav`, unless these weights already spoke that text there with these options."""
    check_items(items)
    if batch_size < 1:
        raise ValueError(f"batch_size is {batch_size}; it must be at least 1.")
    options, journal = resolve_options(tts, options), Journal(folder / "spoken.jsonl")
    setting = digest(_weights_digest(tts.model), {name: _identity(value) for name, value in options.items()})
    pending = []
    for item in items:
        exists, entry = (folder / item.file_name).exists(), journal.entries.get(item.utt_id)
        if exists and entry is None:
            raise FileExistsError(
                f"'{folder / item.file_name}' was not made by an evaluation. Use another output folder."
            )
        if not exists or entry is None or entry["key"] != digest(setting, item.text):
            check_text(tts, item)
            pending.append(item)
    pending.sort(key=lambda item: len(item.text))  # Rows of a batch then end at about the same time.
    with tqdm(total=len(pending), desc="Speaking", unit="text", disable=None, leave=False) as progress:
        for batch in batched(pending, batch_size, strict=False):
            outputs = tts([item.text for item in batch], allow_incomplete=True, **options)
            for item, output in zip(batch, outputs, strict=True):
                journal.add(item.utt_id, {"key": None})  # A file that is half written must not pass for done.
                write_audio(folder / item.file_name, output["audio"], output["sampling_rate"])
                journal.add(item.utt_id, {"key": digest(setting, item.text), "complete": bool(output["complete"])})
            progress.update(len(batch))
    return [Clip(item, folder / item.file_name, journal.entries[item.utt_id]["complete"]) for item in items]


def check_text(tts: Any, item: Item) -> None:
    try:
        tts.preprocess(item.text)
    except ValueError as error:
        raise ValueError(f"Cannot speak {item.utt_id!r}: {error}") from error


def _weights_digest(model: Any) -> str:
    """Tells checkpoints apart, even when one is trained further in the same folder."""
    vocoder = model.vocoder.weights if model.vocoder else {}
    samples = (
        weight.flatten()[:: weight.numel() // _SAMPLED_WEIGHTS + 1].float().cpu().numpy().tobytes()
        for weight in (model.state_dict() | dict(sorted(vocoder.items()))).values()
    )
    return digest(model.precision, *samples)


def _identity(option: Any) -> Any:
    """What decides an option's effect: a voice's samples, or a selector's models and weights."""
    if isinstance(option, str | Path) and Path(option).is_file():
        return digest(Path(option).read_bytes())
    if isinstance(option, Mapping):
        return {name: _identity(value) for name, value in option.items()}
    if isinstance(option, Selector):
        return [option.names, option.weights]
    if isinstance(option, int | float) and not isinstance(option, bool) and abs(option) < 2**53:
        return float(option)
    return digest(np.asarray(option).tobytes()) if hasattr(option, "__array__") else option
