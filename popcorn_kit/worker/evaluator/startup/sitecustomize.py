"""Python runs this in each of an evaluator's processes, so that their builds use the cache."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from popcorn_kit.worker.import_hook import after_import


def _use_the_cache(cpp_extension: object) -> None:
    from popcorn_kit.model.protocol import decode
    from popcorn_kit.worker.compile.torch_hook import watch_builds

    watch_builds(decode(os.environb[b"POPCORN_KIT_LOAD"]), lambda record: None)


after_import("torch.utils.cpp_extension", _use_the_cache)

# This file shadows any sitecustomize of the Python installation, so run that one too.
_other_paths = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
if (_shadowed := PathFinder.find_spec("sitecustomize", _other_paths)) and _shadowed.loader:
    _shadowed.loader.exec_module(module_from_spec(_shadowed))
