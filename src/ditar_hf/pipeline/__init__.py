"""Text in, audio out."""

from .jobs import IncompleteSpeechError
from .loading import NANO, load_pipeline
from .text_to_speech import NVVTextToSpeechPipeline

__all__ = ["NANO", "IncompleteSpeechError", "NVVTextToSpeechPipeline", "load_pipeline"]
