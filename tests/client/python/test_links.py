"""Links in the manual, and paths to it in the source, lead somewhere."""

import re
import subprocess

import pytest
from manual_pages import BLOCK, DOCS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
FOLDERS = "client|deploy|proto|scripts|server|tests"


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def links_of(page):
    """Each as a file and a heading, which may be empty."""
    text = re.sub("`.*?`", "", prose_of(page))
    targets = re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', text)
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors_of(page):
    headings = re.findall("^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    paths = re.findall(rf"`((?:{FOLDERS})/[\w./-]*)[` ]", prose_of(page))
    broken += [p for p in paths if not (ROOT / p).exists() and not (ROOT / "tests" / p).exists()]
    assert broken == []


def test_the_index_lists_every_page():
    listed = {path for path, _ in links_of(DOCS / "index.md")}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "index.md"}


def test_paths_in_the_source_resolve():
    folders = [*FOLDERS.split("|"), "ir", "pyproject.toml"]
    command = ["grep", "-rIoE", r"\bdocs/[a-z/-]+\.md", *folders]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert [line for line in found.split() if not (ROOT / line.split(":")[1]).exists()] == []
