"""Users install a wheel, so nothing that the kit prints or writes may cite the repository."""

import ast
import re

import pytest

from tests.support.kit import ROOT

# These folders and files are in the repository, but not in the wheel.
REPOSITORY_PATH = re.compile(
    r"(?<![\w/.-])(?:(?:docs|benchmarks|scripts|tests|\.ci)/[\w/-]+|README|CHANGELOG|pyproject)"
)


def shown_texts(path):
    """A module's strings. Docstrings count only in `cli/`, where they are the help texts."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    is_help = ROOT / "popcorn_kit/cli" in path.parents
    docstrings = set() if is_help else {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_no_message_cites_a_file_that_the_wheel_lacks():
    modules = list((ROOT / "popcorn_kit").rglob("*.py"))
    cited = [
        (path.name, text)
        for path in modules
        for text in shown_texts(path)
        if REPOSITORY_PATH.search(text)
    ]
    assert modules and cited == []


@pytest.mark.parametrize("folder", ["templates", "problems"])
def test_no_shipped_file_cites_a_file_that_the_wheel_lacks(folder):
    files = [p for p in (ROOT / folder).rglob("*") if p.is_file() and p.suffix != ".pyc"]
    assert files and [path for path in files if REPOSITORY_PATH.search(path.read_text())] == []
