"""Makes the kit take this machine for a Mac, and takes from Python what macOS lacks."""

import os
import select
import socket

from popcorn_kit.base import linux

linux.IS_LINUX = False  # and not sys.platform, since torch and the rest are Linux's builds
for module, names in (
    (os, "sched_getaffinity sched_setaffinity waitid memfd_create pidfd_open pipe2"),
    (select, "epoll poll"),
    (socket, "SOCK_SEQPACKET SO_PEERCRED"),
):
    for name in names.split():
        vars(module).pop(name, None)
