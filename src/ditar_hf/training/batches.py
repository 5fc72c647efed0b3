"""Prepared rows to batches. All that is random follows from the seed and the epoch, not from how the work is split."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import Sampler

from ..data.columns import column, row_labels
from ..data.prepared import latents_of
from ..model.losses import draw_noise
from ..model.modeling_ditar import DiTARForSpeechGeneration
from ..model.processing_ditar import DiTARProcessor

MOST_JOINED_ROWS = 3
MOST_JOINED_SECONDS = 16.0
_BATCHES_SORTED_TOGETHER = 32

type Plan = tuple[list[int], int]
"""The rows that make one example, and the seed of its noise."""


class Examples(TorchDataset[tuple[list[dict[str, Any]], int]]):
    """`indices` are the rows of one epoch, as `rebalance` gives them."""

    def __init__(self, rows: Dataset, indices: NDArray[np.int64], join_probability: float = 0.0) -> None:
        self.rows, self.indices, self.join_probability = rows, indices, join_probability

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, plan: Plan) -> tuple[list[dict[str, Any]], int]:
        return [self.rows[index] for index in plan[0]], plan[1]


class PlanSampler(Sampler[Plan]):
    """Shuffles an epoch so that each batch of `batch_size`, counted over all processes, has similar lengths."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self.examples, self.batch_size, self.seed, self.epoch = examples, batch_size, seed, 0
        self.seconds = column(examples.rows, "seconds").to_numpy()
        speakers = row_labels(examples.rows, "speaker")
        self.speakers, self.is_named = speakers.codes, ~speakers.has("")

    def __len__(self) -> int:
        return len(self.examples)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Plan]:
        rng = np.random.default_rng([self.seed, self.epoch])
        groups = self._groups(rng.permutation(self.examples.indices), rng)
        seconds = (self.seconds[groups] * (groups >= 0)).sum(1)
        whole = len(groups) - len(groups) % self.batch_size  # The short batch stays last.
        order = np.lexsort((seconds[:whole], np.arange(whole) // (self.batch_size * _BATCHES_SORTED_TOGETHER)))
        order = np.r_[rng.permutation(order.reshape(-1, self.batch_size)).ravel(), whole : len(groups)]
        for group, seed in zip(groups[order], rng.integers(2**62, size=len(order)), strict=True):
            yield group[group >= 0].tolist(), int(seed)

    def _groups(self, first: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        """Each row with those that follow it, padded with -1."""
        pool = first[np.argsort(self.speakers[first], kind="stable")]
        low, high = (np.searchsorted(self.speakers[pool], self.speakers[first], side) for side in ("left", "right"))
        followers = pool[rng.integers(low, high, (MOST_JOINED_ROWS - 1, len(first)))]
        fits = self.seconds[first] + self.seconds[followers].cumsum(0) <= MOST_JOINED_SECONDS
        is_wanted = (rng.random(followers.shape) < self.examples.join_probability) & self.is_named[first] & fits
        return np.vstack([first, np.where(is_wanted.cumprod(0), followers, -1)]).T


@dataclass
class _Joined:
    token_ids: list[int]
    patches: torch.Tensor
    frame_tokens: torch.Tensor


class Collator:
    def __init__(self, model: DiTARForSpeechGeneration, processor: DiTARProcessor) -> None:
        assert model.codec
        self.config, self.scheduler, self.frame_rate = model.config, model.scheduler, model.codec.frame_rate
        self.processor = processor

    @lru_cache(maxsize=2**16)  # noqa: B019 - a collator lives as long as its run.
    def _encode(self, text: str) -> list[int]:
        return self.processor.encode_text(text)

    def __call__(self, examples: list[tuple[list[dict[str, Any]], int]]) -> dict[str, Any]:
        joined = [self._join(rows) for rows, _ in examples]
        draws = [
            draw_noise(
                self.config, self.scheduler, len(one.patches), len(one.patches), torch.Generator().manual_seed(seed)
            )
            for one, (_, seed) in zip(joined, examples, strict=True)
        ]
        token_ids, patches = [one.token_ids for one in joined], [one.patches for one in joined]
        return self.processor.assemble(token_ids, [None] * len(joined), patches) | {
            "frame_tokens": torch.cat([one.frame_tokens for one in joined]),
            "draws": {name: torch.cat([draw[name] for draw in draws]) for name in draws[0]},
        }

    def _join(self, rows: list[dict[str, Any]]) -> _Joined:
        token_ids: list[int] = []
        spoken = []
        for row in rows:
            if token_ids and self.processor.uses_phonemes:  # Subword tokenizers mark the start of a text themselves.
                token_ids.append(self.processor.tokenizer.convert_tokens_to_ids(" "))
            ids, tokens = self._encode(row["text"]), np.full(row["num_frames"], -1)
            if len(row["token_ends"]) == len(ids):
                middles = (np.arange(row["num_frames"]) + 0.5) / self.frame_rate
                tokens = len(token_ids) + np.searchsorted(row["token_ends"][:-1], middles)
            spoken.append(torch.from_numpy(tokens))
            token_ids += ids
        frames, size = torch.cat([latents_of(row) for row in rows]), self.config.patch_size
        # The last frame, which is nearly always silence, fills the last patch.
        layout = torch.arange(len(frames) + -len(frames) % size).clamp(max=len(frames) - 1).view(-1, size)
        return _Joined(token_ids, frames[layout], torch.cat(spoken)[layout])
