"""What a checkpoint takes from its corpus by counting, before any gradient."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data.columns import row_labels, tag_labels
from ..data.prepared import latents_of
from ..model.modeling_ditar import DiTARForSpeechGeneration
from ..model.processing_ditar import DiTARProcessor
from ..text.tags import find_tags

MOST_KNOWN_VOICES = 100  # A model that heard more has learned to clone.
_TIMED_ROWS = 5000
_ROWS_PER_VOICE = 1200
_SHRINKAGE = 0.05
_RADIUS_MARGIN = 1.3


def _sample(rows: Dataset, indices: np.ndarray, count: int) -> Any:
    return rows.select(np.sort(np.random.default_rng(0).permutation(indices)[:count]))


def set_token_widths(model: DiTARForSpeechGeneration, processor: DiTARProcessor, rows: Dataset) -> None:
    """Make each token as wide, in rotary positions, as it lasts on average in the rows that have `token_ends`.

    A tag that no row has gets the mean width of the other tags.
    """
    if not (stride := model.config.audio_position_stride) or not model.codec:
        return
    seconds, counts = np.zeros((2, model.config.vocab_size))
    for row in _sample(rows, np.arange(len(rows)), _TIMED_ROWS):
        if row["token_ends"] and len(ids := processor.encode_text(row["text"])) == len(row["token_ends"]):
            np.add.at(seconds, ids, np.diff(row["token_ends"], prepend=0))
            np.add.at(counts, ids, 1)
    tags = np.array([processor.encode_text(f"[{tag}]")[0] for tag in processor.tags])
    unheard = tags[counts[tags] == 0]
    seconds[unheard], counts[unheard] = seconds[tags].sum(), counts[tags].sum()
    widths = seconds / np.maximum(counts, 1) * model.codec.frame_rate / model.config.patch_size * stride
    model.networks.token_widths.copy_(torch.from_numpy(np.where(counts > 0, widths, 1.0)))


def note_corpus(processor: DiTARProcessor, rows: Dataset, from_scratch: bool = False) -> None:
    """Record which tags and voices the checkpoint will know after training on `rows`."""
    heard = tag_labels(rows)[0].names
    unheard = processor.tags if from_scratch else processor.untrained_tags
    processor.untrained_tags = [tag for tag in unheard if tag not in heard]
    if from_scratch or processor.known_voices:
        processor.known_voices = _known_voices(rows)


def _known_voices(rows: Dataset) -> dict[str, Any] | None:
    """A recording's mean latent varies with its words too. Whitening by that variation leaves mostly the voice."""
    speakers = row_labels(rows, "speaker")
    if len(speakers.names) > MOST_KNOWN_VOICES:
        return None
    means = {}
    for name in speakers.names:
        chosen = list(_sample(rows, np.flatnonzero(speakers.has(name)), _ROWS_PER_VOICE))
        # Vocalizations and single words say little about a voice, and would let strangers in.
        chosen = [row for row in chosen if not find_tags(row["text"]) and row["seconds"] >= 1.5] or chosen
        means[name] = torch.stack([latents_of(row).mean(0) for row in chosen]).double()
    # Every other row is kept out of the fit, so that the radius holds for new recordings.
    spread = torch.cat([(one - one.mean(0))[1::2] for one in means.values()])
    covariance = spread.T @ spread / max(len(spread), 1)
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-6)
    whitening = torch.linalg.cholesky(covariance.inverse())
    voices = []
    for name, one in means.items():
        radius = _RADIUS_MARGIN * ((one - one.mean(0))[::2] @ whitening).norm(dim=1).quantile(0.95).item()
        voices.append({"name": name, "mean": one.mean(0).round(decimals=3).tolist(), "radius": radius})
    return {"speakers": voices, "whitening": whitening.round(decimals=3).tolist()}
