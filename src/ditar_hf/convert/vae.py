"""VoxCPM's AudioVAE file as our codec."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..model.codecs.audio_vae import DILATIONS, AudioVAECodec
from .settings import Settings
from .tensors import Shapes, TensorFile

_BOUNDARIES = "decoder.sr_bin_boundaries"


@dataclass(frozen=True)
class _Layer:
    """A convolution with a weight of `shape`, or a Snake if that is only `(channels,)`. Unused if `ours` is `None`."""

    theirs: str
    ours: str | None
    shape: tuple[int, ...]
    transposed: bool = False

    def shapes(self) -> Shapes:
        if len(self.shape) == 1:
            return {f"{self.theirs}.alpha": (1, *self.shape, 1)}
        parts = {"weight_v": self.shape, "weight_g": (self.shape[0], 1, 1), "bias": (self.shape[self.transposed],)}
        return {f"{self.theirs}.{part}": shape for part, shape in parts.items()}

    def weights(self, file: TensorFile) -> dict[str, torch.Tensor]:
        parts = [file.read(name).float() for name in self.shapes()]
        if len(self.shape) == 1:
            return {f"{self.ours}.alpha": parts[0].flatten()}
        direction, length, bias = parts
        weight = direction.mul_(length / direction.norm(dim=(1, 2), keepdim=True))
        return {f"{self.ours}.weight": weight, f"{self.ours}.bias": bias}


def _units(theirs: str, first: int, ours: str, width: int) -> Iterator[_Layer]:
    parts = {
        "first_snake": (width,),
        "depthwise": (width, 1, 7),
        "second_snake": (width,),
        "pointwise": (width, width, 1),
    }
    for unit in range(len(DILATIONS)):
        for index, (name, shape) in enumerate(parts.items()):
            yield _Layer(f"{theirs}.{first + unit}.block.{index}", f"{ours}.units.{unit}.{name}", shape)


def _layers(settings: Settings) -> Iterator[_Layer]:
    vae = settings.vae
    width, latent_dim = vae["encoder_dim"], vae["latent_dim"]
    yield _Layer("encoder.block.0", "encoder.input", (width, 1, 7))
    for index, stride in enumerate(vae["encoder_rates"]):
        theirs, ours = f"encoder.block.{index + 1}.block", f"encoder.{index}"
        yield from _units(theirs, 0, ours, width)
        yield _Layer(f"{theirs}.3", f"{ours}.snake", (width,))
        yield _Layer(f"{theirs}.4", f"{ours}.resample", (2 * width, width, 2 * stride))
        width *= 2
    yield _Layer("encoder.fc_mu", "encoder.output", (latent_dim, width, 3))
    yield _Layer("encoder.fc_logvar", None, (latent_dim, width, 3))

    width, stages = vae["decoder_dim"], len(vae["decoder_rates"])
    yield _Layer("decoder.model.0", "decoder.input", (latent_dim, 1, 7))
    yield _Layer("decoder.model.1", "decoder.widen", (width, latent_dim, 1))
    for index, stride in enumerate(vae["decoder_rates"]):
        theirs, ours = f"decoder.model.{index + 2}.block", f"decoder.{index}"
        yield _Layer(f"{theirs}.0", f"{ours}.snake", (width,))
        yield _Layer(f"{theirs}.1", f"{ours}.resample", (width, width // 2, 2 * stride), transposed=True)
        width //= 2
        yield from _units(theirs, 2, ours, width)
    yield _Layer(f"decoder.model.{stages + 2}", "decoder.snake", (width,))
    yield _Layer(f"decoder.model.{stages + 3}", "decoder.output", (1, width, 7))


def _rate_tables(settings: Settings) -> Iterator[tuple[str, str, torch.Tensor]]:
    """VoxCPM2 scales and shifts each stage's input by a row for the sampling rate: their name, ours, and no change."""
    for index in range(len(settings.vae["decoder_rates"])):
        theirs, ones = f"decoder.sr_cond_model.{index + 2}", torch.ones(settings.vae["decoder_dim"] >> index)
        yield f"{theirs}.scale_embed.weight", f"decoder.{index}.scale", ones
        yield f"{theirs}.bias_embed.weight", f"decoder.{index}.shift", 0 * ones


def vae_shapes(settings: Settings) -> Shapes:
    """The tensors that VoxCPM's AudioVAE file must have."""
    shapes = {name: shape for layer in _layers(settings) for name, shape in layer.shapes().items()}
    if settings.is_v2 and (boundaries := settings.vae["sr_bin_boundaries"]):
        shapes[_BOUNDARIES] = (len(boundaries),)
        shapes |= {name: (len(boundaries) + 1, len(neutral)) for name, _, neutral in _rate_tables(settings)}
    return shapes


def read_codec(settings: Settings, file: TensorFile) -> AudioVAECodec:
    file.require(vae_shapes(settings))
    vae, strides = settings.vae, settings.vae["encoder_rates"]
    rate = vae["out_sample_rate" if settings.is_v2 else "sample_rate"]
    if rate * math.prod(strides) != vae["sample_rate"] * math.prod(vae["decoder_rates"]):
        raise ValueError(f"The AudioVAE's strides in config.json do not take {vae['sample_rate']} Hz to {rate} Hz.")
    weights = {name: part for layer in _layers(settings) if layer.ours for name, part in layer.weights(file).items()}
    row = int((file.read(_BOUNDARIES) < rate).sum()) if _BOUNDARIES in file.shapes else None
    for theirs, ours, neutral in _rate_tables(settings):
        weights[ours] = neutral if row is None else file.read(theirs)[row].float().clone()
    config = {
        "input_sampling_rate": vae["sample_rate"],
        "sampling_rate": rate,
        "encoder_strides": strides,
        "decoder_strides": vae["decoder_rates"],
        "encoder_padding": strides if settings.is_v2 else [stride + stride % 2 for stride in strides],
    }
    return AudioVAECodec(config, weights)
