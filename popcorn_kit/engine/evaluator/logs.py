"""The case file that an evaluator reads, and the result log that it writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.result import Reported
from popcorn_kit.model.stats import logged_us


def case_line(spec: Spec) -> str:
    """A case-file line, with keys in the order of the server's database: by length, then bytes."""
    keys = sorted(spec, key=lambda key: (len(key.encode()), key.encode()))
    return format_spec({key: spec[key] for key in keys})


@dataclass(frozen=True)
class ResultLog:
    entries: dict[str, str]
    specs: Sequence[Spec]  # the cases that the phase was given

    @classmethod
    def read(cls, text: str, specs: Sequence[Spec]) -> "ResultLog":
        """Parse a log as the server does: a later key wins, and errors keep their first line."""
        pairs = (line.partition(":") for line in text.splitlines())
        return cls({key.strip(): value.strip() for key, _, value in pairs}, specs)

    @property
    def check(self) -> str | None:
        return self.entries.get("check")

    def failures(self) -> list[tuple[Spec, str]]:
        return [
            (spec, self.entries.get(f"{name}.error", ""))
            for name, spec in self._cases()
            if self.entries.get(f"{name}.status") == "fail"
        ]

    def first_unpassed(self) -> Spec | None:
        """The first case that failed, or else the one that was running when the log ended."""
        for name, spec in self._cases():
            status = self.entries.get(f"{name}.status")
            if status == "fail" or not (status or f"{name}.mean" in self.entries):
                return spec
        return None

    def times(self) -> list[tuple[Spec, Reported]] | None:
        """Each case's reported times, or None unless every logged case has a mean above zero."""
        found = []
        for name, spec in self._cases():
            mean, error, best, worst = (
                self._us(f"{name}.{key}") for key in ("mean", "err", "best", "worst")
            )
            if not mean:
                return None
            runs = self._count(f"{name}.runs")
            found.append((spec, Reported(mean, runs, error, best, worst)))
        return found or None

    def _cases(self) -> Iterator[tuple[str, Spec]]:
        """Yield each case's key and spec. A log with fewer cases than given has the last ones."""
        by_line = {case_line(spec): spec for spec in self.specs}
        for kind in ("test", "benchmark"):
            count = min(self._count(f"{kind}-count") or 0, len(self.specs))
            for index, assumed in enumerate(self.specs[len(self.specs) - count :]):
                name = f"{kind}.{index}"
                yield name, by_line.get(self.entries.get(f"{name}.spec", ""), assumed)

    def _count(self, key: str) -> int | None:
        text = self.entries.get(key, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None

    def _us(self, key: str) -> float | None:
        return logged_us(self.entries.get(key, ""))
