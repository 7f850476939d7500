"""Serving requests on an inherited socket."""

import faulthandler
import gc
import os
import resource
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

from popcorn_kit.base.shared_slot import SharedSlot
from popcorn_kit.model.protocol import CALL_STATE_FILE, decode, encode


def serve(descriptor: int, root: Path) -> NoReturn:
    """Answer requests until the socket closes, then exit. `root` is the run folder."""
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    stacks = (root / "stacks.txt").open("w")  # left open: a crash can write to it at any time
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stacks, chain=False)
    del sys.argv[1:]
    os.chdir(root / "stage")

    gc.disable()  # in a new Python this imports torch, and collections would take a fifth of that
    from popcorn_kit.worker.dispatch import Dispatcher

    gc.freeze()
    gc.enable()
    send_lock = threading.Lock()  # builds send records from their own threads

    def send(record: object) -> None:
        with send_lock:
            channel.sendall(encode(record))

    call_state = SharedSlot(root / CALL_STATE_FILE)
    records = map(decode, channel.makefile("rb"))
    dispatcher = Dispatcher(
        send, lambda state: call_state.write(state.to_bytes()), lambda: next(records)
    )
    for request in records:
        if (reply := dispatcher.answer(request)) is not None:
            send(reply)
    # A submission's threads and exit hooks must not keep the process alive.
    os._exit(0)
