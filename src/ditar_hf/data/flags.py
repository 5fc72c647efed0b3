"""Dataclass fields that `HfArgumentParser` turns into flags."""

from dataclasses import field
from typing import Any


def flag(default: Any, help_text: str) -> Any:
    initial: dict[str, Any] = {"default_factory": list} if default == [] else {"default": default}
    return field(**initial, metadata={"help": help_text})
