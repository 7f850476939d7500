"""Stands in for the modal package: a sandbox is a local process, and nothing leaves this machine.

Every call is logged to $FAKE_MODAL_LOG, so that a test can hold it to the real signatures.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace


class Error(Exception):
    pass


class AuthError(Error):
    pass


exception = SimpleNamespace(Error=Error, AuthError=AuthError)


def _log(name, args, kwargs):
    with Path(os.environ["FAKE_MODAL_LOG"]).open("a") as log:
        print(json.dumps([name, args, kwargs], default=lambda value: "an object"), file=log)


class _Logged:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, method):
        def call(*args, **kwargs):
            _log(f"{self._name}.{method}", args, kwargs)
            if os.environ.get("FAKE_MODAL_NO_ACCOUNT"):
                raise AuthError
            return self

        return call


App, Image, Volume = map(_Logged, ("App", "Image", "Volume"))


class Sandbox:
    object_id = "sb-1"

    @staticmethod
    def create(*args, **kwargs):
        _log("Sandbox.create", args, kwargs)
        return Sandbox()

    def exec(self, *args, **kwargs):
        _log("Sandbox.exec", args, kwargs)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self._process = subprocess.Popen([sys.executable, *args[1:]], **pipes)
        return SimpleNamespace(
            stdin=SimpleNamespace(write=process.stdin.write, drain=process.stdin.flush),
            stdout=iter(lambda: os.read(process.stdout.fileno(), 4096), b""),
            stderr=iter(lambda: os.read(process.stderr.fileno(), 4096), b""),
        )

    def terminate(self, *args, **kwargs):
        _log("Sandbox.terminate", args, kwargs)
        self._process.kill()
