"""Reading another project's weight files strictly, one tensor at a time."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError, safe_open
from transformers.modeling_utils import load_state_dict

type Shapes = dict[str, tuple[int, ...]]

_NAMES_SHOWN = 5
_MOST_MAPPED_BYTES = 2**27


class TensorFile:
    """A safetensors file, or a pickle that holds only tensors and plain values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.suffix == ".safetensors":
                file = safe_open(path, "pt", backend="pread")  # Mapped pages would stay resident once read.
                self.read = file.get_tensor
                self.shapes: Shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
            else:
                pickled = _Pickle(path)
                self.read = pickled.read
                self.shapes = {name: tuple(tensor.shape) for name, tensor in pickled.tensors.items()}
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise ValueError(
                f"'{path}' is damaged, or holds objects other than tensors, which are never loaded. Download it again, "
                "or save its tensors as safetensors."
            ) from error

    def require(self, expected: Shapes) -> None:
        """Raises `ValueError` unless the file has exactly these tensors."""
        faults = [f"{name} is missing" for name in expected if name not in self.shapes]
        for name, shape in self.shapes.items():
            if name not in expected:
                faults.append(f"{name} is not expected")
            elif shape != expected[name]:
                faults.append(f"{name} is {list(shape)} instead of {list(expected[name])}")
        if faults:
            more = f"; and {len(faults) - _NAMES_SHOWN} more" if len(faults) > _NAMES_SHOWN else ""
            raise ValueError(
                f"'{self.path}' does not fit the configuration: {'; '.join(faults[:_NAMES_SHOWN])}{more}. "
                "All files must come from the same model."
            )


class _Pickle:
    """torch maps a zipped pickle, and the pages stay resident once read. Mapping it afresh lets them go."""

    def __init__(self, path: Path) -> None:
        self.path, self.tensors, self.bytes_read = path, _unpickle(path), 0

    def read(self, name: str) -> torch.Tensor:
        if self.bytes_read > _MOST_MAPPED_BYTES and is_zipfile(self.path):
            self.tensors, self.bytes_read = _unpickle(self.path), 0
        self.bytes_read += self.tensors[name].nbytes
        return self.tensors[name].detach().clone(memory_format=torch.contiguous_format)


def _unpickle(path: Path) -> Mapping[str, torch.Tensor]:
    content = load_state_dict(path, weights_only=True)
    tensors = content.get("state_dict", content) if isinstance(content, Mapping) else content
    if not isinstance(tensors, Mapping) or not all(map(torch.is_tensor, tensors.values())):
        raise pickle.UnpicklingError("It is no state dict.")
    return tensors
