"""A cold build against the server's time limits."""

from popcorn_kit import protocol as p
from popcorn_kit.findings import Finding
from popcorn_kit.link import Link

# The server's processors may well be slower than these.
_NEAR = 0.6


def import_seconds(link: Link) -> float | None:
    is_measured = link.options.build == "exact" and p.Load in link.seconds
    return link.seconds[p.Open] + link.seconds[p.Load] if is_measured else None


def slow_build(link: Link) -> list[Finding]:
    importing = import_seconds(link)
    if importing is None:
        return []
    testing = importing + link.seconds[p.Official] + link.seconds[p.Bare]
    for what, seconds, limit in (
        ("Importing the file", importing, min(p.WARM_UP_SECONDS, link.problem.test_timeout)),
        ("Importing the file and running the tests", testing, link.problem.test_timeout),
    ):
        if seconds > _NEAR * limit:
            message = (
                f"{what} took {seconds:.0f} s from cold, and the server stops that at {limit:g} s. "
                "Leave torch's headers out as `pk new --lang cuda` does, and autotune less."
            )
            return [Finding("slow-build", message, "warn", official=True)]
    return []
