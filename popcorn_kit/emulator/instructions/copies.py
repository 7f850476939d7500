"""Asynchronous copies: cp.async, bulk copies, tensor copies, and the maps of the latter."""

from popcorn_kit.emulator.cuda_headers import ElementType
from popcorn_kit.emulator.instructions.instruction import (
    SCOPES,
    Control,
    Form,
    Instruction,
    Translator,
    for_lanes,
    in_lane_order,
)
from popcorn_kit.emulator.instructions.memory import addresses, take_cache_hints
from popcorn_kit.emulator.ptx.syntax import Address, Operand, Register

_SHARED = ("shared", "shared::cta", "shared::cluster")
_RANKS = tuple(f"{n}d" for n in range(1, 6))
# tensormap.replace's fields, as members of core/warp.h's TensorMap.
_FIELDS = {"global_address": "address", "rank": "last_axis", "elemtype": "type"}
_FIELDS |= {"interleave_layout": "interleave", "swizzle_mode": "swizzle", "fill_mode": "fills_nan"}
_ARRAYS = {"box_dim": "box", "global_dim": "dimensions", "global_stride": "strides"}
_ARRAYS |= {"element_stride": "steps"}


def driver_element_type(in_ptx: int) -> int:
    """PTX and the driver number three of a tensor map's element types differently."""
    renumbered = {8: ElementType.FLOAT32_FTZ, 9: ElementType.FLOAT64, 10: ElementType.BFLOAT16}
    return int(renumbered.get(in_ptx, in_ptx))


def _copy(i: Instruction) -> str:
    i.need("async")
    i.is_async = True
    is_bulk = bool(i.take("bulk"))
    queues = ["BULK_READS", "BULK_WRITES"] if is_bulk else ["COPIES"]
    if i.take("commit_group"):
        return "".join(f"commit_group(w, mask, {queue});" for queue in queues)
    if i.take("wait_all"):
        return "commit_group(w, mask, COPIES); wait_group(w, mask, COPIES, 0);"
    if i.take("wait_group"):
        left, awaited = i.word(i.constant(i.operands[0])), queues[:1] if i.take("read") else queues
        return "".join(f"wait_group(w, mask, {queue}, {left});" for queue in awaited)
    if i.take("mbarrier"):
        i.need("arrive"), i.take(*_SHARED), i.need("b64")
        places, counts = addresses(i, i.operands[0], "SHARED"), int(bool(i.take("noinc")))
        return f"{places} mbarrier_arrive_after_copies(w, mask, addresses, {counts});"
    if not is_bulk:
        return _copy_by_thread(i)
    operands, is_tensor = take_cache_hints(i), bool(i.take("tensor"))
    if is_tensor:
        i.need(*_RANKS), i.take("tile")
    if i.take("prefetch"):
        i.need("L2"), i.need("global")
        return ";"
    to, source = (i.need(*_SHARED, "global") for _ in range(2))
    if to == "global":
        i.need("bulk_group")
        return in_lane_order(_copy_out(i, operands, is_tensor))
    i.need("mbarrier::complete_tx::bytes"), i.take("cta_group::1")
    return in_lane_order(
        _copy_in(i, operands, is_tensor, "GLOBAL" if source == "global" else "SHARED")
    )


def _copy_by_thread(i: Instruction) -> str:
    to, source, size, *rest = take_cache_hints(i)
    i.need(*_SHARED), i.need("global")
    read = whole = str(i.constant(size))
    if rest and isinstance(rest[0], Register) and rest[0].bits == 1:
        read = f"{i.source(rest[0], 'pred')} ? 0 : {whole}"
    elif rest:
        read = i.source(rest[0], "u32")
    return (
        f"{addresses(i, to, 'SHARED', 'to')}{addresses(i, source, 'GLOBAL', 'from')}"
        f"u32 sizes[LANES]; {for_lanes(f'sizes[l] = {read};')}"
        f"copy_async(w, mask, {whole}, to, from, sizes);"
    )


def _corner(i: Instruction, operand: Operand) -> tuple[str, str]:
    """The declaration of a tensor copy's coordinates, and the arguments that name its box."""
    if not isinstance(operand, Address):
        raise i.unsupported()
    coordinates = ", ".join(i.source(each, "s32") for each in operand.coordinates)
    return f"const s32 corner[5] = {{{coordinates}}};", f"{i.address(operand, 'GENERIC')}, corner"


def _copy_in(i: Instruction, operands: tuple[Operand, ...], is_tensor: bool, space: str) -> str:
    ranks = "0"
    if i.take("multicast::cluster"):
        operands, ranks = operands[:-1], i.source(operands[-1], "u16")
    to, source, *size, barrier = operands
    target, done = i.address(to, "SHARED"), f"{i.address(barrier, 'SHARED')}, {ranks}"
    if is_tensor:
        declaration, box = _corner(i, source)
        return f"{declaration} copy_tensor_in(w, l, {target}, {box}, {done});"
    read = f"{space}, {i.address(source, space)}, {i.source(size[0], 'u32')}"
    return f"copy_bulk_in(w, l, {target}, {read}, {done});"


def _copy_out(i: Instruction, operands: tuple[Operand, ...], is_tensor: bool) -> str:
    to, source, *size = operands
    read = i.address(source, "SHARED")
    if is_tensor:
        declaration, box = _corner(i, to)
        return f"{declaration} copy_tensor_out(w, l, {box}, {read});"
    return f"copy_bulk_out(w, l, {i.address(to, 'GLOBAL')}, {read}, {i.source(size[0], 'u32')});"


def _tensor_map(i: Instruction) -> Form | str:
    def located(operand: Operand, space: str, kind: str) -> str:
        access = f"{{{space}, {kind}, sizeof(TensorMap)}}"
        return f"locate_range(w, 1u << l, {access}, {i.address(operand, space)})"

    if i.take("cp_fenceproxy"):
        for modifier in (
            "global",
            "shared::cta",
            "tensormap::generic",
            "release",
            "sync",
            "aligned",
        ):
            i.need(modifier)
        i.need(*SCOPES)
        to = located(i.operands[0], "GLOBAL", "WRITE")
        source = located(i.operands[1], "SHARED", "READ")
        return Form(
            "", f"const u32 l = 0; memcpy({to}, {source}, sizeof(TensorMap));", Control.CONVERGE
        )
    i.need("replace"), i.need("tile"), i.need("b1024")
    name, kind = i.need(*_FIELDS, *_ARRAYS), i.need("b32", "b64")
    address, *axis, new = i.operands
    member = f"{_ARRAYS[name]}[{i.constant(axis[0])}]" if name in _ARRAYS else _FIELDS[name]
    value = str(driver_element_type(i.constant(new))) if name == "elemtype" else i.source(new, kind)
    place = located(address, i.space(), "WRITE")
    return in_lane_order(f"((TensorMap*){place})->{member} = {value};")


TRANSLATORS: dict[str, Translator] = {"cp": _copy, "tensormap": _tensor_map}
