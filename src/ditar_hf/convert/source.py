"""The files of a VoxCPM checkpoint or LoRA, in a folder or on the Hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model.files import find_file
from .tensors import TensorFile

CONFIG_NAME, LORA_CONFIG_NAME = "config.json", "lora_config.json"
MODEL_NAMES = "model.safetensors", "pytorch_model.bin"
VAE_NAMES = "audiovae.safetensors", "audiovae.pth"
LORA_NAMES = "lora_weights.safetensors", "lora_weights.ckpt"


@dataclass(frozen=True)
class Source:
    """A folder or hub id."""

    name: str

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    def find(self, *names: str) -> Path | None:
        """The first of these files that exists. One on the Hub is downloaded."""
        return next(filter(None, (find_file(self.name, name, {}, required=False) for name in names)), None)

    def require(self, *names: str) -> Path:
        if file := self.find(*names):
            return file
        remedy = "" if self.is_local else ", or the download failed"
        raise FileNotFoundError(f"'{self.name}' has no {' or '.join(names)}{remedy}.")

    def tensors(self, *names: str) -> TensorFile:
        return TensorFile(self.require(*names))

    def config(self) -> dict[str, Any] | None:
        """Its `config.json`, if it has one. Raises `OSError` if the source cannot be reached at all."""
        if Path(self.name).is_file():
            raise NotADirectoryError(f"'{self.name}' is a file. Give the folder that holds the checkpoint.")
        if not self.is_local and (self.name.count("/") > 1 or self.name.startswith((".", "/"))):
            raise FileNotFoundError(f"There is no folder '{self.name}'. Give a checkpoint's folder or hub id.")
        file = find_file(self.name, CONFIG_NAME, {})
        return file and read_json(file)


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"'{file}' is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise ValueError(f"'{file}' must hold a JSON object.")
    return content
