"""Recognising failures that come from this machine's version of torch, Triton or CuTe DSL."""

import re

from popcorn_kit.base.cuda.compiler_errors import compiler_errors
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.protocol import Fault
from popcorn_kit.source import server

_MISSING_NAME = re.compile(
    r"module '(torch|triton)[\w.]*' has no attribute|No module named '(torch|triton)\.|"
    r"cannot import name '\w+' from '(torch|triton)\b"
)
_CHANGED_IN_CUTE = re.compile(
    r"module 'cutlass[\w.]*' has no attribute|(?:No module named|name '\w+' from) 'cutlass\b"
)
_REMOVED = re.compile(r"\b(?:been|was|were|is|are) removed\b|\bno longer\b|\bdeprecated\b")
_PACKAGE = re.compile(r"/(torch|triton)/")


def from_other_version(fault: Fault, reason: str, client: WorkerClient) -> Finding | None:
    """A finding if the server's release of a package would probably not raise this."""
    if _CHANGED_IN_CUTE.search(fault.message):  # its releases both add and remove names
        package, is_version = "cutlass", _compare_to_server("cutlass", client) != 0
    elif missing := _MISSING_NAME.search(fault.message):
        # Later releases add names. A name close to one that exists is a typo in any release.
        package = next(filter(None, missing.groups()))
        is_version = _compare_to_server(package, client) < 0 and "similar" not in fault.attributes
    elif _REMOVED.search(reason) and (raiser := _PACKAGE.findall(fault.frames[-1].file)):
        package = raiser[-1]
        is_version = _compare_to_server(package, client) > 0
    elif client.case is None and "/triton/runtime/" in fault.frames[-1].file:
        # Each release checks the arguments of Triton's decorators differently.
        package = "triton"
        is_version = _compare_to_server(package, client) != 0
    else:
        return None
    return _finding(package, reason, client) if is_version else None


def from_other_headers(log: str, client: WorkerClient) -> Finding | None:
    """A finding if torch's own headers refuse a build's flags, as 2.14's do -std=c++17."""
    for error in compiler_errors(log)[:1]:
        if (
            "/torch/include/" in error.file
            and "#error" in error.text
            and _compare_to_server("torch", client) > 0
        ):
            return _finding("torch", error.text, client)
    return None


def _versions(package: str, client: WorkerClient) -> tuple[str, str]:
    installed = {"torch": client.environment.torch, "triton": client.machine.triton}
    there = client.problem.releases[package]
    return installed.get(package) or client.machine.packages.get(package, there), there


def _compare_to_server(package: str, client: WorkerClient) -> int:
    """-1, 0 or 1, if this machine's minor release is before, equal to or after the server's."""
    here, there = ([int(n) for n in re.findall(r"\d+", v)[:2]] for v in _versions(package, client))
    return (here > there) - (here < there)


def _finding(package: str, reason: str, client: WorkerClient) -> Finding:
    here, there = _versions(package, client)
    command = server.install_command(package, releases=client.problem.releases)
    message = (
        f"This machine's {package} {here} refuses the file, but the server's {there} may take it. "
        f"To find out, run `{command}`. The error: {reason}"
    )
    return Finding("missing-dependency", message, "not-run")
