"""Model cards, and uploading a whole checkpoint."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData

from .files import find_file
from .processing_ditar import DiTARProcessor

CARD_NAME = "README.md"
_SOURCE_HEADING = "\n## Source and credits\n"
_CARD = """---
{metadata}
---
# A DiTAR text-to-speech checkpoint

It has {millions:.0f} million weights and makes {kilohertz:g} kHz speech with these tags: {tags}.

```python
import ditar_hf
from transformers import pipeline

tts = pipeline("text-to-speech", model={name!r})
out = tts("Well [sigh] here we go again. [laugh]", seed=0)
```

Clone or imitate a voice only with its owner's consent, and tell listeners that the speech is synthetic.
"""


def model_card(model: Any, processor: DiTARProcessor, name: str) -> str:
    """A card that carries over the licence and credits of the checkpoint that `model` was loaded from."""
    file = model.name_or_path and find_file(model.name_or_path, CARD_NAME, {}, required=False)
    source = ModelCard(file.read_text(encoding="utf-8") if file else "---\nlicense: unknown\n---\n")
    metadata = source.data.to_dict() | {"library_name": "ditar-hf", "pipeline_tag": "text-to-speech"}
    card = _CARD.format(
        metadata=ModelCardData(**metadata).to_yaml(),
        millions=model.num_parameters() / 1e6,
        kilohertz=model.codec.sampling_rate / 1000,
        tags=", ".join(f"`[{tag}]`" for tag in processor.tags),
        name=name,
    )
    credits = source.text.split(_SOURCE_HEADING, 1)[-1].strip()
    return f"{card}{_SOURCE_HEADING}\n{credits}\n" if credits else card


def push_checkpoint(
    model: Any,
    processor: DiTARProcessor,
    repo_id: str,
    private: bool | None = None,
    token: str | bool | None = None,
    **commit_options: Any,
) -> Any:
    """Upload all that the pipeline needs in one commit. A card that the repository already has is kept."""
    if any(int(token_id) >= len(processor.tokenizer) for token_id in model.config.token_sources):
        raise ValueError("The model has tag tokens that this processor lacks. Pass processor= the one that has them.")
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        if not api.file_exists(repo_id, CARD_NAME, revision=commit_options.get("revision")):
            Path(folder, CARD_NAME).write_text(model_card(model, processor, repo_id), encoding="utf-8")
        return api.upload_folder(repo_id=repo_id, folder_path=folder, **commit_options)
