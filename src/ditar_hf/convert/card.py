"""The model card of an imported checkpoint."""

import re
from pathlib import Path

from huggingface_hub import ModelCardData

from .source import Source

_CARD = """---
{metadata}
---

# {title}

These weights are {origin}, converted to the format of `ditar_hf` with no further training.
VoxCPM was designed and trained by [OpenBMB](https://github.com/OpenBMB/VoxCPM), who release it under Apache-2.0.
A fine-tune or LoRA may add terms of its own: see the source for its licence, training data and limits.

```python
import ditar_hf

tts = ditar_hf.load_pipeline("the folder or hub id of this checkpoint")
out = tts("Hello. 你好。", voice="me.wav", voice_text="What I said.")
```

It speaks English and Mandarin at {kilohertz:g} kHz. {tags}

Clone a voice only with its owner's consent, and say that the speech is synthetic.

## Changes from the source

Tensors were renamed. Constant factors, weight norm and the constant step-size embedding were folded into the weights.
The AudioVAE's variance head and its tables for other sampling rates were left out.
"""


def model_card(source: Source, lora: Source | None, sampling_rate: int, tags: str) -> str:
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-to-speech",
        language=["en", "zh"],
        tags=["ditar", "voxcpm"],
        base_model=[part.name for part in (source, lora) if part and not part.is_local] or None,
        license="apache-2.0" if not lora and not source.is_local and source.name.startswith("openbmb/") else None,
    )
    return _CARD.format(
        metadata=metadata.to_yaml(),
        title=f"{_title(lora or source)} for ditar_hf",
        origin=_credit(source) + (f" merged with the LoRA {_credit(lora)}" if lora else ""),
        kilohertz=sampling_rate / 1000,
        tags=tags,
    )


def _title(source: Source) -> str:
    """Cards get published, so a folder's path is left out."""
    return re.sub(r"[^\w.-]+", " ", Path(source.name).resolve().name)


def _credit(source: Source) -> str:
    return f"`{_title(source)}`" if source.is_local else f"[{source.name}](https://huggingface.co/{source.name})"
