import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hub_stand_in import Hub

from ditar_hf import add_tag_tokens, load_pipeline

PUSH = """
import sys, torch, tiny, ditar_hf
from ditar_hf.data.prepared import write_prepared
from ditar_hf.training.arguments import DiTARTrainingArguments
from ditar_hf.training.batches import Examples
from ditar_hf.training.trainer import DiTARTrainer

tts = ditar_hf.load_pipeline(sys.argv[1])
tts.push_to_hub("me/pipeline")
tts.model.push_to_hub("me/model")
rows = write_prepared([{"text": "Secret.", "latents": torch.ones(4, 8)}], tts.model.codec, "run/rows")
args = DiTARTrainingArguments("run", max_steps=1, push_to_hub=True, hub_model_id="me/trainer", use_cpu=True)
DiTARTrainer(tts.model, args, Examples(rows, torch.tensor([0]).numpy()), tts.processor).run()
"""
PULL = """
import sys, numpy
from transformers import AutoConfig, pipeline

AutoConfig.from_pretrained("me/model", trust_remote_code=True)
assert "ditar_hf" in sys.modules, "The checkpoint's own file imports the package."
import tiny, ditar_hf

ditar_hf.DiTARForSpeechGeneration.from_pretrained("me/model")
for name in ("pipeline", "model", "trainer"):
    numpy.save(name, pipeline("text-to-speech", f"me/{name}")("Hi [laugh]", seed=0, allow_incomplete=True)["audio"])
"""


def test_what_is_pushed_loads_in_a_fresh_process_and_then_offline(tiny_folder, tmp_path):
    def run(code, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("HF_")}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "hf_test"}
        environment |= {
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONPATH": str(Path(__file__).parent),
        }
        subprocess.run([sys.executable, "-c", code, tiny_folder], check=True, cwd=tmp_path, env=environment | variables)

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        run(PUSH)
        run(PULL)
        hub.shutdown()
    (tmp_path / "pipeline.npy").unlink()
    run(PULL, HF_HUB_OFFLINE="1")

    expected = load_pipeline(tiny_folder)("Hi [laugh]", seed=0, allow_incomplete=True)["audio"]
    for name in ("pipeline", "model"):
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), expected, atol=1e-4)
    assert hub.repos["me/trainer"].keys() == hub.repos["me/model"].keys() == hub.repos["me/pipeline"].keys()
    assert b"pipeline_tag: text-to-speech" in hub.repos["me/trainer"]["README.md"]
    assert b'"format_version": 1' in hub.repos["me/model"]["config.json"]


def test_a_model_is_not_pushed_with_a_processor_that_lacks_its_tags(tiny_folder):
    tts = load_pipeline(tiny_folder)
    add_tag_tokens(tts.model, tts.processor, ["kazoo"])
    with pytest.raises(ValueError, match="processor lacks"):
        tts.model.push_to_hub("me/never")
