"""Running PTX in the emulator directly, on NumPy arrays and without torch."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.emulator.allocations import DEVICE_BIT, Region
from popcorn_kit.emulator.gpu import Call, Gpu
from popcorn_kit.emulator.kernels import BuildInfo, LoadedModule
from popcorn_kit.emulator.limits import LaunchConfig, three


@cache
def ptx_of(source, arch="90a"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(source)
        command = [find_tool("nvcc"), f"-arch=compute_{arch}", "-ptx", "-lineinfo", "k.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return Path(folder, "k.ptx").read_text()


def aligned(values):
    """A copy of the array that is aligned as on a GPU, with unused bytes around it."""
    values = np.asarray(values)
    raw = np.zeros(values.nbytes + 2048, np.uint8)
    start = 512 + -raw.ctypes.data % 512
    copy = raw[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Emulated:
    def __init__(self, ptx, source=""):
        self.gpu = Gpu()
        self.module = LoadedModule(ptx, BuildInfo({"k.cu": source}), self.gpu.memory)

    @classmethod
    def cuda(cls, source, arch="90a"):
        return cls(ptx_of(source, arch), source)

    def address(self, array):
        start = array.ctypes.data | DEVICE_BIT
        self.gpu.memory.add(start, Region(start, array.nbytes, "an array"))
        return start

    def launch(self, name, grid, block, *arguments, **config):
        """Arrays are passed by their address, and bytes as they are. Return what stopped the GPU."""
        kernel = self.module.kernels[name]
        parameters = bytearray(kernel.parameters.size)
        for (_, start, size), value in zip(kernel.parameters.extents, arguments, strict=True):
            value = self.address(value) if isinstance(value, np.ndarray) else value
            raw = value if isinstance(value, bytes) else value.to_bytes(size, "little", signed=True)
            parameters[start : start + size] = raw
        shapes = (three(each if isinstance(each, tuple) else (each,)) for each in (grid, block))
        self.gpu.call = Call()
        self.gpu.launch(kernel, LaunchConfig(*shapes, **config), bytes(parameters))
        for value in arguments:
            if isinstance(value, np.ndarray):
                self.gpu.memory.remove(value.ctypes.data | DEVICE_BIT)
        return self.gpu.call.stop

    def run(self, *arguments, **config):
        stop = self.launch(*arguments, **config)
        assert stop is None, (stop.message, [each.line for each in stop.lines])
