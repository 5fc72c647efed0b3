import pytest
import torch
from tiny import tiny_checkpoint

import ditar_hf


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random checkpoint with a toy codec. It loads in an instant, and proves plumbing only."""
    folder = tmp_path_factory.mktemp("tiny")
    model, processor = tiny_checkpoint()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def nano():
    return ditar_hf.load_pipeline(device="cpu")


@pytest.fixture(autouse=True)
def _isolate(tmp_path, monkeypatch):
    monkeypatch.setenv("DITAR_VOICES", str(tmp_path / "voices"))
    torch.manual_seed(0)
