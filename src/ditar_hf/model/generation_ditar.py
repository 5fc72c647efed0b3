"""The one generation loop. `stream` decodes what it yields, and `generate` collects the stream."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Literal

import torch
from transformers import GenerationConfig
from transformers.utils import ModelOutput

from .codecs.base import Codec, Decoder
from .codecs.streaming import State
from .configuration_ditar import DiTARConfig
from .fused import fuse
from .kernels import activation_dtype, choose_precision
from .networks import DiTARNetworks
from .stepping import GraphStepper, Prompt, Sampling, Stepper, check_range, read_prompt

FinishReason = Literal["stop", "early", "length"]
"""The stop head ended the speech; it did so too soon for the text; or it never did and the limit was hit."""

MAX_SEED = 2**63 - 1
MAX_PATCHES = 20_000
GENERATION_DEFAULTS = {
    "guidance_scale": 2.0,
    "noise_scale": 0.9,
    "num_inference_steps": 10,
    "min_patches": 1,
    "max_patches_per_token": 6.0,  # Plus `_SPARE_PATCHES`.
    "min_patches_per_token": 0.1,  # Speech that is shorter than this is flagged as "early".
    "prompt_context_patches": 3,  # The decoder hears this much of a prompt, so that its start does not click.
}
_SPARE_PATCHES = 10
_LONGEST_CHUNK_SECONDS = 1.3


@dataclass
class Chunk:
    """The next part of one row: 1-D `audio`, and its `(patches, patch_size, latent_dim)` latents and stop logits."""

    row: int
    audio: torch.Tensor | None
    latents: torch.Tensor
    stop_logits: torch.Tensor
    finish_reason: FinishReason | None


@dataclass
class DiTARGenerationOutput(ModelOutput):
    """Lists with an item for each row, which joins its `Chunk`s."""

    audio: list[torch.Tensor] | None = None
    latents: list[torch.Tensor] | None = None
    stop_logits: list[torch.Tensor] | None = None
    finish_reasons: list[FinishReason] | None = None


@dataclass
class _Row:
    index: int
    generator: torch.Generator
    min_patches: int
    max_patches: int
    plausible_patches: float
    context: torch.Tensor
    count: int = 0
    pending: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    codec_state: State = field(default_factory=dict)

    def finish_reason(self, wants_to_stop: bool) -> FinishReason | None:
        if wants_to_stop and self.count >= self.min_patches:
            return "stop" if self.count >= self.plausible_patches else "early"
        return "length" if self.count >= self.max_patches else None


@dataclass
class Engine:
    """What generation derives from the weights. It is rebuilt when they change, and never copied or pickled."""

    key: Any = None
    networks: Any = None
    graphs: list[GraphStepper] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Engine, ()


class DiTARGenerationMixin:
    """Calls on one model may run in several threads at once."""

    config: DiTARConfig
    generation_config: GenerationConfig
    networks: DiTARNetworks
    codec: Codec | None
    vocoder: Decoder | None
    precision: str
    _engine: Engine

    def generation_option(self, name: str, value: Any = None) -> Any:
        """`value`, or else the checkpoint's default, or else the paper's."""
        choices = value, getattr(self.generation_config, name, None), GENERATION_DEFAULTS[name]
        return next(choice for choice in choices if choice is not None)

    def sampling(self, **options: Any) -> Sampling:
        """Checked sampling options, with defaults for those that are missing or `None`."""
        names = [option.name for option in fields(Sampling)]
        if unknown := options.keys() - names:
            raise ValueError(f"There is no option {min(unknown)!r}. The sampling options are {', '.join(names)}.")
        return Sampling(*(self.generation_option(name, options.get(name)) for name in names))

    def _prepare(self, decoder: Decoder | None) -> tuple[DiTARNetworks, torch.dtype]:
        weight = self.networks.lm.norm.weight
        # Fine-tuning keeps float32 weights, but a model that was released in 16 bits needs no more to speak.
        released = getattr(self.generation_config, "inference_dtype", None)
        precision = choose_precision(
            self.precision, getattr(torch, released) if released else weight.dtype, weight.device
        )
        tensors = (*self.networks.parameters(), *self.networks.buffers())
        versions = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        # Writes through `.data`, such as merging an adapter, leave the versions alone.
        key = precision, versions, torch.cat([tensor.flatten()[:4] for tensor in tensors]).tolist()
        with self._engine.lock:
            if self._engine.key != key:
                self._engine.key = self._engine.networks = None
                self._engine.graphs = []
                self._engine.networks, self._engine.key = fuse(self.networks, precision), key
            if decoder:
                # Rounding a decoder's activations risks audible noise, so only its weights are ever narrow.
                is_narrow = weight.is_cpu and precision != "float32"
                decoder.to(weight.device, "float16" if is_narrow else "float32")
            return self._engine.networks, activation_dtype(precision, weight.device)

    @torch.no_grad()
    def stream(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        audio_mask: torch.Tensor | None = None,
        patches: torch.Tensor | None = None,
        text_lengths: torch.Tensor | None = None,
        *,
        seed: int | Sequence[int] | None = None,
        min_patches: int | None = None,
        max_patches: int | None = None,
        decode: bool = True,
        cancelled: set[int] | frozenset[int] = frozenset(),
        **sampling_options: Any,
    ) -> Iterator[Chunk]:
        """Yield each row's audio in chunks that double in length, from one patch up to about a second.

        Args:
            input_ids, attention_mask, audio_mask, patches, text_lengths: What `DiTARProcessor` returns. Rows that are
                the same are read once.
            seed: One for all rows, or one for each. It fixes a row's audio, whatever else is in the batch.
            min_patches, max_patches: Bounds on each row. By default the upper one follows the length of the text.
            decode: Whether to make audio, or only latents.
            cancelled: Rows to drop. The caller may add to it between chunks.
            sampling_options: `guidance_scale`, `noise_scale` and `num_inference_steps`.
        """
        sampling = self.sampling(**sampling_options)
        if decode and not self.codec:
            raise ValueError("This model has no codec. Give it one with set_codec, or pass decode=False for latents.")
        decoder = self.vocoder or self.codec
        networks, dtype = self._prepare(decoder)
        device, shape = self.networks.lm.norm.weight.device, (self.config.patch_size, self.config.latent_dim)
        present = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        audio_mask = torch.zeros_like(present) if audio_mask is None else audio_mask
        row_patches = (torch.zeros(0, *shape) if patches is None else patches).split(audio_mask.sum(1).tolist())
        text_lengths = (present & ~audio_mask).sum(1) if text_lengths is None else text_lengths

        rows, prompts = [], []
        read: dict[tuple[bytes, ...], Prompt] = {}
        for index, row_seed in enumerate(_seeds(seed, len(input_ids))):
            ids, is_audio = input_ids[index, present[index]][None], audio_mask[index, present[index]][None]
            heard = row_patches[index].to(device, torch.float32)
            continued = min(int(is_audio[0].flip(0).cumprod(0).sum()), self.generation_option("prompt_context_patches"))
            limits = self._limits(int(text_lengths[index]), min_patches, max_patches)
            rows.append(_Row(index, torch.Generator().manual_seed(row_seed), *limits, heard[len(heard) - continued :]))
            key = tuple(part.cpu().numpy().tobytes() for part in (ids, is_audio, heard))
            if key not in read:
                read[key] = read_prompt(networks, ids.to(device), is_audio.to(device), heard.to(dtype))
            prompts.append(read[key])
        capacity = max(prompt.length + row.max_patches for prompt, row in zip(prompts, rows, strict=True))
        stepper = self._stepper(networks, sampling, prompts, capacity)
        del read, prompts

        while rows:
            patch, stop_logits = stepper.sample(torch.stack([torch.randn(shape, generator=r.generator) for r in rows]))
            going = []
            for slot, (row, wants_to_stop) in enumerate(zip(rows, stop_logits.argmax(1).tolist(), strict=True)):
                if row.index in cancelled:
                    continue
                row.count += 1
                row.pending.append((patch[slot], stop_logits[slot]))
                if not (reason := row.finish_reason(wants_to_stop)):
                    going.append(slot)
                if reason or (decode and self._chunk_is_due(row)):
                    yield self._chunk(row, reason, decoder if decode else None)
            if rows := [rows[slot] for slot in going]:
                stepper.read(patch, going)
        if isinstance(stepper, GraphStepper):
            self._engine.graphs[:] = [*self._engine.graphs[-3:], stepper]

    def generate(self, input_ids: torch.Tensor, *args: Any, **kwargs: Any) -> DiTARGenerationOutput:
        """Speak a batch. The arguments are those of `stream`. Check `finish_reasons`, as the pipeline does."""
        rows: list[list[Chunk]] = [[] for _ in input_ids]
        for chunk in self.stream(input_ids, *args, **kwargs):
            rows[chunk.row].append(chunk)

        def joined(name: str) -> list[torch.Tensor]:
            return [torch.cat([getattr(chunk, name) for chunk in chunks]) for chunks in rows]

        reasons: Any = [chunks[-1].finish_reason for chunks in rows]
        audio = None if rows[0][0].audio is None else joined("audio")
        return DiTARGenerationOutput(audio, joined("latents"), joined("stop_logits"), reasons)

    def _limits(self, text_length: int, min_patches: int | None, max_patches: int | None) -> tuple[int, int, float]:
        for name, value in (("min_patches", min_patches), ("max_patches", max_patches)):
            if value is not None:
                check_range(name, value, 1, MAX_PATCHES, Integral)
        fewest = self.generation_option("min_patches", min_patches)
        if max_patches is None:
            max_patches = max(
                fewest, int(self.generation_option("max_patches_per_token") * text_length) + _SPARE_PATCHES
            )
        elif min_patches is not None and min_patches > max_patches:
            raise ValueError(f"min_patches is {min_patches}, but must not exceed max_patches, {max_patches}.")
        return fewest, max_patches, self.generation_option("min_patches_per_token") * text_length

    def _stepper(self, networks: DiTARNetworks, sampling: Sampling, prompts: list[Prompt], capacity: int) -> Stepper:
        if not self.networks.lm.norm.weight.is_cuda:
            return Stepper(networks, self.config, sampling, prompts, capacity)
        with self._engine.lock:
            for graph in self._engine.graphs:
                if graph.networks is networks and graph.fits(sampling, len(prompts), capacity):
                    self._engine.graphs.remove(graph)
                    graph.load(prompts)
                    return graph
            return GraphStepper(networks, self.config, sampling, prompts, capacity)

    def _chunk_is_due(self, row: _Row) -> bool:
        """Chunks depend on the row alone, so streamed, whole and batched audio come from the same arithmetic."""
        assert self.codec
        seconds = len(row.pending) * self.config.patch_size / self.codec.frame_rate
        return 2 * len(row.pending) > row.count or seconds >= _LONGEST_CHUNK_SECONDS

    def _chunk(self, row: _Row, reason: FinishReason | None, decoder: Decoder | None) -> Chunk:
        latents, stop_logits = (torch.stack(part) for part in zip(*row.pending, strict=True))
        audio = None
        if decoder and self.codec:
            audio = decoder.decode(torch.cat([row.context, latents]).flatten(0, 1)[None], row.codec_state)[0]
            audio = audio[len(row.context) * self.config.patch_size * self.codec.hop_length :]
        row.pending, row.context = [], row.context[:0]
        return Chunk(row.index, audio, latents, stop_logits.float(), reason)


def _seeds(seed: int | Sequence[int] | None, num_rows: int) -> list[int]:
    if seed is None:
        return [secrets.randbelow(MAX_SEED) for _ in range(num_rows)]
    seeds = list(seed) if isinstance(seed, Sequence) else [seed] * num_rows
    for one in seeds:
        check_range("seed", one, 0, MAX_SEED, Integral)
    if len(seeds) != num_rows:
        raise ValueError(f"There are {len(seeds)} seeds for {num_rows} rows. Give one, or one for each row.")
    return [int(one) for one in seeds]
