"""The inference form of a `Stack`: fused projections, packed weights and a key-value cache."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from .kernels import PackedLinear, Precision, activation_dtype, pack
from .networks import DiTARNetworks
from .stack import EVERY, Stack


class Memory(Protocol):
    def attend(self, block: nn.Module, query: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
        """Store `(batch, 2 * kv_heads, length, head_dim)` and attend to all that `block` has seen."""


def attention(query: torch.Tensor, keys_values: torch.Tensor, **options: Any) -> torch.Tensor:
    keys, values = keys_values.chunk(2, dim=1)
    return scaled_dot_product_attention(query, keys, values, enable_gqa=True, **options)


def _local_attention(query: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
    """Among the few tokens of one patch. On a CPU, the flash kernel takes longer to start than this takes to run."""
    if not query.is_cpu:
        return attention(query, keys_values)
    keys, values = keys_values.chunk(2, dim=1)
    scores = query.reshape(*keys.shape[:2], -1, query.shape[3]) @ keys.mT
    return (scores.mul_(query.shape[3] ** -0.5).softmax(-1) @ values).view(query.shape)


def _norm(layer: Any, dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """RMS normalisation. torch fuses it only on a GPU, and on a CPU takes twice the passes that this does."""
    gain, eps = layer.weight.detach().to(dtype), layer.variance_epsilon
    if not gain.is_cpu:
        return partial(rms_norm, normalized_shape=gain.shape, weight=gain, eps=eps)
    gain, floor = gain * len(gain) ** 0.5, gain.new_tensor((eps * len(gain)) ** 0.5)
    return lambda hidden: hidden.div(torch.linalg.vector_norm(hidden, 2, -1, True).hypot_(floor)).mul_(gain)


class FusedBlock(nn.Module):
    def __init__(self, layer: Any, sizes: Any, precision: Precision, dtype: torch.dtype) -> None:
        super().__init__()
        self.heads, self.kv_heads, self.head_dim = sizes.num_attention_heads, sizes.num_key_value_heads, sizes.head_dim
        self.attention_norm = _norm(layer.input_layernorm, dtype)
        self.mlp_norm = _norm(layer.post_attention_layernorm, dtype)
        parts, mlp = layer.self_attn, layer.mlp
        # With each head's halves interleaved, RoPE is one complex product. Scores are blind to the order.
        rotated = torch.cat([_weight(parts.q_proj), _weight(parts.k_proj)])
        rotated = rotated.unflatten(0, (-1, 2, self.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        # The bound kernels spare two Python calls each, which small models notice.
        self.qkv, self.out, self.gate_up, self.down = (
            PackedLinear(weight, None, precision).forward
            for weight in (
                torch.cat([rotated, _weight(parts.v_proj)]),
                _weight(parts.o_proj),
                torch.cat([_weight(mlp.gate_proj), _weight(mlp.up_proj)]),
                _weight(mlp.down_proj),
            )
        )

    def forward(self, hidden: torch.Tensor, turn: torch.Tensor, keep: slice, memory: Memory | None) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(hidden))
        pairs = qkv.float().view(*qkv.shape[:2], -1, self.head_dim // 2, 2)
        torch.view_as_complex(pairs).mul_(turn)
        heads = pairs.to(qkv.dtype).flatten(-2).transpose(1, 2)
        query, keys_values = heads.split_with_sizes((self.heads, 2 * self.kv_heads), dim=1)
        if keep is not EVERY:
            query, hidden = query[:, :, keep], hidden[:, keep]
        mixed = memory.attend(self, query, keys_values) if memory else _local_attention(query, keys_values)
        hidden = self.out(mixed.transpose(1, 2).flatten(2)).add_(hidden)
        gate, up = self.gate_up(self.mlp_norm(hidden)).chunk(2, dim=-1)
        return self.down(silu(gate).mul_(up)).add_(hidden)


class FusedStack(nn.Module):
    """Computes what `stack` does. A causal one needs a `memory`."""

    def __init__(self, stack: Stack, precision: Precision) -> None:
        super().__init__()
        device, sizes = stack.norm.weight.device, stack.sizes
        dtype = activation_dtype(precision, device)
        self.blocks = [FusedBlock(layer, sizes, precision, dtype) for layer in stack.layers]
        self.norm = _norm(stack.norm, dtype)
        # A rate for every query, key and value head. Those of the values are zero.
        rotates = torch.arange(sizes.num_attention_heads + 2 * sizes.num_key_value_heads, device=device)
        rotates = rotates < sizes.num_attention_heads + sizes.num_key_value_heads
        self.rates = rotates[:, None] * stack.frequencies(device)
        self._turns: dict[int, torch.Tensor] = {}

    def _turn(self, positions: torch.Tensor) -> torch.Tensor:
        angles = positions[..., None, None] * self.rates
        return torch.complex(angles.cos(), angles.sin())

    def forward(
        self,
        hidden: torch.Tensor,
        positions: torch.Tensor | None = None,
        keep: slice = EVERY,
        memory: Memory | None = None,
    ) -> torch.Tensor:
        if positions is not None:
            turn = self._turn(positions)
        elif (turn := self._turns.get(length := hidden.shape[1])) is None:  # type: ignore[assignment]
            turn = self._turns[length] = self._turn(torch.arange(length, device=hidden.device))
        for block in self.blocks:
            hidden = block.forward(hidden, turn, keep if block is self.blocks[-1] else EVERY, memory)
        return self.norm(hidden)


def fuse(networks: DiTARNetworks, precision: Precision) -> DiTARNetworks:
    """A frozen twin of `networks` with the same wiring. It shares the token embeddings and leaves the rest alone."""
    memo: dict[int, Any] = {
        id(part): FusedStack(part, precision) for part in networks.modules() if isinstance(part, Stack)
    }
    twin = copy.deepcopy(networks, memo | {id(networks.embed_tokens): nn.Identity()})
    twin.to(activation_dtype(precision, networks.lm.norm.weight.device))
    twin.embed_tokens = networks.embed_tokens
    for name, part in twin.named_children():
        if name != "embed_tokens":
            setattr(twin, name, _pack_plain(part, precision))
    return twin


def _pack_plain(part: nn.Module, precision: Precision) -> nn.Module:
    """Adapters look inside the layers that they wrap, so a part that has any stays as it is."""
    if any(hasattr(module, "active_adapters") for module in part.modules()):
        return part.eval()
    return pack(nn.Sequential(part), precision)[0]


def _weight(layer: Any) -> torch.Tensor:
    """The matrix of a bias-free layer, with any adapter in it."""
    if type(layer) is nn.Linear:
        return layer.weight
    return layer(torch.eye(layer.in_features, dtype=layer.weight.dtype, device=layer.weight.device)).T.contiguous()
