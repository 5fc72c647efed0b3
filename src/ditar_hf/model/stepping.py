"""One step of generation: sample a patch for each row, then let the LM read it."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch

from .caches import MaskedStepCache, PromptCache, StepCache
from .configuration_ditar import DiTARConfig
from .networks import DiTARNetworks
from .scheduling import build_scheduler

MAX_GUIDANCE_SCALE = 20
MAX_INFERENCE_STEPS = 1000


def check_range(name: str, value: Any, low: float, high: float, kind: type = Real) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        noun = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} is {value!r}, but must be {noun} from {low} to {high}.")


@dataclass(frozen=True)
class Sampling:
    """`guidance_scale` is the paper's w (0 is off), and `noise_scale` its τ (0 is deterministic, 1 plain sampling)."""

    guidance_scale: float
    noise_scale: float
    num_inference_steps: int

    def __post_init__(self) -> None:
        check_range("guidance_scale", self.guidance_scale, 0, MAX_GUIDANCE_SCALE)
        check_range("noise_scale", self.noise_scale, 0, 1)
        check_range("num_inference_steps", self.num_inference_steps, 1, MAX_INFERENCE_STEPS, Integral)


def guide(conditional: torch.Tensor, unconditional: torch.Tensor, scale: float, rescale: bool) -> torch.Tensor:
    """(1 + w)·v(h) - w·v(0). With `rescale`, v(0) first becomes the projection of v(h) on it, patch by patch."""
    if rescale:
        overlap = (conditional * unconditional).sum((1, 2), keepdim=True)
        unconditional = unconditional * (overlap / (unconditional.square().sum((1, 2), keepdim=True) + 1e-8))
    return torch.lerp(unconditional, conditional, 1 + scale)


@dataclass(frozen=True)
class Prompt:
    """One row's sequence, read by the LM. `state` is what `Stepper` carries, with a batch of one."""

    cache: PromptCache
    state: dict[str, torch.Tensor]
    length: int


@torch.inference_mode()
def read_prompt(
    networks: DiTARNetworks, input_ids: torch.Tensor, audio_mask: torch.Tensor, patches: torch.Tensor
) -> Prompt:
    """`input_ids` and `audio_mask` are `(1, length)`, without padding."""
    cache, positions = PromptCache(), networks.positions(input_ids)
    states = networks.read(networks.embed(input_ids, audio_mask, patches), audio_mask, positions, cache)
    previous = patches[-1:] if audio_mask[0, -1] else patches.new_zeros(1, *patches.shape[1:])
    return Prompt(cache, _state(networks, *states, previous, positions), input_ids.shape[1])


def _state(
    networks: DiTARNetworks,
    state: torch.Tensor,
    residual: torch.Tensor | None,
    previous: torch.Tensor,
    positions: torch.Tensor,
) -> dict[str, torch.Tensor]:
    return {
        "condition": networks.condition(state[:, -1], None if residual is None else residual[:, -1]),
        "stop_logits": networks.stop_head(state[:, -1]),
        "previous": previous,
        "position": positions[:, -1:],
    }


class Stepper:
    """The state of a batch in generation. `sample` and `read` alternate."""

    cache_class = StepCache

    @torch.inference_mode()
    def __init__(
        self, networks: DiTARNetworks, config: DiTARConfig, sampling: Sampling, prompts: list[Prompt], capacity: int
    ) -> None:
        self.networks, self.sampling, self.rescale = networks, sampling, config.rescale_guidance
        self.cache = self.cache_class([prompt.cache for prompt in prompts], capacity)
        self.state = {name: torch.cat([prompt.state[name] for prompt in prompts]) for name in prompts[0].state}
        previous = self.state["previous"]
        self.scheduler = build_scheduler(config.scheduler_config)
        self.scheduler.set_timesteps(sampling.num_inference_steps, previous.device, sampling.noise_scale)
        times = networks.dit.embed_time(self.scheduler.timesteps, previous.dtype)
        self.times = list(zip(self.scheduler.timesteps.tolist(), times, strict=True))

    @torch.inference_mode()
    def sample(self, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """`(rows, patch_size, latent_dim)` noise to the next patches, and the `(rows, 2)` logits that they are last."""
        dit, scale = self.networks.dit, self.sampling.guidance_scale
        condition, previous = self.state["condition"], self.state["previous"]
        context = dit.context(condition, previous)
        if scale:  # Both branches of guidance share each pass over the weights.
            context = context.repeat(2, 1, 1)
            context[len(noise) :, : condition.shape[1]] = 0
        noise = noise.to(previous.device)
        patch = self.scheduler.init_noise_sigma * noise
        for timestep, time in self.times:
            velocity = dit(context, time, (torch.cat([patch, patch]) if scale else patch).to(previous.dtype)).float()
            if scale:
                velocity = guide(velocity[: len(noise)], velocity[len(noise) :], scale, self.rescale)
            (patch,) = self.scheduler.step(velocity, timestep, patch, return_dict=False, noise=noise)
        return patch, self.state["stop_logits"]

    @torch.inference_mode()
    def read(self, patch: torch.Tensor, rows: list[int]) -> None:
        """Go on with `rows` of the batch, after their `patch`."""
        if len(rows) < len(patch):
            self.cache.keep(rows)
            patch, self.state["position"] = patch[rows], self.state["position"][rows]
        self.state = self._next_state(patch)

    def _next_state(self, patch: torch.Tensor) -> dict[str, torch.Tensor]:
        networks, patch = self.networks, patch.to(self.state["previous"].dtype)
        position = self.state["position"] + (networks.stride or 1)
        self.cache.advance()
        is_audio = torch.ones_like(position, dtype=torch.bool)
        states = networks.read(networks.patch_encoder(patch)[:, None], is_audio, position, self.cache)
        return _state(networks, *states, patch, position)


class GraphStepper(Stepper):
    """Replays the whole step as one CUDA graph. Finished rows stay in the batch, where they cost almost nothing."""

    cache_class = MaskedStepCache
    capacity_step = 256

    @torch.inference_mode()
    def __init__(
        self, networks: DiTARNetworks, config: DiTARConfig, sampling: Sampling, prompts: list[Prompt], capacity: int
    ) -> None:
        self.capacity = math.ceil(capacity / self.capacity_step) * self.capacity_step
        super().__init__(networks, config, sampling, prompts, self.capacity)
        self.noise = torch.zeros_like(self.state["previous"], dtype=torch.float32)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.noise.device):
            self._step()  # Kernels must choose their algorithms and workspaces before the capture.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.outputs = self._step()
        self.load(prompts)

    def fits(self, sampling: Sampling, num_rows: int, capacity: int) -> bool:
        return (sampling, num_rows) == (self.sampling, len(self.noise)) and capacity <= self.capacity

    @torch.inference_mode()
    def load(self, prompts: list[Prompt]) -> None:
        """Start again on other prompts."""
        self.cache.load([prompt.cache for prompt in prompts])
        for name, tensor in self.state.items():
            torch.cat([prompt.state[name] for prompt in prompts], out=tensor)
        self.slots = torch.arange(len(prompts), device=self.noise.device)

    def _step(self) -> tuple[torch.Tensor, torch.Tensor]:
        patch, stop_logits = super().sample(self.noise)
        stop_logits = stop_logits.clone()
        for name, tensor in self._next_state(patch).items():
            self.state[name].copy_(tensor)
        return patch, stop_logits

    @torch.inference_mode()
    def sample(self, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.noise[self.slots] = noise.to(self.noise.device)
        self.graph.replay()
        return self.outputs[0][self.slots], self.outputs[1][self.slots]

    @torch.inference_mode()
    def read(self, patch: torch.Tensor, rows: list[int]) -> None:
        if len(rows) < len(patch):
            self.slots = self.slots[rows]
