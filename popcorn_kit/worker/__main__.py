"""Serve requests on an inherited socket. The working folder holds the staged files."""

import faulthandler
import os
import resource
import signal
import socket
import sys
from pathlib import Path

from popcorn_kit.protocol import decode, encode


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    stacks = Path(sys.argv[2]).open("w")  # noqa: SIM115 - a crash writes here at any time
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stacks, chain=False)
    del sys.argv[1:]

    from popcorn_kit.worker.service import Service

    service = Service(lambda record: channel.sendall(encode(record)))
    for line in channel.makefile("rb"):
        channel.sendall(encode(service.answer(decode(line))))
    # A submission's threads and exit hooks must not keep the process alive.
    os._exit(0)


main()
