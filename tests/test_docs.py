import re
import shlex
import warnings
from pathlib import Path

import pytest

from ditar_hf.apps.cli import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "MODEL_CARD.md", *sorted(ROOT.glob("docs/*.md"))]
# The code of serving.md needs a server, and runs in its tests. That of imported.md needs the released weights.
RUNNABLE = [page for page in PAGES if page.stem not in ("serving", "imported")]


def blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in RUNNABLE if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_of_each_page_runs(page, nano, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python")).replace("whisper-small", "whisper-base")  # A smaller download.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="ditar_hf")
        exec(code, {"tts": nano})


def test_each_ditar_command_parses():
    text = "\n".join(block for page in PAGES for block in blocks(page, "bash|sh")).replace("\\\n", " ")
    commands = re.findall(r"(?:^|[ /])ditar ([^|#\n]+)", text, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        assert callable(parse(shlex.split(command)).run)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
