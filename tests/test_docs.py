"""Runs the examples, and every Python and shell block of the manual."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.command import run_python
from tests.support.data import ROOT, numbered, write_files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:python|sh)")], ids=lambda page: page.name)
def test_page(page, tmp_path):
    write_files(tmp_path / "credit", numbered(3000), [1000, 2000])
    run_python("\n".join(blocks(page, "python")), cwd=tmp_path)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", "\n".join(blocks(page, "sh"))], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / (target or page.name)).read_text(encoding="utf-8")
        headings = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"#+ (.*)", text)]
        assert not anchor or anchor in headings


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_quickstart():
    assert float(re.search(r"accuracy .*: ([\d.]+)%", run_example("quickstart.py"))[1]) > 93
