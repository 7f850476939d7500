"""How near a budgeted search comes to the full grid's best, by replaying that grid's timings.

    pk tune FILE --fresh          # with a budget that the whole grid fits
    python -m benchmarks.search FILE [--share 0.25] [--seeds 50] [--jobs 16]

The timings are those of FILE's latest full search in the history.
"""

import argparse
import statistics
import sys
from pathlib import Path

from popcorn_kit.engine.tuning.search import Search
from popcorn_kit.history import Filter, open_history
from popcorn_kit.model.tuning import Trial, Tuning
from popcorn_kit.source.knobs import Space
from popcorn_kit.tune import Plan, survey

NEAR = 0.02


def full_search(file: Path) -> Tuning:
    with open_history() as history:
        for summary in history.runs(Filter(file=file.name, kind="tune")):
            tuning = history.run(summary.id).tuning
            if tuning and len(tuning.trials) == tuning.space:
                return tuning
    sys.exit(f"The history has no full search of {file}. Run `pk tune` on it first.")


def replayed(tuning: Tuning, space: Space, plan: Plan, jobs: int) -> list[Trial]:
    """The trials that a search under `plan` chooses, given the recorded timings."""
    recorded = {space.point(trial.knobs): trial for trial in tuning.trials}
    search = Search(space, plan, jobs, tuning.speedup_of, clock=lambda: 0)
    for batch in search.batches():
        for knobs in batch:
            search.add(recorded[space.point(knobs)])
    return list(search.trials.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--share", type=float, default=0.25, help="the share of the grid to try")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=16)
    arguments = parser.parse_args()
    tuning, space = full_search(arguments.file), survey(arguments.file).space
    count, best = int(arguments.share * tuning.space), tuning.ranked[0][1]
    near = sum(best / speedup - 1 <= NEAR for _, speedup in tuning.ranked)
    print(f"{count} of {tuning.space} variants, of which {near} are within {NEAR:.0%} of the best")
    print(f"| Choice | Seeds within {NEAR:.0%} | Median loss | Largest loss |\n|---|---|---|---|")
    plans = [Plan(trials=count, seed=seed) for seed in range(arguments.seeds)]
    searches = {
        "pk tune": [replayed(tuning, space, plan, arguments.jobs) for plan in plans],
        "random": [replayed(tuning, space, Plan(seed=p.seed), 1)[:count] for p in plans],
    }
    for name, runs in searches.items():
        losses = [best / max(tuning.speedup_of(t) or 1e-9 for t in run) - 1 for run in runs]
        hits = f"{sum(loss <= NEAR for loss in losses)} of {len(losses)}"
        print(f"| {name} | {hits} | {statistics.median(losses):.1%} | {max(losses):.1%} |")


if __name__ == "__main__":
    main()
