"""The *maker*: a second worker, which runs the problem's code and never imports a submission."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from popcorn_kit.engine.worker_client import WorkerClient, open_client
from popcorn_kit.errors import KitError

PATIENCE_SECONDS = 2  # a shorter wait would be over before the maker has started


class Maker:
    """It starts on its first use."""

    def __init__(self, served: WorkerClient) -> None:
        self._served, self._stack = served, ExitStack()
        self._client: WorkerClient | None = None
        self._ending: threading.Event | None = None  # while it works in a thread of its own

    def started(self) -> WorkerClient:
        if self._client is None:
            served = self._served
            # The spare workers are for the submission.
            context = replace(
                served.context, progress=self._progress, checkpoint=self._checkpoint, spares=None
            )
            opening = open_client(served.problem, served.options, context)
            self._client = self._stack.enter_context(opening)
        return self._client

    def close(self) -> None:
        self._client = None
        self._stack.close()

    @contextmanager
    def meanwhile(self, work: Callable[[], None]) -> Iterator[None]:
        """Do `work` during the block, if that takes long, and cut it short at the block's end."""
        self._ending = ending = threading.Event()

        def run() -> None:
            if not ending.wait(PATIENCE_SECONDS):
                with suppress(CancelledError, KitError, OSError), ExitStack() as on_error:
                    on_error.callback(self.close)  # it may be in the middle of a request
                    work()  # an error recurs where the check needs this work
                    on_error.pop_all()

        (thread := threading.Thread(target=run, daemon=True)).start()
        try:
            yield
        finally:
            ending.set()
            thread.join()
            self._ending = None

    def _progress(self, message: str) -> None:
        if self._ending is None:  # the caller's callbacks belong to its own thread
            self._served.context.progress(message)

    def _checkpoint(self) -> None:
        if self._ending is None:
            self._served.context.checkpoint()
        elif self._ending.is_set():
            raise CancelledError
