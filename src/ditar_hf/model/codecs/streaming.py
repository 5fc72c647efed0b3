"""Causal layers over `(batch, time, channels)` that carry their left context from chunk to chunk."""

from typing import Any

import torch
from torch import nn

State = dict[nn.Module, Any]
"""What each layer remembers of one stream. It belongs to the caller, so one network serves many streams."""


class Streaming(nn.Module):
    """A layer whose `forward` takes a `State` after its input."""


class Chain(Streaming):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        for layer in self.layers:
            hidden = layer(hidden, state) if isinstance(layer, Streaming) else layer(hidden)
        return hidden


class Residual(Chain):
    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        return super().forward(hidden, state).add_(hidden)


class WithContext(Streaming):
    def __init__(self, context: int, replicate: bool = False) -> None:
        super().__init__()
        self.context, self.replicate = context, replicate

    def extend(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        """`hidden`, after the last `context` steps that came before it."""
        if not self.context:
            return hidden
        if (past := state.get(self)) is None:
            past = hidden[:, :1].expand(-1, self.context, *hidden.shape[2:])
            past = past if self.replicate else torch.zeros_like(past)
        hidden = torch.cat([past, hidden], dim=1)
        state[self] = hidden[:, -self.context :].clone()
        return hidden


def linear(weight: torch.Tensor, bias: torch.Tensor | None = None) -> nn.Linear:
    """A frozen layer with the given `(out, in)` weight."""
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight.detach().contiguous(), requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return layer


class Conv(WithContext):
    """A convolution as one matrix product, which lets it share the model's packed kernels.

    Args:
        weight: `(out, in, kernel)`, as in `nn.Conv1d`.
        context: The left padding, if not `kernel - stride`.
        replicate: Start from copies of the first step instead of zeros.
    """

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None = None,
        stride: int = 1,
        context: int | None = None,
        replicate: bool = False,
    ) -> None:
        self.kernel, self.stride = weight.shape[2], stride
        super().__init__(self.kernel - stride if context is None else context, replicate)
        self.linear = linear(weight.mT.flatten(1), bias)

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        windows = self.extend(hidden, state).unfold(1, self.kernel, self.stride)[:, : hidden.shape[1] // self.stride]
        return self.linear(windows.mT.flatten(2).contiguous())


class Upsample(Conv):
    """A causal transposed convolution of kernel `2 * stride`, with `weight` `(in, out, kernel)`.

    Each output step depends on two input steps, so it is a kernel-2 convolution that emits `stride` steps at once.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        self.channels, stride = weight.shape[1], weight.shape[2] // 2
        taps = weight.unflatten(2, (2, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1)
        super().__init__(taps, None if bias is None else bias.repeat(stride))

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        return super().forward(hidden, state).view(len(hidden), -1, self.channels)


class DepthwiseConv(WithContext):
    """A stride-1 convolution of each channel alone, with `weight` `(channels, 1, kernel)`."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, dilation: int = 1) -> None:
        super().__init__((weight.shape[2] - 1) * dilation)
        self.weight, self.bias, self.dilation = nn.Buffer(weight[:, :, None]), nn.Buffer(bias), dilation

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        image = self.extend(hidden, state)[:, None].permute(0, 3, 1, 2)  # Channels-last, with no copy.
        image = nn.functional.conv2d(image, self.weight, self.bias, dilation=(1, self.dilation), groups=len(self.bias))
        return image[:, :, 0].mT
