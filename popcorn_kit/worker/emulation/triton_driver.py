"""Triton's driver for the emulated GPU. Triton's own compiler makes the PTX."""

import re
import struct
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from popcorn_kit.emulator import models
from popcorn_kit.emulator.allocations import DEVICE_BIT
from popcorn_kit.emulator.cuda.tensor_maps import TensorMap, driver_element_type
from popcorn_kit.emulator.cuda_headers import ElementType
from popcorn_kit.emulator.kernels import BuildInfo, Compiled, Kernel, LoadedModule
from popcorn_kit.emulator.limits import LaunchConfig, as_dim3
from popcorn_kit.emulator.ptx.syntax import UnsupportedError
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.emulation.helion_dsl import original_lines
from popcorn_kit.worker.emulation.metering import give_up
from popcorn_kit.worker.emulation.tensors import CUDA

_CONTROLS, _CONTROLS_ON_SERVER = re.compile(r"--apply-controls[ =](\S+)"), "/opt/booster_pack/"
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._kinds, self._metadata = tuple(source.signature.values()), metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *rest: Any) -> None:
        if not all(hasattr(each, "__index__") for each in (x, y, z)):
            raise TypeError(f"A grid holds integers, not {(x, y, z)}")
        metadata, arguments = self._metadata, rest[4:]  # after its metadata and its hooks
        maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
        values = list(_flattened(self._kinds, arguments, maps))
        scratch = self._scratch(x * y * z * metadata.num_ctas, stream)
        values.append(0 if scratch is None else scratch.data_ptr())
        parameters = bytearray(kernel.parameters.size)
        for (_, start, size), value in zip(kernel.parameters.extents, values, strict=False):
            raw = (
                value
                if isinstance(value, bytes)
                else (value % (1 << 8 * size)).to_bytes(size, "little")
            )
            parameters[start : start + len(raw)] = raw
        if x * y * z:
            config = LaunchConfig(
                (x * metadata.num_ctas, y, z),
                as_dim3(kernel.directives.get("reqntid", (metadata.num_warps * models.WARP,))),
                metadata.shared,
                (metadata.num_ctas, 1, 1),
                metadata.launch_cooperative_grid,
                getattr(metadata, "launch_pdl", False),
            )
            GPU.launch(kernel, config, bytes(parameters), stream)

    def _scratch(self, blocks: int, stream: int) -> Any:
        from triton.runtime import _allocation

        if not (size := self._metadata.global_scratch_size):
            return None
        allocator = _allocation._allocator
        allocate = allocator.get() if hasattr(allocator, "get") else allocator
        return allocate(blocks * size, self._metadata.global_scratch_align, stream)


def _flattened(kinds: tuple[Any, ...], values: Any, maps: Iterator[Any]) -> Iterator[int | bytes]:
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _flattened(kind, value, maps)
        elif kind.startswith("tensordesc"):
            yield from _descriptor(value, next(maps, None))
        elif kind.startswith("*"):
            yield _pointer(value)
        elif kind in _FLOATS:
            yield struct.pack(
                _FLOATS[kind],
                torch.tensor(value, dtype=torch.float32).item() if kind != "fp64" else value,
            )
        elif kind[0] in "iu":
            yield int(value)
        elif kind != "constexpr":
            give_up(f"Triton arguments of type {kind}")


def _pointer(value: Any) -> int:
    address: int = value if isinstance(value, int) else value.data_ptr() if value is not None else 0
    if address and not (address & DEVICE_BIT or isinstance(value, int) or value.is_pinned()):
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    return address


def _descriptor(descriptor: Any, layout: dict[str, Any] | None) -> Iterator[int | bytes]:
    if layout is None or layout.get("is_im2col"):
        give_up("this kind of Triton tensor descriptor")
    shape, strides = descriptor.shape, descriptor.strides
    kind = driver_element_type(layout["elem_type"])
    yield TensorMap(
        ElementType.TFLOAT32 if getattr(descriptor, "round_f32_to_tf32", False) else kind,
        descriptor.base.data_ptr(),
        [shape[-1] * (2 if layout["fp4_padded"] else 1), *shape[-2::-1]],
        [stride * layout["elem_size"] for stride in strides[-2::-1]],
        layout["block_size"][::-1],
        [1] * len(shape),
        swizzle=layout["swizzle"],
        fills_nan=getattr(descriptor, "padding", None) == "nan",
    ).encoded(GPU.model)
    yield from (*shape, *strides)


def _load_binary(name: str, stages: dict[str, Any], shared: int, device: int) -> tuple[Any, ...]:
    build = BuildInfo(
        {"submission.py": ""},
        is_triton="ttir" in stages,  # Gluon skips that stage
        generated=original_lines(stages["ptx"]),
    )
    compiled = Compiled(stages["ptx"], stages["cubin"], build)
    GPU.compiled.append(compiled)
    GPU.context.make_current()
    try:
        module = LoadedModule(compiled.ptx, compiled.build, GPU.memory)
    except UnsupportedError as error:
        give_up(str(error))
    kernel = module.kernels[name]
    kernel.dynamic_shared_limit, kernel.allows_large_clusters = shared, True
    return module, kernel, 0, 0, models.MAX_THREADS


def _device_properties(device: int) -> dict[str, int]:
    model = GPU.model
    return {
        "max_shared_mem": model.block_shared_bytes,
        "max_num_regs": models.REGISTERS,
        "multiprocessor_count": model.multiprocessors,
        "warpSize": models.WARP,
        "sm_clock_rate": model.clock_khz,
        "mem_clock_rate": model.memory_khz,
        "mem_bus_width": model.bus_bits,
    }


def _benchmark(call: Any, quantiles: Any = None, **options: Any) -> Any:
    """Run it once, as a GPU would many times: a missing `reset_to_zero` shows either way."""
    GPU.queues.synchronize()
    call()
    GPU.queues.synchronize()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _without_absent_controls(parse_options: Callable[..., Any]) -> Callable[..., Any]:
    """Helion's runner has files that steer ptxas. They leave the PTX as it is."""

    def parsed(backend: Any, options: dict[str, Any]) -> Any:
        controls = _CONTROLS.search(flags := options.get("ptx_options") or "")
        if controls and controls[1].startswith(_CONTROLS_ON_SERVER):
            GPU.call.caveats.append(f"The emulator ran the PTX without {controls[1]}.")
            options = options | {"ptx_options": _CONTROLS.sub("", flags).strip() or None}
        return parse_options(backend, options)

    return parsed


def install(triton: ModuleType) -> None:
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDABackend
    from triton.backends.nvidia.driver import CudaDriver
    from triton.compiler import CompiledKernel
    from triton.runtime.autotuner import Autotuner

    driver = CudaDriver.__new__(CudaDriver)  # its constructor builds against the real driver
    vars(driver).update(
        utils=SimpleNamespace(
            load_binary=_load_binary,
            unload_module=lambda module: None,
            get_device_properties=_device_properties,
        ),
        launcher_cls=_Launcher,
        get_current_target=lambda: GPUTarget("cuda", GPU.model.sm, models.WARP),
        get_device_capability=torch.cuda.get_device_capability,
        get_current_device=lambda: 0,
        set_current_device=lambda device: None,
        get_current_stream=lambda device=None: GPU.current_stream,
        get_active_torch_device=lambda: CUDA,
        get_benchmarker=lambda: _benchmark,
    )
    triton.runtime.driver.set_active(driver)
    CUDABackend.parse_options = _without_absent_controls(CUDABackend.parse_options)
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _benchmark
    initialise, bench = CompiledKernel._init_handles, Autotuner._bench

    def load_ptx(kernel: Any) -> None:
        kernel.kernel = kernel.asm  # what load_binary gets
        initialise(kernel)

    def first_that_fits(tuner: Any, *args: Any, config: Any, **options: Any) -> list[float]:
        """Each configuration takes a second to compile, so only one runs for a key."""
        if getattr(tuner, "settled_for", None) is tuner.nargs:
            GPU.call.caveats.append(
                "The emulator has no times to autotune by, so it ran one of "
                f"{tuner.base_fn.__name__}'s {len(tuner.configs)} configurations. "
                "A GPU may choose another."
            )
            return [2.0] * 3
        GPU.call.has_autotuned = True
        times: list[float] = bench(tuner, *args, config=config, **options)
        tuner.settled_for = tuner.nargs if times[0] == 1 else None
        return times

    CompiledKernel._init_handles, Autotuner._bench = load_ptx, first_that_fits
    # A GPU shares Triton's cache, and would take these made-up times for its own.
    Autotuner.check_disk_cache = lambda tuner, key, configs, bench: bench()
