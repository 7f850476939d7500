"""Reading an exception back from the traceback that another Python printed."""

import builtins
import re

from popcorn_kit.model.protocol import Fault, Frame

_OPENING = "Traceback (most recent call last):\n"
_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9})(?:, in (.+))?(?:\n    (.*))?', re.MULTILINE)
_EXCEPTION = re.compile(
    r'^([A-Za-z_][\w.]*)(?:: ?|$)(.*?)(?=\n"""$|\n\nThe above |\n\nDuring handling |\Z)',
    re.MULTILINE | re.DOTALL,
)
_ATTRIBUTES = {
    "name": re.compile(r"No module named '([\w.]+)'"),
    "errno": re.compile(r"\[Errno (\d+)"),
}


def fault_in(stderr: str, submission: str) -> Fault | None:
    """The last exception in `stderr`, preferring those that pass through the file `submission`.

    A multiprocessing pool prints its worker's traceback and then its own, less useful one.
    """
    faults = [fault for block in stderr.split(_OPENING)[1:] if (fault := _fault(block, submission))]
    own = [fault for fault in faults if fault.by_submission]
    not_from_pool = [
        fault for fault in faults if "multiprocessing/pool.py" not in fault.frames[-1].file
    ]
    return next(reversed(own or not_from_pool or faults), None)


def _fault(block: str, submission: str) -> Fault | None:
    exception = _EXCEPTION.search(block)
    found = _FRAME.findall(block[: exception.start()]) if exception else []
    if not (exception and found):
        return None
    frames = tuple(Frame(file, int(line), name, text.strip()) for file, line, name, text in found)
    kind, message = exception[1].rpartition(".")[2], exception[2].strip()
    known = getattr(builtins, kind, None)
    types = [each.__name__ for each in known.__mro__] if isinstance(known, type) else [kind]
    matches = {name: pattern.match(message) for name, pattern in _ATTRIBUTES.items()}
    is_own = any(frame.file.endswith(submission) for frame in frames)
    return Fault(
        tuple(types), message, is_own, frames, {name: m[1] for name, m in matches.items() if m}
    )
