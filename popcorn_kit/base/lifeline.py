"""Ending a command when its parent closes a pipe (the lifeline), or dies."""

import os
import signal
import threading
import time

LIFELINE = "POPCORN_KIT_LIFELINE"  # the descriptor of a pipe whose other end the parent holds
STOP_SECONDS = 10


def end_with_lifeline() -> None:
    """If this process was given a lifeline, treat its closing as a Ctrl-C."""
    if (descriptor := os.environ.pop(LIFELINE, None)) is None:
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    main_thread = threading.get_ident()

    def watch() -> None:
        os.read(int(descriptor), 1)
        signal.pthread_kill(main_thread, signal.SIGINT)
        time.sleep(STOP_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
