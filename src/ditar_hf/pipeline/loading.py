"""Loading our pipeline, directly or through `transformers.pipeline`."""

import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from transformers.pipelines import PIPELINE_REGISTRY

from ..model.configuration_ditar import DiTARConfig
from ..model.modeling_ditar import DiTARForSpeechGeneration
from ..model.processing_ditar import DiTARProcessor
from .text_to_speech import NVVTextToSpeechPipeline

NANO = str(Path(__file__).parents[1] / "nano")
"""The folder of the small English checkpoint that comes with the package."""


def load_pipeline(
    model: str | os.PathLike[str] = NANO, device: str | torch.device | None = None, precision: str = "auto"
) -> NVVTextToSpeechPipeline:
    """What `pipeline("text-to-speech", model)` gives, for a folder or hub id."""
    source = os.fspath(model)
    return NVVTextToSpeechPipeline(
        DiTARForSpeechGeneration.from_pretrained(source),
        processor=DiTARProcessor.from_pretrained(source),
        device=device,
        precision=precision,
    )


def route_text_to_speech() -> None:
    """Make the task give our pipeline for our models, and what it gave before for all others.

    `register_pipeline` would take the task from every model, and `custom_pipelines` needs `trust_remote_code`.
    """
    task: dict[str, Any] = PIPELINE_REGISTRY.supported_tasks["text-to-audio"]
    previous: Any = resolve_name(task["impl"]) if isinstance(task["impl"], str) else task["impl"]

    class Router(previous):
        def __new__(cls, model: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = NVVTextToSpeechPipeline if isinstance(model.config, DiTARConfig) else previous
            return chosen(model, *args, **kwargs)

    task["impl"] = Router
