"""Integer arithmetic and logic."""

from popcorn_kit.emulator.instructions.instruction import (
    BITS,
    INTEGERS,
    SIGNED,
    Instruction,
    Translator,
    for_lanes,
)
from popcorn_kit.emulator.ptx.syntax import Register, bits_of

_CARRY = Register("carry", 32)
_PAIRS = ("s16x2", "u16x2")
# By name: the expression, the types that it takes, and those of its result and operands.
# T stands for the instruction's type.
_SIMPLE: dict[str, tuple[str, tuple[str, ...], str]] = {
    "and": ("a & b", (*BITS, "pred"), "T T T"),
    "or": ("a | b", (*BITS, "pred"), "T T T"),
    "xor": ("a ^ b", (*BITS, "pred"), "T T T"),
    "cnot": ("!a", tuple(BITS), "T T"),
    "neg": ("-a", tuple(SIGNED), "T T"),
    "abs": ("a < 0 ? -a : a", tuple(SIGNED), "T T"),
    "div": ("quotient(a, b)", INTEGERS, "T T T"),
    "rem": ("remainder_of(a, b)", INTEGERS, "T T T"),
    "sad": ("c + (a < b ? b - a : a - b)", INTEGERS, "T T T T"),
    "popc": ("__builtin_popcountll(a)", tuple(BITS), "u32 T"),
    "clz": ("8 * sizeof a - 1 - highest_bit(a)", tuple(BITS), "u32 T"),
    "brev": ("reverse_bits(a) >> (64 - 8 * sizeof a)", tuple(BITS), "T T"),
    "fns": ("nth_set_bit(a, b, c)", ("b32",), "u32 u32 u32 s32"),
    "bfe": ("extract_field(a, b & 255, c & 255)", INTEGERS, "T T u32 u32"),
    "bfi": ("insert_field(a, b, c & 255, d & 255)", tuple(BITS), "T T T u32 u32"),
    "shl": ("b < 8 * sizeof a ? a << b : 0", tuple(BITS), "T T u32"),
    "shr": ("shift_right(a, b)", (*BITS, *INTEGERS), "T T u32"),
}
# prmt's modes, as the selectors for each value of the low two bits of c.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def _simple(i: Instruction) -> str:
    expression, allowed, kinds = _SIMPLE[i.name]
    result, *sources = kinds.replace("T", i.need(*allowed)).split()
    return i.compute(result, expression, *sources)


def _not(i: Instruction) -> str:
    kind = i.need(*BITS, "pred")
    return i.compute(kind, "!a" if kind == "pred" else "~a", kind)


def _binary(i: Instruction, kind: str, expression: str) -> str:
    """An operation on two values, or on both halves of two pairs."""
    if kind in _PAIRS:
        half = kind[:3]
        operation = f"[]({half} a, {half} b) {{ return u32(u16({expression})); }}"
        expression = f"{operation}(a, b) | {operation}(a >> 16, b >> 16) << 16"
    return i.compute(kind, expression, kind, kind)


def _add(i: Instruction) -> str:
    kind, sign = i.need(*INTEGERS, *_PAIRS), "-" if i.name.startswith("sub") else "+"
    if i.name.endswith("c") or "cc" in i.modifiers:
        unsigned = f"u{bits_of(kind)}"
        return _with_carry(i, unsigned, f"u128(a) {sign} b", sign, unsigned, unsigned)
    if kind == "s32" and i.take("sat"):
        return _binary(i, kind, f"clamped<s32>(s64(a) {sign} b)")
    return _binary(i, kind, f"a {sign} b")


def _with_carry(i: Instruction, kind: str, total: str, sign: str, *kinds: str) -> str:
    target, *sources = i.operands
    carry = i.source(_CARRY, "u32") if i.name.endswith("c") else "0"
    body = f"{i.inputs(sources, kinds)} const u128 total = {total} {sign} {carry};"
    if i.take("cc"):
        body += i.assign(_CARRY, "u32", f"total >> {bits_of(kind)} & 1")
    return for_lanes(body + i.assign(target, kind, "total"))


def _multiply(i: Instruction) -> str:
    kind, part = i.need(*INTEGERS), i.need("lo", "hi", "wide")
    bits, adds = bits_of(kind), i.name.startswith("mad")
    wide = f"{kind[0]}{2 * bits}"
    product = f"{wide}(a) * b"
    if i.name.endswith("24"):
        product, bits = f"s64({kind}(a << 8) >> 8) * ({kind}(b << 8) >> 8)", 16
    product = f"{kind}({product} >> {bits})" if part == "hi" else product
    result = wide if part == "wide" else kind
    if not adds:
        return i.compute(result, product, kind, kind)
    if i.name == "madc" or "cc" in i.modifiers:
        unsigned = f"u{bits}"
        return _with_carry(
            i, unsigned, f"u128({unsigned}({product})) + c", "+", kind, kind, unsigned
        )
    saturates = (kind, part) == ("s32", "hi") and i.take("sat")
    total = f"clamped<s32>(s64({product}) + c)" if saturates else f"{product} + c"
    return i.compute(result, total, kind, kind, result)


def _min_or_max(i: Instruction) -> str:
    expression = f"(a {'<' if i.name == 'min' else '>'} b ? a : b)"
    kind = i.need(*INTEGERS, *_PAIRS)
    return _binary(i, kind, f"relu({expression})" if i.take("relu") else expression)


def _find_bit(i: Instruction) -> str:
    found = "highest_bit(a)"
    if i.take("shiftamt"):
        found = f"{found} == ALL ? ALL : 8 * sizeof a - 1 - {found}"
    return i.compute("u32", found, i.need(*INTEGERS))


def _bit_count(mode: str, count: str) -> str:
    """A number of bits, limited to 32 by the mode `clamp` or `wrap`."""
    return f"({count} < 32 ? {count} : 32)" if mode == "clamp" else f"({count} & 31)"


def _funnel_shift(i: Instruction) -> str:
    count, both = _bit_count(i.need("clamp", "wrap"), "c"), "(u64(b) << 32 | a)"
    shifted = f"{both} << {count} >> 32" if i.need("l", "r") == "l" else f"{both} >> {count}"
    return i.compute(i.need("b32"), shifted, "u32", "u32", "u32")


def _extend(i: Instruction) -> str:
    kind, count = i.need("s32", "u32"), _bit_count(i.need("clamp", "wrap"), "b")
    return i.compute(kind, f"extract_field(a, 0, {count})", kind, "u32")


def _bit_mask(i: Instruction) -> str:
    mode = i.need("clamp", "wrap")
    ones = f"low_ones({_bit_count(mode, 'b')}) << {_bit_count(mode, 'a')}"
    return i.compute(i.need("b32"), ones, "u32", "u32")


def _dot_product(i: Instruction) -> str:
    first, second = (i.need("s32", "u32")[0] for _ in range(2))
    width, count = (8, 4) if i.name == "dp4a" else (16, 2)
    skipped = 2 if i.name == "dp2a" and i.need("lo", "hi") == "hi" else 0
    terms = (
        f"{first}{width}(a >> {width * n}) * {second}8(b >> {8 * (n + skipped)})"
        for n in range(count)
    )
    return i.compute("u32", " + ".join(["c", *terms]), "u32", "u32", "u32")


def _lop3(i: Instruction) -> str:
    return i.compute(i.need("b32"), "lop3(a, b, c, d)", "u32", "u32", "u32", "u32")


def _permute(i: Instruction) -> str:
    mode = i.take(*_PERMUTATIONS)
    selectors = f"{_PERMUTATIONS[mode]:#x}ull >> 16 * (c & 3)" if mode else "c"
    return i.compute(i.need("b32"), f"permute_bytes(a, b, {selectors})", "u32", "u32", "u32")


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(_SIMPLE, _simple),
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("min", "max"), _min_or_max),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "not": _not,
    "bfind": _find_bit,
    "shf": _funnel_shift,
    "szext": _extend,
    "bmsk": _bit_mask,
    "lop3": _lop3,
    "prmt": _permute,
}
