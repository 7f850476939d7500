"""The tests' folders mirror the package's."""

from tests.support.kit import ROOT


def folders_of(name):
    return {path.parent.relative_to(ROOT / name) for path in (ROOT / name).rglob("__init__.py")}


def test_each_folder_of_tests_is_one_of_the_package():
    others = folders_of("tests") - folders_of("popcorn_kit")
    assert {str(folder) for folder in others} == {"shipped", "support"}
