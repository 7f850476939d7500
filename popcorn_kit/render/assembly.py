"""Machine code in the terminal: one file's, or what has changed between two."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import unified_diff

from rich.console import Console

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.model.lines import Assembly, Listing
from popcorn_kit.render.results import show_findings
from popcorn_kit.render.text import counted, one_line, say, table

# Registers and labels are renumbered after any edit.
_NUMBERED = re.compile(r"(%[a-z]+|\bU?[RP]|\.L_x_|\$L__BB\d+_)\d+\b|\.reuse")


def show_assembly(console: Console, assembly: Assembly) -> None:
    _show_heading(console, assembly)
    for listing in assembly.listings:
        console.print()
        say(console, (listing.resources.name, "bold"))
        for label, value in facts(listing).items():
            say(console, (f"{label:15}", "bold"), value, indent=2)
        for block in listing.code:
            if block.line:
                say(console, (f"{block.file}:{block.line}: {block.text}", "cyan"), indent=2)
            console.file.write("".join(f"      {one_line(each)}\n" for each in block.instructions))


def show_changes(console: Console, first: Assembly, second: Assembly) -> None:
    for assembly in (first, second):
        _show_heading(console, assembly)
    for before, after in paired(first, second):
        console.print()
        if not (before and after):
            (only,), file = filter(None, (before, after)), (first if before else second).result.file
            say(console, (only.resources.name, "bold"), f"  is only in {file}")
            continue
        say(console, (after.resources.name, "bold"))
        old, new = facts(before) | _opcodes(before), facts(after) | _opcodes(after)
        rows = [(key, old.get(key, "0"), new.get(key, "0")) for key in old | new]
        if changed := [row for row in rows if row[1] != row[2]]:
            table(console, [("", first.result.file, second.result.file), *changed], left=(0, 1, 2))
        for line in (lines := changed_code(before, after)):
            say(console, (line, {"+": "green", "-": "red"}.get(line[0], "dim")), indent=2)
        if not lines:
            say(console, "The code is the same, apart from register numbers.", indent=2)


def paired(first: Assembly, second: Assembly) -> Iterator[tuple[Listing | None, Listing | None]]:
    """Pair kernels by full name, then by short name. If each file has one left, pair those."""
    left, right = list(first.listings), list(second.listings)
    for key in (str, short_name, lambda name: "" if len(left) == len(right) == 1 else name):
        for before in list(left):
            name = key(before.resources.name)
            if after := next((each for each in right if key(each.resources.name) == name), None):
                left.remove(before)
                right.remove(after)
                yield before, after
    yield from ((each, None) for each in left)
    yield from ((None, each) for each in right)


def changed_code(before: Listing, after: Listing) -> list[str]:
    """A unified diff of the instructions, without the numbers of registers and labels."""
    old, new = ([_NUMBERED.sub(r"\1", each) for each in x.instructions] for x in (before, after))
    return list(unified_diff(old, new, lineterm="", n=2))[2:]


def facts(listing: Listing) -> dict[str, str]:
    resources, occupancy = listing.resources, listing.occupancy
    shared, held = f"{resources.shared_bytes:,} B static", "unknown: it is not launched on the case"
    if occupancy:
        shared += f", {occupancy.dynamic_shared_bytes:,} B dynamic"
        blocks = f"{counted(occupancy.blocks, 'block')} of {occupancy.threads} threads"
        held = f"{occupancy.share:.0%}: {blocks}, limited by {occupancy.limit}"
    return {
        "target": resources.target,
        "instructions": f"{sum(not each.endswith(':') for each in listing.instructions):,}",
        "registers": str(resources.registers),
        "spills": f"{resources.spill_bytes:,} B",
        "shared memory": shared,
        "occupancy": held,
    }


def _opcodes(listing: Listing) -> dict[str, str]:
    found = (re.match(r"(?:@\S+ )?([A-Za-z]\w*)[^:]*$", each) for each in listing.instructions)
    return {name: str(count) for name, count in Counter(each[1] for each in found if each).items()}


def _show_heading(console: Console, assembly: Assembly) -> None:
    what = f"  {assembly.language.upper()} for the {assembly.gpu}"
    what += f", through {one_line(target)}" if (target := assembly.result.target) else ""
    say(console, (one_line(assembly.result.file), "bold"), what)
    show_findings(console, assembly.result)
