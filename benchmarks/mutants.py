"""Whether the emulator notices the loss of each barrier, fence and wait of the shipped kernels.

    python -m benchmarks.mutants [PART_OF_A_PATH ...]

A mutant lacks one of them, or has a relaxed operation in place of an acquire or a release. The exit
status is 1 unless the mutants that survive are exactly those that SURVIVORS explains.
"""

import argparse
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import pk, workspace
from popcorn_kit.base.paths import PACKAGE

ROOT = PACKAGE.parent
SOURCES = ("submissions/*/*.*", "templates/starters/*/*.j2")

# Each pattern with its replacement. A call becomes an expression, since it may be an `if`'s body.
MUTATIONS = {
    r"\b__(sync(threads|warp)|threadfence\w*|cluster_barrier_\w+|pipeline_(wait|commit)\w*)"
    r"\(\w*\)": "void()",
    r"(?<!void )(?<!\.)\b(wait_for|arrive_in_block|clear_or_wait)\(.*\)": "void()",
    r"\b\w[\w.()\[\]]*\.wait_for\([^()]*\)": "void()",
    r"\bbar\.sync [^;]*;": "",
    r"cooperative_groups::this_grid\(\)\.sync\(\)": "void()",
    r"\b(fence|membar|wgmma\.fence|barrier\.cluster|[\w.]+\.(wait|commit)_group)\b[\w.: ]*;": "",
    r"\bmbarrier\.try_wait[\w.:]* done.*;": "setp.eq.u32 done, 0, 0;",
    r"tl\.debug_barrier\(\)": "pass",
    # Both halves of a cluster's barrier, since the loss of one half is easier to notice.
    r"barrier\.cluster\.arrive[\w.]*; barrier\.cluster\.wait;": "",
    r"__cluster_barrier_arrive\(\);(\s*)__cluster_barrier_wait\(\)": r"\1void()",
    r"(?s)__cluster_barrier_wait\(\)(.*)__cluster_barrier_arrive_relaxed\(\)": r"void()\1void()",
    r"\b(ld|st|atom|red)\.(acquire|release|acq_rel)": r"\1.relaxed",
    # These acquire or release by default.
    r"\b(mbarrier\.(arrive|try_wait)[\w.]*)\.shared::(\w+)": r"\1.relaxed.\3.shared::\3",
    r"\b(barrier\.cluster\.arrive);": r"\1.relaxed;",
    r"\b(__cluster_barrier_arrive)\(\)": r"\1_relaxed()",
}


class Run(NamedTuple):
    case: str
    gpu: str = "H100"
    edit: tuple[str, str] = ("", "")  # old and new text, to reach other lines or to do so cheaply
    seed: int = 1


COUNTED, PARTITIONED = Run("size: 70001; fill: neighbours"), Run("size: 20011; fill: finite")
TWO_LEVELS = Run("size: 20011; fill: outlier", seed=100000)
EQUAL_KEYS = Run("size: 100003; fill: specials")
BYTES = Run("size: 40000; contention: 10")
# Together, a file's runs reach each line with several blocks, and go round each loop again.
RUNS = {
    "conv1d/study.cu": [Run("n: 9000; k: 33", edit=("METHOD = basic", "METHOD = bstride"))],
    "conv1d/tuned.cu": [Run("n: 8200; k: 8193")],
    "conv2d_v2/tuned.cu": [Run("size: 40; kernelsize: 8; channels: 4; batch: 2")],
    "grayscale/transform.cu": [Run("size: 64"), Run("size: 64", edit=("= cp_async;", "= bulk;"))],
    "histogram_v2/knobs.cu": [BYTES],
    "histogram_v2/tuned.cu": [BYTES],
    "matmul_v2/general.cuh": [Run("m: 144; n: 144; k: 128", gpu="A100")],
    # Two clusters take two tiles each, and the ring wraps within a tile.
    "matmul_v2/hopper.cuh": [
        Run("m: 256; n: 960; k: 576", edit=("multiprocessors / CLUSTER", "2"))
    ],
    "matmul_v2/instructions.cuh": [Run("m: 256; n: 256; k: 320")],
    "prefixsum_v2/primitives.cuh": [Run("size: 150001")],
    # Seven workers go round their rings.
    "prefixsum_v2/tuned.cu": [Run("size: 460003", edit=("multiprocessors - 1", "7"))],
    "sort_v2/counting.cuh": [COUNTED],
    "sort_v2/keys.cuh": [PARTITIONED],
    "sort_v2/leaves.cuh": [TWO_LEVELS, Run("size: 5000; fill: outlier")],
    "sort_v2/partition.cuh": [TWO_LEVELS, EQUAL_KEYS],
    "vectorsum_v2/tuned.cu": [Run("size: 30000")],
    "histogram_v2/cuda.cu.j2": [BYTES],
    "matmul_v2/cuda.cu.j2": [Run("m: 32; n: 128; k: 32")],
    "prefixsum_v2/cuda.cu.j2": [Run("size: 5000")],
    "vectorsum_v2/cuda.cu.j2": [Run("size: 5000")],
}

# "Not needed" holds by PTX's memory model. "Accepted" rests on ptxas or on the hardware, so the
# emulator allows the mutant, but the kernel should keep the line.
NO_PROXY = "Not needed: a bulk copy reaches its mbarrier through the generic proxy."
NO_WRITES = "Not needed: the thread has written nothing that this arrival must publish."
SAME_CODE = "Accepted: ptxas makes the same sm_90 instructions for a relaxed wait."
WHOLE_WARP = "Accepted: a warp makes a matrix store as one, which orders its lanes."
TOGETHER = "Accepted: only a lane that fell behind its warp would need it."
SURVIVORS = {
    "grayscale/transform.cu:87 no fence.proxy.async.shared::cta": NO_PROXY,
    "grayscale/transform.cu:88 relaxed mbarrier.arrive.expect_tx.shared::cta": NO_WRITES,
    "grayscale/transform.cu:96 relaxed mbarrier.try_wait.parity.shared::cta": SAME_CODE,
    "histogram_v2/tuned.cu:29 relaxed ld.acquire": (
        "Accepted: the acquire only invalidates L1, and the atomics that follow it work in L2."
    ),
    "matmul_v2/general.cuh:74 no __syncwarp()": WHOLE_WARP,
    "matmul_v2/general.cuh:78 no __syncwarp()": WHOLE_WARP,
    "matmul_v2/hopper.cuh:61 no __syncwarp()": WHOLE_WARP,
    "matmul_v2/hopper.cuh:66 no __syncwarp()": WHOLE_WARP,
    "matmul_v2/hopper.cuh:82 relaxed mbarrier.arrive.expect_tx.shared::cta": NO_WRITES,
    "matmul_v2/hopper.cuh:104 no wgmma.fence.sync.aligned": "Accepted: ptxas puts it back.",
    "matmul_v2/hopper.cuh:133 no fence.mbarrier_init.release.cluster": (
        "Accepted: CUTLASS's kernels also let a relaxed arrival order mbarrier.init."
    ),
    "matmul_v2/hopper.cuh:158 no cp.async.bulk.wait_group.read 0": (
        "Accepted: an H100 keeps a block's shared memory until its own bulk copies have ended."
    ),
    "matmul_v2/instructions.cuh:31 relaxed mbarrier.try_wait.parity.shared::cta": SAME_CODE,
    "matmul_v2/instructions.cuh:42 relaxed mbarrier.arrive.shared::cluster": (
        "Not needed: the arrival hands back a stage whose reads ended at wgmma.wait_group."
    ),
    "prefixsum_v2/primitives.cuh:111 no __syncwarp()": TOGETHER,
    "prefixsum_v2/tuned.cu:62 no oldest.stage().full.wait_for(oldest.lap)": (
        "Not needed: that wait only limits the loads in flight."
    ),
    "prefixsum_v2/tuned.cu:63 no __syncwarp()": TOGETHER,
    "sort_v2/partition.cuh:249 no __syncthreads()": "Not needed: that branch drops its keys.",
    "matmul_v2/cuda.cu.j2:26 no __syncwarp()": WHOLE_WARP,
    "vectorsum_v2/cuda.cu.j2:16 no __syncthreads()": (
        "Not needed: only thread 0 uses the sum, and it wrote the sum itself."
    ),
}


def mutants(text: str) -> Iterator[tuple[int, str, str]]:
    """Each mutant's line, change and text."""
    for pattern, replacement in MUTATIONS.items():
        for match in re.finditer(pattern, text):
            new = match.expand(replacement)
            old = re.sub(r"(?s);[^\n]*\n.*\s", " and ", match[0]).rstrip(";")
            change = f"{'relaxed' if 'relaxed' in replacement else 'no'} {old}"
            line = text.count("\n", 0, match.start()) + 1
            yield line, change, text[: match.start()] + new + text[match.end() :]


def copy_of(source: Path) -> tuple[Path, Path]:
    """A submission in the working folder, and its file that stands for `source`."""
    problem = source.parent.name
    if source.suffix == ".j2":
        copy = Path(source.stem)
        pk("new", problem, "--lang", copy.stem, "-o", f"{copy.stem}.py", "--force")
    else:
        copy = Path(shutil.copytree(source.parent, problem, dirs_exist_ok=True), source.name)
    return copy.with_name("tuned.py") if copy.suffix == ".cuh" else copy.with_suffix(".py"), copy


def outcome(submission: Path, file: Path, text: str, runs: list[Run]) -> str:
    """The code of the first finding with `text` in `file`, or "survives"."""
    for case, gpu, (old, new), seed in runs:
        assert old in text
        file.write_text(text.replace(old, new))
        options = "--case", f"{case}; seed: {seed}", "--gpu", gpu, "--device", "cpu"
        (result,) = pk("diff", str(submission), *options, accepted=(0, 1))["results"]
        if result["verdict"] != "pass":
            if not result["resources"]:
                raise SystemExit(f"{file} did not build: {result['findings']}")
            return str(result["findings"][0]["code"])
    return "survives"


def outcomes(source: Path, name: str) -> Iterator[tuple[str, str]]:
    submission, file = copy_of(source)
    text = file.read_text()
    if (code := outcome(submission, file, text, RUNS[name])) != "survives":
        raise SystemExit(f"{name} fails unchanged, with {code}.")
    for line, change, mutant in sorted(mutants(text)):
        yield f"{name}:{line} {change}", outcome(submission, file, mutant, RUNS[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], metavar="PART_OF_A_PATH")
    parts, found = parser.parse_args().parts, dict[str, str]()
    with workspace():
        for source in (each for pattern in SOURCES for each in sorted(ROOT.glob(pattern))):
            name = f"{source.parent.name}/{source.name}"
            if any(part in name for part in parts) and any(mutants(source.read_text())):
                for mutant, code in outcomes(source, name):
                    found[mutant] = code
                    print(f"| {mutant} | {code} | {SURVIVORS.get(mutant, '')} |", flush=True)
    print(f"{len(found)} mutants: {dict(Counter(found.values()).most_common())}")
    survivors = {mutant for mutant, code in found.items() if code == "survives"}
    explained = {each for each in SURVIVORS if any(part in each.split(":")[0] for part in parts)}
    faults = [f"Survives with no reason: {each}" for each in sorted(survivors - explained)]
    faults += [
        f"Has a reason, but is no survivor: {each}" for each in sorted(explained - survivors)
    ]
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
