"""What the causal stacks remember during generation. Each is a `Memory` of `fused.py`."""

import torch
from torch import nn

from .fused import attention


class PromptCache:
    """Reads one whole prompt, and keeps each block's `(2 * kv_heads, length, head_dim)` keys and values."""

    def __init__(self) -> None:
        self.blocks: dict[nn.Module, torch.Tensor] = {}

    def attend(self, block: nn.Module, query: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
        self.blocks[block] = keys_values[0].clone()
        return attention(query, keys_values, is_causal=True)


class StepCache:
    """Room for `capacity` positions of each row. Each row attends to exactly its own, so no other can change it."""

    def __init__(self, prompts: list[PromptCache], capacity: int) -> None:
        self.blocks = {
            block: past.new_zeros(len(prompts), len(past), capacity, past.shape[2])
            for block, past in prompts[0].blocks.items()
        }
        self.load(prompts)

    def load(self, prompts: list[PromptCache]) -> None:
        for row, prompt in enumerate(prompts):
            torch._foreach_copy_(
                [self.blocks[block][row, :, : past.shape[1]] for block, past in prompt.blocks.items()],
                list(prompt.blocks.values()),
            )
        self.lengths = [next(iter(prompt.blocks.values())).shape[1] for prompt in prompts]
        self.slots = list(range(len(prompts)))

    def advance(self) -> None:
        """Make room for one more position."""
        self.lengths = [length + 1 for length in self.lengths]

    def keep(self, rows: list[int]) -> None:
        self.slots, self.lengths = [self.slots[row] for row in rows], [self.lengths[row] for row in rows]

    def attend(self, block: nn.Module, query: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
        mixed = []
        for row, (slot, length) in enumerate(zip(self.slots, self.lengths, strict=True)):
            past = self.blocks[block][slot : slot + 1, :, :length]
            past[0, :, -1:] = keys_values[row]
            mixed.append(_attend_once(query[row : row + 1], past))
        return torch.cat(mixed)


class MaskedStepCache(StepCache):
    """The same with fixed shapes and no Python state, as a CUDA graph needs."""

    def __init__(self, prompts: list[PromptCache], capacity: int) -> None:
        device = next(iter(prompts[0].blocks.values())).device
        self.range = torch.arange(capacity, device=device)
        self.last = torch.zeros(len(prompts), 1, 1, 1, dtype=torch.long, device=device)
        super().__init__(prompts, capacity)

    def load(self, prompts: list[PromptCache]) -> None:
        super().load(prompts)
        self.last.copy_(torch.tensor(self.lengths).view_as(self.last) - 1)

    def advance(self) -> None:
        self.last.add_(1).clamp_(max=len(self.range) - 1)  # Finished rows keep stepping.
        hidden = self.range > self.last
        dtype = next(iter(self.blocks.values())).dtype
        self.mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)

    def attend(self, block: nn.Module, query: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
        past = self.blocks[block].scatter_(2, self.last.expand_as(keys_values), keys_values)
        return _attend_once(query, past, self.mask)


def _attend_once(query: torch.Tensor, past: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """Attention for one position. Heads that share keys become the rows of one query, so keys are read once."""
    grouped = query.reshape(len(query), past.shape[1] // 2, -1, query.shape[3])
    return attention(grouped, past, attn_mask=mask).reshape(query.shape)
