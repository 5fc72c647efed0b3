"""LoRA adapters. Their folders have the files of a checkpoint, with peft's two in place of the weights."""

import json
from pathlib import Path
from typing import Any

from .configuration_ditar import DiTARConfig
from .files import HUB_OPTIONS, find_file

ADAPTER_CONFIG_NAME = "adapter_config.json"
BASE_FOLDER = "base"


def load_merged(model_class: Any, source: Any, adapter_file: Path, options: dict[str, Any]) -> Any:
    """The adapter's base with the adapter merged in. A copy of the base inside the adapter's folder comes first."""
    from peft import PeftModel

    hub = {name: options[name] for name in HUB_OPTIONS if options.get(name) is not None}
    config, base = DiTARConfig.from_pretrained(source, **hub), adapter_file.with_name(BASE_FOLDER)
    base = base if base.is_dir() else json.loads(adapter_file.read_bytes())["base_model_name_or_path"]
    dtype = config.dtype if options.get("dtype") in (None, "auto") else options["dtype"]
    model = model_class.from_pretrained(base, dtype=dtype, device_map=options.get("device_map"))
    added = config.token_sources.items()
    model.grow_vocabulary({int(key): pieces for key, pieces in added if key not in model.config.token_sources})
    weights = find_file(source, "adapter_model.safetensors", options)
    model = PeftModel.from_pretrained(model, weights.parent).merge_and_unload()
    model.name_or_path = model.config.name_or_path = str(source)
    return model.requires_grad_()
