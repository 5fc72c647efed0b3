"""VoxCPM's LoRA files, merged into the weights that they adapt."""

from numbers import Integral

import torch

from ..model.stepping import check_range
from .source import LORA_CONFIG_NAME, LORA_NAMES, Source, read_json
from .tensors import Shapes

_LIMIT = 2**16


def is_lora(source: Source) -> bool:
    return bool(source.find(LORA_CONFIG_NAME, *LORA_NAMES))


def base_of(source: Source, base: str | None = None) -> Source:
    """The checkpoint that the LoRA in `source` adapts."""
    base = base or _description(source).get("base_model")
    remedy = "Name the right one: ditar convert LORA DESTINATION --base FOLDER_OR_ID."
    if not isinstance(base, str) or not base:
        raise ValueError(f"{LORA_CONFIG_NAME} in '{source.name}' names no base model. {remedy}")
    try:
        Source(base).config()
    except OSError as error:
        raise OSError(f"The LoRA's base model, '{base}', is out of reach. {remedy}") from error
    return Source(base)


def _description(source: Source) -> dict:
    if not (file := source.find(LORA_CONFIG_NAME)):
        raise FileNotFoundError(
            f"'{source.name}' has no {LORA_CONFIG_NAME}, so the LoRA's strength is unknown. Add one with the values "
            'that it was trained with, such as {"lora_config": {"r": 8, "alpha": 16}}.'
        )
    return read_json(file)


class Lora:
    def __init__(self, source: Source) -> None:
        options = _description(source).get("lora_config")
        rank, alpha = (options.get(name) if isinstance(options, dict) else None for name in ("r", "alpha"))
        check_range(f"lora_config.r in {LORA_CONFIG_NAME}", rank, 1, _LIMIT, Integral)
        check_range(f"lora_config.alpha in {LORA_CONFIG_NAME}", alpha, 0, _LIMIT)
        assert rank is not None and alpha is not None
        self.rank, self.scale = rank, alpha / rank
        self.file = source.tensors(*LORA_NAMES)
        # Training under torch.compile leaves its wrapper in the names.
        layers = (name.rpartition(".")[0] for name in self.file.shapes)
        self._layers = {f"{layer.replace('._orig_mod', '')}.weight": layer for layer in layers}

    def require_fit(self, shapes: Shapes) -> None:
        """Raises `ValueError` unless every tensor is one of a pair that fits a linear layer in `shapes`."""
        if not self._layers:
            raise ValueError(f"'{self.file.path}' holds no tensors.")
        expected: Shapes = {}
        for name, layer in self._layers.items():
            if len(shapes.get(name, ())) == 2:
                outputs, inputs = shapes[name]
                expected |= {f"{layer}.lora_A": (self.rank, inputs), f"{layer}.lora_B": (outputs, self.rank)}
        self.file.require(expected)

    def merged(self, name: str, weight: torch.Tensor) -> torch.Tensor:
        if (layer := self._layers.get(name)) is None:
            return weight
        down, up = (self.file.read(f"{layer}.lora_{part}").float() for part in "AB")
        return torch.addmm(weight.float(), up, down, alpha=self.scale)
