"""A report as one HTML page, with a player for each clip."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from .summary import CONFIDENCE, LABELS, format_estimate, format_figure

_TEMPLATE = Path(__file__).with_name("page.html")


def write_page(report: dict[str, Any], file: Path) -> None:
    """The audio is linked by relative path, so the page works wherever the two move together."""

    def link(audio: str) -> str:
        return quote(os.fsencode(Path(os.path.relpath(audio, file.parent)).as_posix()))

    template = jinja2.Template(_TEMPLATE.read_text(encoding="utf-8"), autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(
        report=report,
        labels={name: label for name, label in LABELS.items() if name in report["overall"]["figures"]},
        confidence=CONFIDENCE,
        link=link,
        format_estimate=format_estimate,
        format_figure=format_figure,
    )
    file.write_text(page, encoding="utf-8", errors="replace")
