"""Voice prompts, as the model reads them."""

from dataclasses import dataclass
from typing import Self

import torch

from .codecs.base import Codec


@dataclass(frozen=True, eq=False)
class Voice:
    """`(patches, patch_size, latent_dim)` latents, and what they say.

    With `text` the model continues the prompt. Without, it takes the audio as a reference, which not all can.
    """

    patches: torch.Tensor
    text: str | None = None

    @classmethod
    def encode(cls, waveform: torch.Tensor, text: str | None, codec: Codec, patch_size: int) -> Self:
        """`waveform` is 1-D, at the codec's input rate."""
        missing = -len(waveform) % (patch_size * codec.input_hop_length)
        # Padding after a prompt that is continued would sound like the end of the speech.
        waveform = torch.nn.functional.pad(waveform, (0, missing) if text is None else (missing, 0))
        return cls(codec.encode(waveform[None])[0].unflatten(0, (-1, patch_size)).cpu(), text)
