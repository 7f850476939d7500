"""For `make sanitize`: restart each Python with AddressSanitizer's runtime loaded.

LD_PRELOAD is then removed again, because NVIDIA's compilers crash under that runtime.
"""

import os
import sys

runtime = os.environ["SANITIZER_RUNTIME"]
if os.environ.pop("LD_PRELOAD", None) != runtime:
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, command, os.environ | {"LD_PRELOAD": runtime})
