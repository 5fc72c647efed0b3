"""VoxCPM's transformer weights as ours."""

import math

import torch

from ..model.networks import Bottleneck, DiTARNetworks
from ..model.stack import Stack
from .lora import Lora
from .settings import Settings
from .tensors import Shapes, TensorFile

_DIT = "feat_decoder.estimator"
# Ours, then theirs. The first prefix that matches applies.
_PREFIXES = {
    "embed_tokens": "base_lm.embed_tokens",
    "lm.": "base_lm.",
    "lm_quantizer": "fsq_layer",
    "residual_lm": "residual_lm",
    "fusion_proj": "fusion_concat_proj",
    "patch_encoder.token": "feat_encoder.special_token",
    "patch_encoder.in_proj": "feat_encoder.in_proj",
    "patch_encoder.stack": "feat_encoder.encoder",
    "patch_encoder.out_proj": "enc_to_lm_proj",
    "lm_to_dit": "lm_to_dit_proj",
    "residual_to_dit": "res_to_dit_proj",
    "stop_head.in_proj": "stop_proj",
    "stop_head.out_proj": "stop_head",
    "dit.time_mlp.in_proj": f"{_DIT}.time_mlp.linear_1",
    "dit.time_mlp.out_proj": f"{_DIT}.time_mlp.linear_2",
    "dit.previous_proj": f"{_DIT}.cond_proj",
    "dit.stack": f"{_DIT}.decoder",
    "dit.": f"{_DIT}.",
}


def their_name(name: str) -> str:
    """What VoxCPM calls a weight of `DiTARNetworks`."""
    prefix = next(prefix for prefix in _PREFIXES if name.startswith(prefix))
    return _PREFIXES[prefix] + name.removeprefix(prefix)


def _step_size_name(name: str) -> str:
    return their_name(f"dit.time_mlp.{name}").replace(".time_mlp", ".delta_time_mlp")


def network_shapes(networks: DiTARNetworks) -> Shapes:
    """The tensors that VoxCPM's file must have to fill `networks`."""
    shapes = {their_name(name): tuple(weight.shape) for name, weight in networks.named_parameters()}
    shapes |= {_step_size_name(name): tuple(weight.shape) for name, weight in networks.dit.time_mlp.named_parameters()}
    token = their_name("patch_encoder.token")
    return shapes | {token: (1, 1, 1, *shapes[token])}


class NetworkWeights:
    """Makes each weight of `networks`, which may be on the meta device, when it is asked for."""

    def __init__(self, networks: DiTARNetworks, settings: Settings, file: TensorFile, lora: Lora | None) -> None:
        file.require(network_shapes(networks))
        if lora:
            lora.require_fit(file.shapes)
        self.networks, self.file, self.lora = networks, file, lora
        self.dtype: torch.dtype = file.read(their_name("lm.layers.0.mlp.up_proj.weight")).dtype
        self._scales = {"embed_tokens.weight": settings.embedding_scale}
        for prefix, stack in networks.named_modules():
            if isinstance(stack, Stack):
                self._scales |= _stack_scales(prefix, stack, settings)

    def make(self, name: str) -> torch.Tensor:
        """The weight as it was stored, or in float32 if something was folded into it."""
        weight = self._read(their_name(name)).reshape(self.networks.get_parameter(name).shape)
        if name == "dit.time_mlp.out_proj.bias":
            return weight.float() + self._step_size_term()
        scale = self._scales.get(name, 1)
        return weight if scale == 1 else weight.float().mul_(scale)

    def _read(self, name: str) -> torch.Tensor:
        weight = self.file.read(name)
        return self.lora.merged(name, weight) if self.lora else weight

    def _step_size_term(self) -> torch.Tensor:
        """Their LocDiT adds an embedding of the step size to that of time. It is always given zero, so it is a bias."""
        width = self.networks.dit.width
        mlp: Bottleneck = self.networks.dit.time_mlp
        weights = {name: self._read(_step_size_name(name)).float() for name, _ in mlp.named_parameters()}
        sines_and_cosines = torch.cat([torch.zeros(width // 2), torch.ones(width // 2)])
        return torch.func.functional_call(mlp, weights, sines_and_cosines)


def _stack_scales(prefix: str, stack: Stack, settings: Settings) -> dict[str, float]:
    branch = 1.0 if settings.depth_scale is None else settings.depth_scale / math.sqrt(len(stack.layers))
    amplitude = 1.0 if stack.rope_theta is None else settings.rope_amplitude
    scales = {"self_attn.o_proj": branch, "mlp.down_proj": branch, "self_attn.q_proj": amplitude**2}
    return {
        f"{prefix}.layers.{index}.{name}.weight": scale
        for index in range(len(stack.layers))
        for name, scale in scales.items()
    }
