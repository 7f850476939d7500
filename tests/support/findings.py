"""Which findings the tests provoke. A test claims a code with the marker `finds`."""

import ast
import sys
from contextlib import contextmanager
from unittest.mock import patch

from popcorn_kit.model.findings import Finding


def codes_marked_in(source):
    if "finds" not in source:
        return set()
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    marks = (call for call in calls if ast.unparse(call.func) == "pytest.mark.finds")
    return {ast.literal_eval(code) for mark in marks for code in mark.args}


@contextmanager
def codes_made_by_the_kit():
    """The codes of the findings that the kit's own code makes in this process, during the block."""
    made, initialise = set(), Finding.__init__

    def recording(finding, *arguments, **fields):
        initialise(finding, *arguments, **fields)
        if sys._getframe(1).f_globals["__name__"].startswith("popcorn_kit."):
            made.add(finding.code)

    with patch.object(Finding, "__init__", recording):
        yield made
