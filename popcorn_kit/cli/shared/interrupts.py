"""Python prints and drops a Ctrl-C that lands in a destructor, so it is sent again."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 0.1  # sent at once, it would land in the hook and be dropped too


@contextmanager
def ctrl_c_never_lost() -> Iterator[None]:
    usual, main = sys.unraisablehook, threading.get_ident()
    timers: list[threading.Timer] = []

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            timers.append(
                threading.Timer(_DELAY_SECONDS, signal.pthread_kill, [main, signal.SIGINT])
            )
            timers[-1].start()
        else:
            usual(dropped)

    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = usual
        for timer in timers:
            timer.cancel()
