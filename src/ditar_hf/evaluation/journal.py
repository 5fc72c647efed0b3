"""Finished work, kept so that a stopped run goes on where it was."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def digest(*parts: object) -> str:
    """A short key for bytes and JSON data."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hashed.update(hashlib.sha256(data).digest())
    return hashed.hexdigest()[:24]


class Journal:
    """A JSON Lines file of `[key, value]`. The last line with a key counts, and a line cut short is ignored."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.entries: dict[str, Any] = {}
        text = file.read_text(encoding="utf-8") if file.exists() else ""
        self._separator = "\n" if text and not text.endswith("\n") else ""
        for line in text.splitlines():
            with suppress(json.JSONDecodeError):
                key, value = json.loads(line)
                self.entries[key] = value

    def add(self, key: str, value: Any) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a", encoding="utf-8") as file:
            print(self._separator + json.dumps([key, value]), file=file)
        self.entries[key], self._separator = value, ""
