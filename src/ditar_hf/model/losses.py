"""The training loss. Each term is a sum over target patches, so that any split of a batch adds up to the same."""

from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.functional import cross_entropy

from .configuration_ditar import DiTARConfig
from .networks import LocalDiT
from .scheduling import PatchScheduler
from .stack import Stack

IGNORED = -100


def draw_noise(
    config: DiTARConfig,
    scheduler: PatchScheduler,
    num_patches: int,
    num_targets: int,
    generator: torch.Generator | None = None,
) -> dict[str, torch.Tensor]:
    """All that is random in the loss of one row. Rows join along the first axis."""
    shape, draws = (config.patch_size, config.latent_dim), (num_targets, config.diffusion_samples)
    strength = config.history_noise * torch.rand((), generator=generator)
    return {
        "noise": torch.randn(draws + shape, generator=generator),
        "timesteps": scheduler.sample_timesteps(draws, generator),
        "conditioned": torch.rand(draws, generator=generator) >= config.condition_dropout,
        "history_noise": strength * torch.randn((num_patches, *shape), generator=generator),
    }


@dataclass(frozen=True)
class Targets:
    """Where the scored positions are. The one at `(rows[i], columns[i])` predicts patch `patches[i]` of the batch."""

    rows: torch.Tensor
    columns: torch.Tensor
    patches: torch.Tensor

    @classmethod
    def find(cls, labels: torch.Tensor, audio_mask: torch.Tensor) -> Self:
        rows, columns = (labels != IGNORED).nonzero(as_tuple=True)
        return cls(rows, columns, audio_mask.flatten().cumsum(0).view_as(audio_mask)[rows, columns])

    def of(self, sequence: torch.Tensor) -> torch.Tensor:
        return sequence[self.rows, self.columns]


def squared_error(predicted: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return (predicted.float().reshape_as(wanted) - wanted).square().flatten(1).mean(1).sum()


def diffusion_loss(
    dit: LocalDiT,
    scheduler: PatchScheduler,
    condition: torch.Tensor,
    previous: torch.Tensor,
    patches: torch.Tensor,
    noise: torch.Tensor,
    timesteps: torch.Tensor,
    conditioned: torch.Tensor,
) -> torch.Tensor:
    """The error of the predicted velocity. The last three arguments have an axis of draws after that of patches."""
    condition = (condition[:, None] * conditioned[..., None, None]).flatten(0, 1)
    context = dit.context(condition, previous.repeat_interleave(noise.shape[1], dim=0))
    noisy = scheduler.add_noise(patches[:, None], noise, timesteps).flatten(0, 1).to(previous.dtype)
    velocity = dit(context, dit.embed_time(timesteps.flatten(), previous.dtype), noisy)
    return squared_error(velocity, scheduler.get_velocity(patches[:, None], noise, timesteps))


def stop_loss(logits: torch.Tensor, labels: torch.Tensor, positive_weight: float, smoothing: float) -> torch.Tensor:
    """Only a row's last patch is labelled 1, so a vocalization that sounds like an ending is taught to continue."""
    losses = cross_entropy(logits.float(), labels, label_smoothing=smoothing, reduction="none")
    return (losses * (1 + (positive_weight - 1) * labels)).sum()


def token_loss(logits: torch.Tensor, input_ids: torch.Tensor, targets: Targets, spoken: torch.Tensor) -> torch.Tensor:
    """`spoken` `(targets, patch_size)` is the column of the token that each frame speaks, or -1 if unknown."""
    tokens = input_ids[targets.rows[:, None], spoken].masked_fill(spoken < 0, IGNORED)
    return cross_entropy(logits.float().view(tokens.numel(), -1), tokens.flatten(), reduction="sum") / spoken.shape[1]


def alignment_loss(
    lm: Stack,
    heads: list[list[int]],
    block_inputs: list[torch.Tensor],
    positions: torch.Tensor,
    targets: Targets,
    spoken: torch.Tensor,
) -> torch.Tensor:
    """Guided attention: minus the log of each head's weight within one token of where it should look."""
    layers = {layer for layer, _, _ in heads}
    scores = {
        layer: targets.of(lm.attention_logits(layer, block_inputs[layer], positions).transpose(1, 2))
        for layer in sorted(layers)
    }
    columns = torch.arange(positions.shape[1], device=positions.device)
    logits = torch.stack([scores[layer][:, head] for layer, head, _ in heads]).float()
    logits = logits.masked_fill(columns > targets.columns[:, None], -1e4)
    goals = torch.stack([spoken[:, :1] + lookahead for _, _, lookahead in heads])
    near = logits.masked_fill((columns - goals).abs() > 1, -1e4)
    return ((logits.logsumexp(-1) - near.logsumexp(-1)) * (spoken[:, 0] >= 0)).sum() / len(heads)
