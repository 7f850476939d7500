"""The manual stays short, and its links lead somewhere."""

import re

import pytest

from tests.support.kit import ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def links_of(page):
    """Each local link's file and anchor."""
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_manual_has_under_20_000_words():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) < 20_000


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_their_anchors_exist(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchor in anchors_of(path)


def test_the_readme_lists_every_page():
    readme, *pages = MANUAL
    assert set(pages) <= {path for path, _ in links_of(readme)}
