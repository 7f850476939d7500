"""Scaffold, check, diff, time, tune, pack and submit kernels for the GPU MODE leaderboard."""

import sys

from popcorn_kit.base.import_aliases import ImportAliases

__version__ = "0.1.0"

# The public import paths of the Python API, such as `popcorn_kit.check`, and where each lives.
_PUBLIC_PATHS = {
    "asm": "commands.asm",
    "bench": "commands.bench",
    "catalog": "commands.catalog",
    "check": "commands.check",
    "compare": "commands.compare",
    "describe": "commands.describe",
    "diff": "commands.diff",
    "doctor": "commands.doctor",
    "init": "commands.init",
    "login": "commands.login",
    "pack": "commands.pack",
    "profile": "commands.profile",
    "pull": "commands.pull",
    "rank": "commands.rank",
    "scaffold": "commands.scaffold",
    "submit": "commands.submit",
    "tune": "commands.tune",
    "watch": "commands.watch",
    # What those functions take, return and raise.
    "comparisons": "model.comparison",
    "differences": "model.difference",
    "findings": "model.findings",
    "jobs": "model.job",
    "knobs": "source.knobs",
    "problem": "source.problem",
    "profiles": "model.profile",
    "records": "model.result",
    "service": "leaderboard",
    "specs": "model.cases",
    "submission": "source.submission",
    "tunings": "model.tuning",
}

# First, since the usual finder would load a second copy of an aliased package's modules.
sys.meta_path.insert(0, ImportAliases(__name__, _PUBLIC_PATHS))
