"""A stack of transformers' Llama blocks: the form that holds the weights and trains."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRMSNorm, apply_rotary_pos_emb

from .configuration_ditar import StackConfig

EVERY = slice(None)


class Stack(nn.Module):
    """Blocks and a final norm. A causal stack needs no mask, because rows are padded on the right."""

    def __init__(self, options: dict[str, Any], causal: bool) -> None:
        super().__init__()
        sizes = asdict(StackConfig(**options))
        self.rope_theta, self.rope_factors = sizes.pop("rope_theta"), sizes.pop("rope_factors")
        dropout = sizes.pop("dropout")
        sizes.update(attention_dropout=dropout, attn_implementation="sdpa")
        self.sizes: Any = LlamaConfig(**sizes)
        self.layers: Any = nn.ModuleList(
            LlamaDecoderLayer(self.sizes, index) for index in range(self.sizes.num_hidden_layers)
        )
        self.norm = LlamaRMSNorm(self.sizes.hidden_size, self.sizes.rms_norm_eps)
        layer: Any
        for layer in self.layers:
            layer.self_attn.is_causal = causal
            if dropout:
                layer.mlp.act_fn = nn.Sequential(layer.mlp.act_fn, nn.Dropout(dropout))

    def frequencies(self, device: torch.device) -> torch.Tensor:
        """RoPE's `(head_dim / 2,)` rates. They are no buffer, which casting the model would round."""
        exponents = torch.arange(0, self.sizes.head_dim, 2, device=device) / self.sizes.head_dim
        if self.rope_theta is None:
            return torch.zeros_like(exponents)
        rates = self.rope_theta**-exponents
        return rates / torch.tensor(self.rope_factors, device=device) if self.rope_factors else rates

    def _rotation(self, hidden: torch.Tensor, positions: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        if positions is None:
            positions = torch.arange(hidden.shape[1], device=hidden.device)[None]
        angles = positions[..., None] * self.frequencies(hidden.device).repeat(2)
        return angles.cos().to(hidden.dtype), angles.sin().to(hidden.dtype)

    def forward(
        self,
        hidden: torch.Tensor,
        positions: torch.Tensor | None = None,
        keep: slice = EVERY,
        memory: list[torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """`(batch, length, width)` to the outputs at the positions in `keep`. `memory` collects each block's input."""
        rotation = self._rotation(hidden, positions)
        for layer in self.layers:
            if memory is not None:
                memory.append(hidden)
            hidden = layer(hidden, position_embeddings=rotation)
        return self.norm(hidden[:, keep])

    def attention_logits(self, index: int, hidden: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Block `index`'s unmasked `(batch, heads, queries, keys)` scores, given its input."""
        attention = self.layers[index].self_attn
        normed = self.layers[index].input_layernorm(hidden)
        query, key = (
            project(normed).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
            for project in (attention.q_proj, attention.k_proj)
        )
        query, key = apply_rotary_pos_emb(query, key, *self._rotation(hidden, positions))
        return attention.scaling * query @ key.repeat_interleave(attention.num_key_value_groups, dim=1).mT
