import os
import sys
from pathlib import Path

import submission

mode, lines = sys.argv[1], Path(sys.argv[2]).read_text().splitlines()
kind = "test" if mode == "test" else "benchmark"
print(mode, "secret" if "POPCORN_SEED" in os.environ else "public", lines)
with os.fdopen(int(os.environ["POPCORN_FD"]), "w", buffering=1) as log:
    log.write(f"{kind}-count: {len(lines)}\n")
    times = []
    for index, line in enumerate(lines):
        log.write(f"{kind}.{index}.spec: {line}\n")
        times.append(submission.nanoseconds(mode, int(line.split(";")[0].partition(":")[2])))
        fact = "status: fail" if times[-1] is None else f"mean: {times[-1]}"
        log.write(f"{kind}.{index}.{fact}\n")
    log.write(f"check: {'fail' if None in times else 'pass'}\n")
