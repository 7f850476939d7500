"""Running nvcc's host and device steps in parallel. nvcc itself runs them one after another."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.worker.compile.cache import Cache
from popcorn_kit.worker.compile.host_half import compile_host_half
from popcorn_kit.worker.compile.ptxas_threads import assemble
from popcorn_kit.worker.compile.units import Compiled, Unit, compile_plainly, listed_inputs, run

_VARIABLE = re.compile(r"(\w+)=(.*)")
_FRONT_END = re.compile(r'cudafe\+\+ |"?[^ ]*\bcicc"? ')
_MODULE_ID = re.compile(r'--module_id_file_name "([^"]+)"')


@dataclass(frozen=True)
class _Recipe:
    """The shell commands that `nvcc --dryrun` lists, grouped by stage."""

    variables: dict[str, str]
    preprocessors: list[str]
    front_ends: list[str]
    rest: list[str]
    module_id: Path


def compile_steps_in_parallel(cache: Cache, unit: Unit, command: Sequence[str]) -> Compiled:
    with tempfile.TemporaryDirectory(dir=unit.folder) as scratch:
        files = ["--keep", "--keep-dir", scratch, "-c", str(unit.source), "-o", str(unit.output)]
        recipe = _recipe(run([*command, "--dryrun", *files], unit.folder))
        if recipe is None:
            return compile_plainly(unit, command)
        # The front ends share only the module ID, which keeps static symbols unique.
        # Writing it here lets them run at the same time.
        name = re.sub(r"\W", "_", unit.source.name, flags=re.ASCII)
        digest = hash_of(unit.source.name)  # not of the code, or no host half could be reused
        recipe.module_id.write_text(f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}")
        depfiles = [Path(scratch, f"{n}.d") for n in range(len(recipe.preprocessors))]
        preprocessors = [
            f"{step} -MD -MF {shlex.quote(str(depfile))}"
            for step, depfile in zip(recipe.preprocessors, depfiles, strict=True)
        ]

        def shell(step: str) -> str:
            return run(["sh", "-c", step], unit.folder, recipe.variables)

        with ThreadPoolExecutor() as pool:
            logs = [*pool.map(shell, preprocessors), *pool.map(shell, recipe.front_ends)]
        logs += (assemble(step, unit, cache, shell) for step in recipe.rest[:-1])
        logs.append(compile_host_half(recipe.rest[-1], unit, cache, shell))
        return Compiled("".join(dict.fromkeys(logs)), listed_inputs(depfiles, unit.folder))


def _recipe(dry_run: str) -> _Recipe | None:
    """Parse the output of `nvcc --dryrun`. Return None if its steps are not the usual ones."""
    variables, preprocessors, front_ends, rest = {}, [], [], []
    for step in re.findall(r"(?m)^#\$ (.*)", dry_run):
        if assignment := _VARIABLE.match(step):
            variables[assignment[1]] = assignment[2]
        elif _FRONT_END.match(step):
            front_ends.append(step.replace(" --gen_module_id_file", ""))
        elif " -E " in step:
            preprocessors.append(step)
        else:
            rest.append(step)
    names = set(_MODULE_ID.findall("\n".join(front_ends)))
    if len(names) != 1 or not (preprocessors and rest):
        return None
    return _Recipe(variables, preprocessors, front_ends, rest, Path(names.pop()))
