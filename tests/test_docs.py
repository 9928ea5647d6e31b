"""The examples run as written, the links lead somewhere, and the reference has every public name."""

import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
from conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize(
    "page", ["tutorial-environment.md", "tutorial-logs.md", "python.md", "own-parts.md", "tensor.md", "recipes.md"]
)
def test_the_page_runs(page, spawn, tmp_path):
    text, commands, script = (ROOT / "docs" / page).read_text(), [], ""
    for file, language, code in re.findall(r"(?:`(\w+\.py)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if file:
            (tmp_path / file).write_text(code)
        elif language == "python":
            script += code
        else:
            commands += map(shlex.split, code.splitlines())
    assert "\nassert" in text
    for words in [*commands, ["python", "-c", script]]:
        if words[0] == "cc":
            subprocess.run(words, cwd=tmp_path, check=True)
            continue
        process = spawn(*words[1:]) if words[0] == "python" else spawn("-m", *words)
        output = process.communicate()
        assert process.returncode == 0, output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = Path(page.parent / target if target else page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module", ["koopmanrl", "koopmanrl.koopman_tensor", "koopmanrl.environments"])
def test_the_reference_has_every_public_name(module):
    listed = re.findall(rf"^::: {module}\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    assert set(listed) == set(import_module(module).__all__) - {"__version__"}
