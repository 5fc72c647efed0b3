"""Finding a checkpoint's files, in a folder or on the Hub."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")


def find_file(source: str | os.PathLike[str], name: str, options: Mapping[str, Any], required: bool = True) -> Any:
    """The `Path` of a file, or `None`. `options` are those of `from_pretrained`; only the Hub's are read."""
    hub = {key: options[key] for key in HUB_OPTIONS if options.get(key) is not None}
    file = cached_file(source, name, _raise_exceptions_for_missing_entries=required, **hub)
    return file and Path(file)
