"""A Piper voice that speaks given phonemes and reports when each one ends."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

from ditar_hf.audio.io import Waveform, resample

VOICE = "en_US-ljspeech-medium"
HOP_SAMPLES = 256
NOISE_SCALE, LENGTH_SCALE, DURATION_NOISE = 0.2, 1.1, 0.3


class Teacher:
    def __init__(self, voice: str = VOICE, threads: int = 1, seed: int = 0) -> None:
        locale, name, quality = voice.split("-")
        path = f"en/{locale}/{name}/{quality}/{voice}.onnx"
        config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{path}.json")).read_bytes())
        self.ids = {phoneme: ids[0] for phoneme, ids in config["phoneme_id_map"].items()}
        self.sampling_rate = config["audio"]["sample_rate"]
        graph = onnx.load(hf_hub_download("rhasspy/piper-voices", path))
        durations = next(node.output[0] for node in graph.graph.node if node.op_type == "Ceil")
        graph.graph.output.append(onnx.ValueInfoProto(name=durations))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        onnxruntime.set_seed(seed)
        self.session = onnxruntime.InferenceSession(graph.SerializeToString(), options)

    def speak(self, phonemes: str, sampling_rate: int) -> tuple[Waveform, np.ndarray]:
        """The audio, and the second at which each character of `phonemes` ends."""
        ids = [self.ids[symbol] for symbol in "_".join(f"^{phonemes}$")]
        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.float32([NOISE_SCALE, LENGTH_SCALE, DURATION_NOISE]),
        }
        audio, frames = self.session.run(None, inputs)
        edges = frames.ravel().cumsum() * HOP_SAMPLES / self.sampling_rate
        ends = (edges[2:-1:2] + edges[3::2]) / 2  # Each blank is shared by the phonemes around it.
        return resample(audio.ravel(), self.sampling_rate, sampling_rate), ends
