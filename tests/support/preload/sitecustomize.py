"""Makes a fork server import torch._dynamo too, which takes each of its workers seconds."""

import sys

if "popcorn_kit.worker.fork_server" in sys.orig_argv:
    import torch._dynamo  # noqa: F401
