"""The registers and memory that ptxas reports for each kernel."""

import re

from popcorn_kit.model.result import KernelResources

_ENTRY = re.compile(r"Compiling entry function '(\w+)' for '(\w+)'")


def kernel_resources(ptxas_log: str) -> list[KernelResources]:
    """Parse the output of `-Xptxas -v`. Kernel names stay mangled."""

    def amount(unit: str, text: str) -> int:
        match = re.search(rf"(\d+) {unit}", text)
        return int(match[1]) if match else 0

    _, *parts = _ENTRY.split(ptxas_log)
    return [
        KernelResources(
            name,
            target,
            registers=amount("registers", text),
            spill_bytes=amount("bytes spill stores", text),
            stack_bytes=amount("bytes stack frame", text),
            shared_bytes=amount("bytes smem", text),
        )
        for name, target, text in zip(parts[0::3], parts[1::3], parts[2::3], strict=True)
    ]
