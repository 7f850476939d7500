"""What a score measures. Scores rank together only if their bases are equal."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Caveat: TypeAlias = Literal["kit-timer", "partial-check", "selected-cases"]
CAVEAT_TEXTS: dict[Caveat, str] = {
    "kit-timer": "by the kit's timer",
    "partial-check": "checked only in part",
    "selected-cases": "checked only on the cases named",
}


@dataclass(frozen=True)
class ScoreBasis:
    ranking_by: str = "last"  # how the cases' times combine: a key of RANKINGS
    cases: tuple[str, ...] = ()  # the scored ones, each as `case_key` writes it
    revision: str = ""  # of the problem's code; empty if unknown
    caveats: tuple[Caveat, ...] = ()  # why the score ranks apart from those of full checks

    @property
    def cases_text(self) -> str:
        return " | ".join(self.cases) + (f" in revision {self.revision}" if self.revision else "")

    @property
    def caveats_text(self) -> str:
        return ", ".join(CAVEAT_TEXTS[caveat] for caveat in self.caveats)

    @property
    def text(self) -> str:
        """The description for readers, which is the field `scoring` in JSON."""
        caveats = f", {self.caveats_text}" if self.caveats else ""
        return f"{self.ranking_by} of {self.cases_text}{caveats}"
