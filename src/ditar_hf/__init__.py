"""Text to speech with nonverbal vocalizations. Importing registers our classes with transformers."""

from transformers import AutoConfig, AutoModelForTextToWaveform, AutoProcessor

from .model.configuration_ditar import DiTARConfig
from .model.modeling_ditar import DiTARForSpeechGeneration
from .model.presets import preset
from .model.processing_ditar import DiTARProcessor
from .model.scheduling import DiTARFlowScheduler, DiTARScheduler
from .model.tag_tokens import add_tag_tokens
from .model.voice import Voice
from .pipeline import NANO, IncompleteSpeechError, NVVTextToSpeechPipeline, load_pipeline
from .pipeline.loading import route_text_to_speech
from .text.tags import TAGS

__all__ = [
    "NANO",
    "TAGS",
    "DiTARConfig",
    "DiTARFlowScheduler",
    "DiTARForSpeechGeneration",
    "DiTARProcessor",
    "DiTARScheduler",
    "IncompleteSpeechError",
    "NVVTextToSpeechPipeline",
    "Voice",
    "add_tag_tokens",
    "load_pipeline",
    "preset",
]

AutoConfig.register(DiTARConfig.model_type, DiTARConfig)
AutoModelForTextToWaveform.register(DiTARConfig, DiTARForSpeechGeneration)
AutoProcessor.register(DiTARConfig, DiTARProcessor)
route_text_to_speech()
