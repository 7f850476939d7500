"""A program that runs a command in a new Modal sandbox, and carries its standard streams.

`main` takes `GPU COMMAND...`. The sandbox costs money, so it ends in three ways: when this program
does, when Modal finds it idle, and at its time limit.
"""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout

import modal

from popcorn_kit.source import server

LIMIT_SECONDS, _IDLE_SECONDS = 3600, 60
_APP = "popcorn-kit"
_CACHE = "/cache"
_CORES = 4  # for nvcc
# Modal may serve a plain H100 with an H200, and a plain A100 has 40 GB where the server's has 80.
_AS_ON_SERVER = {"H100": "H100!", "A100": "A100-80GB"}


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("Stopped."))
    try:
        _run(sys.argv[1], sys.argv[2:])
    except modal.exception.AuthError:
        sys.exit("Modal does not know your account. Run `modal setup`.")
    except modal.exception.Error as error:
        sys.exit(f"Modal says: {' '.join(str(error).split())}")


def _run(gpu: str, command: list[str]) -> None:
    app = modal.App.lookup(_APP, create_if_missing=True)
    builds = modal.Volume.from_name(f"{_APP}-builds", create_if_missing=True)
    model, colon, count = gpu.partition(":")
    with redirect_stdout(sys.stderr):
        _say("Preparing the image. The first time, Modal takes minutes to build it.")
        image = _image().build(app)
        _say(f"The image is ready. Waiting for a free {gpu}.")
        sandbox = modal.Sandbox.create(
            app=app,
            image=image,
            gpu=_AS_ON_SERVER.get(model, model) + colon + count,
            cpu=_CORES,
            timeout=LIMIT_SECONDS,
            idle_timeout=_IDLE_SECONDS,
            volumes={f"{_CACHE}/objects": builds},
        )
    try:
        _relay(sandbox, command)
    finally:
        sandbox.terminate()
    _say(f"Sandbox {sandbox.object_id} has ended. One lasts at most {LIMIT_SECONDS // 60} minutes.")


def _image() -> modal.Image:
    variables = {"POPCORN_KIT_CACHE": _CACHE, "TRITON_CACHE_DIR": f"{_CACHE}/objects/triton"}
    ncu = f"/opt/nvidia/nsight-compute/{server.NSIGHT_COMPUTE}/ncu"
    return (
        modal.Image.from_registry(server.BASE_IMAGE, add_python=server.PYTHON)
        .entrypoint([])
        .apt_install("g++", "clang", "curl", f"nsight-compute-{server.NSIGHT_COMPUTE}")
        .run_commands(f'ln -sf {ncu} "$(command -v ncu)"')
        .uv_pip_install(*server.IMAGE_PACKAGES)
        .run_commands(
            _unpacking(server.CUTLASS_HEADERS, 1, server.HEADER_VARIABLES["CUTLASS_PATH"]),
            _unpacking(server.MATHDX_HEADERS, 4, server.HEADER_VARIABLES["MATHDX_HOME"]),
        )
        .env(variables | server.HEADER_VARIABLES)
    )


def _unpacking(url: str, depth: int, folder: str) -> str:
    """A shell command that puts what lies `depth` folders deep in an archive into `folder`."""
    return f"mkdir {folder} && curl -fsSL {url} | tar -xz -C {folder} --strip-components={depth}"


def _relay(sandbox: modal.Sandbox, command: list[str]) -> None:
    """Copy the three streams until the command's output or this program's input ends."""
    process = sandbox.exec(*command, text=False)
    _say(f"Sandbox {sandbox.object_id} has started.")
    ends: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def send(chunk: bytes) -> None:
        process.stdin.write(chunk)
        process.stdin.drain()

    def copy(chunks: Iterable[bytes], write: Callable[[bytes], None], is_last: bool) -> None:
        try:
            for chunk in chunks:
                write(chunk)
            if is_last:
                ends.put(None)
        except Exception as error:
            ends.put(error)

    streams = (
        (iter(lambda: os.read(0, 1 << 20), b""), send, True),
        (process.stdout, lambda chunk: _write(1, chunk), True),
        (process.stderr, lambda chunk: _write(2, chunk), False),
    )
    for stream in streams:
        threading.Thread(target=copy, args=stream, daemon=True).start()
    if (error := ends.get()) and not isinstance(error, BrokenPipeError):
        raise modal.exception.Error(error)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
