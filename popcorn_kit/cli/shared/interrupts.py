"""Reliable Ctrl-C. Python prints and then drops a KeyboardInterrupt raised in a destructor."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 0.1  # a signal sent at once would land in the hook and be dropped too


@contextmanager
def ctrl_c_never_lost() -> Iterator[None]:
    """Send SIGINT to this thread again whenever Python drops a KeyboardInterrupt."""
    previous_hook = sys.unraisablehook
    main_thread = threading.get_ident()
    timers: list[threading.Timer] = []

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            timers.append(
                threading.Timer(_DELAY_SECONDS, signal.pthread_kill, [main_thread, signal.SIGINT])
            )
            timers[-1].start()
        else:
            previous_hook(dropped)

    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        for timer in timers:
            timer.cancel()
