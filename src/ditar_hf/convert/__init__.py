"""Importing VoxCPM checkpoints, their fine-tunes and their LoRA files."""

from .cache import resolve_checkpoint
from .checkpoint import convert_checkpoint

__all__ = ["convert_checkpoint", "resolve_checkpoint"]
