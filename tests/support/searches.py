"""Running a search over one knob, COST."""

import json

from tests.support.kit import HEADER, pk, write

READER = "from pathlib import Path\nSOURCE = Path(__file__).with_suffix('.cu').read_text()\n"


def arguments(*more):
    return "tune", "k.py", "--problem", "problems/histogram_v2", "--rounds", 3, *more


def tune(*more):
    done = pk(*arguments(*more), "--json")
    return done.returncode, json.loads(done.stdout)


def costing(choices, body, default=10):
    return write("k.py", f"COST = {default}  # %CHOICE% COST cost {choices}\n{body}", HEADER)


def statuses(found):
    return {trial["knobs"]["COST"]: trial["status"] for trial in found["trials"]}
