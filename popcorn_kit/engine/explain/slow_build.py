"""Warning when a cold build comes close to the server's time limits."""

from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model import protocol as p
from popcorn_kit.model.findings import Finding

# Warn at this share of a limit, since the server's CPUs may be slower than this machine's.
_WARNING_SHARE = 0.6


def import_seconds(client: WorkerClient) -> float | None:
    """The time from starting Python to the end of the import. Measured only under --exact."""
    is_measured = client.options.build == "exact" and p.Load in client.seconds
    return client.seconds[p.Open] + client.seconds[p.Load] if is_measured else None


def slow_build(client: WorkerClient) -> list[Finding]:
    importing = import_seconds(client)
    if importing is None or client.problem.execbench:  # whose site publishes no limits
        return []
    # The emulator's time says nothing about the server's.
    testing = importing + (client.seconds[p.Official] if client.on_gpu else 0)
    for what, seconds, limit in (
        ("Importing the file", importing, min(p.WARM_UP_SECONDS, client.problem.test_timeout)),
        ("Importing the file and running the tests", testing, client.problem.test_timeout),
    ):
        if seconds > _WARNING_SHARE * limit:
            message = (
                f"{what} took {seconds:.0f} s from cold, and the server stops that at {limit:g} s. "
                "Leave torch's headers out as `pk new --lang cuda` does, and autotune less."
            )
            return [Finding("slow-build", message, "warn")]
    return []
