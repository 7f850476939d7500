"""One source file with the command that compiles it, and running such commands."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from popcorn_kit.base.cuda.source_text import without_comments

# The options in torch's commands that name files, which differ with every build folder.
_FILE_OPTIONS = ("-c", "-o", "-MF", "--dependency-output")
_DEPFILE_FLAGS = ("-MD", "-MMD", "--generate-dependencies-with-compile")


class CommandError(Exception):
    """A command failed. The message is what it printed."""


@dataclass(frozen=True)
class Unit:
    """A translation unit: one source file, its object file, and the command that compiles it."""

    source: Path
    output: Path
    command: tuple[str, ...]  # without the input and the outputs
    own_flags: tuple[str, ...]  # the part of it that the submission chose

    @property
    def folder(self) -> Path:
        return self.output.parent

    @property
    def is_cuda(self) -> bool:
        return self.source.suffix == ".cu"

    @property
    def command_without_name(self) -> tuple[str, ...]:
        """The command for cache keys: many files rename their extension on every edit."""
        return tuple(w for w in self.command if not w.startswith("-DTORCH_EXTENSION_NAME="))

    @cached_property
    def code(self) -> str:
        return without_comments(self.source.read_text(errors="replace"))

    def folders(self, option: str) -> list[Path]:
        """The folders that the command names with `option`, which is `-I` or `-isystem`."""
        following = zip(self.command, (*self.command[1:], ""), strict=True)
        named = (
            word[len(option) :] or after for word, after in following if word.startswith(option)
        )
        return [self.folder / name for name in named]


@dataclass(frozen=True)
class Compiled:
    log: str
    inputs: tuple[Path, ...]  # every file that the compiler read


def ninja_units(folder: Path, host_flags: Sequence[str], cuda_flags: Sequence[str]) -> list[Unit]:
    """The units that the build.ninja that torch wrote in `folder` would compile."""
    units = []
    for entry in _ninja_commands(folder, "compile", "cuda_compile"):
        words, command = iter(_shell_words(entry["command"], folder)), []
        for word in words:
            if word in _FILE_OPTIONS:
                next(words)
            elif word not in _DEPFILE_FLAGS:
                command.append(word)
        source = folder / entry["file"]
        own = expand_flags(cuda_flags if source.suffix == ".cu" else host_flags, folder)
        units.append(Unit(source, folder / entry["output"], tuple(command), own))
    return units


def ninja_link(folder: Path, may_need_no_torch: bool) -> str:
    (entry,) = _ninja_commands(folder, "link")
    if may_need_no_torch:  # reading its libraries takes most of the linker's time
        without_torch = re.sub(
            r" -l(?:c10|torch|(?:c10|torch)_cuda|torch_cpu|torch_python)(?= )", "", entry["command"]
        )
        with suppress(CommandError):
            return run(["sh", "-c", f"{without_torch} -Wl,--no-undefined"], folder)
    return run(["sh", "-c", entry["command"]], folder)


def _ninja_commands(folder: Path, *rules: str) -> list[dict[str, str]]:
    return list(json.loads(run(["ninja", "-t", "compdb", *rules], folder)))


def expand_flags(flags: Iterable[str], folder: Path) -> tuple[str, ...]:
    """Expand a submission's flags as ninja and a shell would: they may hold `$$(pkg-config)`."""
    return _shell_words(" ".join(flags).replace("$$", "$"), folder)


def _shell_words(text: str, folder: Path) -> tuple[str, ...]:
    printed = run(["sh", "-c", f"printf '%s\\0' - {text}"], folder)
    return tuple(printed.split("\0")[1:-1])


def compile_plainly(unit: Unit, command: Sequence[str]) -> Compiled:
    depfile = unit.output.with_suffix(".d")
    files = ["-MD", "-MF", str(depfile), "-c", str(unit.source), "-o", str(unit.output)]
    return Compiled(run([*command, *files], unit.folder), listed_inputs([depfile], unit.folder))


def listed_inputs(depfiles: Iterable[Path], folder: Path) -> tuple[Path, ...]:
    """The files that a compiler's dependency files (make rules) list as prerequisites."""
    names = (
        re.sub(r"\\([ #])|\$(\$)", r"\1\2", name)
        for depfile in depfiles
        for name in re.findall(r"(?:\\ |\S)+", os.fsdecode(depfile.read_bytes()).partition(": ")[2])
    )
    return tuple(folder / name for name in dict.fromkeys(names) if name != "\\")


def run(command: Sequence[str], folder: Path, variables: Mapping[str, str] | None = None) -> str:
    """Run a command in `folder` and return its output. Raise CommandError if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **(variables or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise CommandError(str(error)) from None
    if done.returncode:
        raise CommandError(done.stdout)
    return done.stdout
