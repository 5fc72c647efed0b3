"""Muon for the blocks' matrices and AdamW for the rest, as the one optimiser that `Trainer` expects.

`torch.optim.Muon` takes one matrix at a time, which leaves a GPU idle, and always in bfloat16, which is ten times
slower than float32 on a CPU that lacks it.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from ..model.kernels import has_native_bfloat16

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Push the singular values of each of `(count, rows, columns)` matrices towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    first, second, third = _NEWTON_SCHULZ
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if not result.is_cpu or has_native_bfloat16():
        result = result.bfloat16()
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), result, beta=first)
    return result.to(matrices.dtype)


class MuonWithAdamW(torch.optim.Optimizer):
    """Muon's updates are scaled to the size of AdamW's, so both take one learning rate. Only matrices decay."""

    def __init__(self, model: nn.Module, learning_rate: float, weight_decay: float) -> None:
        rest: list[nn.Parameter] = []
        by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                (by_shape[weight.shape] if ".layers." in name and weight.ndim == 2 else rest).append(weight)
        self.adamw = torch.optim.AdamW(rest, learning_rate, betas=(0.9, 0.98), weight_decay=0.0)
        groups = [self.adamw.param_groups[0], *({"params": weights} for weights in by_shape.values())]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.adamw.param_groups, self.adamw.state = self.param_groups[:1], self.state  # Resuming replaces both.
        self.adamw.step()
        for group in self.param_groups[1:]:
            weights = group["params"]
            gradients, state = torch.stack([weight.grad for weight in weights]), self.state[weights[0]]
            momentum = state.setdefault("momentum", torch.zeros_like(gradients)).lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, _MOMENTUM)).contiguous()
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates.unbind(), alpha=-0.2 * group["lr"] * max(weights[0].shape) ** 0.5)
