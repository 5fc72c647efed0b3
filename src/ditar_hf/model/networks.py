"""DiTAR's networks and how they connect. Training and generation both run this wiring."""

import math
from typing import Any

import torch
from torch import nn

from .configuration_ditar import DiTARConfig
from .stack import Stack


def quantize(hidden: torch.Tensor, scale: int) -> torch.Tensor:
    """Finite scalar quantisation, with a straight-through gradient."""
    bounded = hidden.tanh()
    return (bounded * scale).round().detach() / scale + (bounded - bounded.detach())


class Bottleneck(nn.Module):
    """Two linear layers around a scalar quantiser, or around a SiLU if `scale` is `None`."""

    def __init__(self, in_dim: int, dim: int, out_dim: int, scale: int | None, bias: bool = True) -> None:
        super().__init__()
        self.in_proj, self.out_proj, self.scale = nn.Linear(in_dim, dim), nn.Linear(dim, out_dim, bias), scale

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        hidden = self.in_proj(hidden)
        return self.out_proj(nn.functional.silu(hidden) if self.scale is None else quantize(hidden, self.scale))


class PatchEncoder(nn.Module):
    """The aggregator: a learned token reads one patch."""

    def __init__(self, config: DiTARConfig, options: dict[str, Any]) -> None:
        super().__init__()
        width = options["hidden_size"]
        self.token = nn.Parameter(torch.empty(width))
        self.in_proj = nn.Linear(config.latent_dim, width)
        self.stack = Stack(options, causal=False)
        self.out_proj = nn.Linear(width, config.lm_config["hidden_size"])

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        frames = self.in_proj(patches)
        tokens = torch.cat([self.token.expand(len(patches), 1, -1), frames], dim=1)
        return self.out_proj(self.stack(tokens, keep=slice(1))[:, 0])


class LocalDiT(nn.Module):
    """Reads `[condition and time, previous patch, noisy patch]` and predicts the noisy patch's velocity."""

    def __init__(self, config: DiTARConfig) -> None:
        super().__init__()
        self.width, self.patch_size = config.dit_config["hidden_size"], config.patch_size
        self.time_mlp = Bottleneck(self.width, self.width, self.width, scale=None)
        self.previous_proj = nn.Linear(config.latent_dim, self.width)
        self.in_proj = nn.Linear(config.latent_dim, self.width)
        self.stack = Stack(config.dit_config, causal=False)
        self.out_proj = nn.Linear(self.width, config.latent_dim)

    def embed_time(self, timesteps: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        half = self.width // 2
        rates = torch.exp(-math.log(10_000) / (half - 1) * torch.arange(half, device=timesteps.device))
        angles = 1000 * timesteps[:, None] * rates
        return self.time_mlp(torch.cat([angles.sin(), angles.cos()], dim=-1).to(dtype))

    def context(self, condition: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        """The tokens that stay the same through a patch's solver steps."""
        return torch.cat([condition, self.previous_proj(previous)], dim=1)

    def forward(self, context: torch.Tensor, time: torch.Tensor, noisy: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([context, self.in_proj(noisy)], dim=1)
        tokens[:, -2 * self.patch_size - 1] += time
        return self.out_proj(self.stack(tokens, keep=slice(-self.patch_size, None)))


class DiTARNetworks(nn.Module):
    """Everything that generation runs."""

    def __init__(self, config: DiTARConfig) -> None:
        super().__init__()
        width, dit_width, scale = (
            config.lm_config["hidden_size"],
            config.dit_config["hidden_size"],
            config.quantizer_scale,
        )
        self.separate_prefix = config.dit_prefix == "separate"
        self.audio_start_token_id, self.stride = config.audio_start_token_id, config.audio_position_stride
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        if self.stride:
            self.token_widths = nn.Buffer(torch.empty(config.vocab_size))
        self.patch_encoder = (
            PatchEncoder(config, config.encoder_config)
            if config.encoder_config
            else nn.Sequential(nn.Flatten(), nn.Linear(config.patch_size * config.latent_dim, width))
        )
        self.lm = Stack(config.lm_config, causal=True)
        self.lm_quantizer = (
            Bottleneck(width, config.lm_quantizer_dim, width, scale) if config.lm_quantizer_dim else None
        )
        self.residual_lm = Stack(config.residual_lm_config, causal=True) if config.residual_lm_config else None
        self.fusion_proj = nn.Linear(2 * width, width) if config.residual_fusion == "concat" else None
        self.lm_to_dit = nn.Linear(width, dit_width)
        if self.residual_lm:
            self.residual_to_dit = nn.Linear(width, dit_width)
        self.stop_head = (
            Bottleneck(width, config.stop_quantizer_dim, 2, scale)
            if config.stop_quantizer_dim
            else Bottleneck(width, width, 2, scale=None, bias=False)
        )
        self.dit = LocalDiT(config)

    def positions(self, input_ids: torch.Tensor) -> torch.Tensor:
        """The `(batch, length)` rotary positions of a sequence."""
        if not self.stride:
            return torch.ones_like(input_ids, dtype=torch.float32).cumsum(1) - 1
        widths = self.token_widths[input_ids].float()
        speaking = (input_ids == self.audio_start_token_id).cumsum(1) > 0
        return torch.where(speaking, (speaking.cumsum(1) - 1) * self.stride, widths.cumsum(1) - widths)

    def embed(self, input_ids: torch.Tensor, audio_mask: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
        """Token embeddings, with those of `patches` `(num_patches, patch_size, latent_dim)` under `audio_mask`."""
        embeds = self.embed_tokens(input_ids).to(patches.dtype)
        if not len(patches):
            return embeds
        return embeds.masked_scatter(audio_mask[..., None], self.patch_encoder(patches).to(embeds.dtype))

    def read(
        self, embeds: torch.Tensor, audio_mask: torch.Tensor, positions: torch.Tensor, memory: Any = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The states of the LM and of the residual LM. `memory` goes to both stacks."""
        state, is_audio = self.lm(embeds, positions, memory=memory), audio_mask[..., None]
        if self.lm_quantizer:
            state = torch.where(is_audio, self.lm_quantizer(state), state)
        if not self.residual_lm:
            return state, None
        audio = embeds * is_audio
        fused = self.fusion_proj(torch.cat([state, audio], dim=-1)) if self.fusion_proj else state + audio
        return state, self.residual_lm(fused, positions, memory=memory)

    def condition(self, state: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        """`(batch, width)` states to the LocDiT's `(batch, tokens, dit_width)` prefix. Time is added to its last."""
        parts = [self.lm_to_dit(state)] + ([] if residual is None else [self.residual_to_dit(residual)])
        if self.separate_prefix:
            return torch.stack([*parts, torch.zeros_like(parts[0])], dim=1)
        return sum(parts[1:], parts[0])[:, None]
