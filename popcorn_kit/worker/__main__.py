"""A worker as a program of its own: `python -m popcorn_kit.worker SOCKET FOLDER`."""

import sys
from pathlib import Path

from popcorn_kit.worker.socket_loop import serve

serve(int(sys.argv[1]), Path(sys.argv[2]))
