"""`pk check --watch`, driven as an editor and an agent would."""

import json
import shutil
import signal
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from popcorn_kit.model.context import RunContext
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission
from popcorn_kit.watch import Idle, watch
from tests.support.kit import HEADER, HISTOGRAM, codes, is_alive, start, wait_for, write
from tests.support.problems import small_problem

READS = """
from pathlib import Path
import sys, torch

print(Path(__file__).with_name("kernel.cu").read_text().strip(), hasattr(torch, "left_over"))
torch.left_over = True
"""


@contextmanager
def watching(*paths):
    """Gives a function that waits for the next JSON object."""
    problem = small_problem(edge_cases={})
    kit = start("check", *paths, "--watch", "--json", "--no-bench", "--problem", problem)

    def answer():
        signal.alarm(300)  # rather than hang for ever on a missed save
        document = json.loads(kit.stdout.readline())
        signal.alarm(0)
        return document["results"][0] if "results" in document else document

    try:
        yield answer
        kit.send_signal(signal.SIGINT)
        rest, errors = kit.communicate(timeout=60)
        assert (kit.returncode, rest, "Traceback" in errors) == (130, "", False)
    finally:
        kit.kill()


def test_every_kind_of_save_is_checked_in_a_clean_process(tmp_path):
    path = write("my kernels/k.py", READS + HISTOGRAM, HEADER)
    kernel = write("my kernels/kernel.cu", "one")
    with watching(path) as answer:
        assert answer()["output"] == "one False\n"
        kernel.write_text("two")
        assert answer()["output"] == "two False\n"
        write("my kernels/unrelated.cu", "no check follows")
        write("headers/new.cuh", "three")
        write("draft", '#include "../headers/new.cuh"').replace(kernel)  # as vim saves
        assert answer()["output"] == "three False\n"
        write("headers/new.cuh", "four")
        assert answer()["output"] == "four False\n"
        kernel.unlink()
        assert codes(answer()) == ["local-file"]
        kernel.write_text("five")
        assert answer()["verdict"] == "pass"
        path.unlink()
        assert "There is no file" in answer()["error"]
        write(path, HISTOGRAM.replace("256)", "256) + 1"), HEADER)
        assert codes(answer()) == ["wrong-values"]
        shutil.rmtree(path.parent)
        assert "There is no file" in answer()["error"]
        write("staged/k.py", HISTOGRAM, HEADER).parent.rename(path.parent)
        assert answer()["verdict"] == "pass"
        write(path, "print('again')\n" + HISTOGRAM, HEADER)
        assert answer()["output"] == "again\n"
    assert not list(tmp_path.glob("cache/runs/*/stage"))


@pytest.mark.parametrize("helper", ["helper.py", "helpers/sizes.py"])
def test_a_helper_that_is_deleted_and_made_again_is_still_followed(helper):
    module = helper.removesuffix(".py").replace("/", ".")
    path = write("k.py", f"from {module} import N\n{HISTOGRAM}", HEADER)
    helper = write(helper, "N = 1")

    def bundled(file, context):
        return read_submission(file).bundle.text

    def await_text(is_awaited):
        signal.alarm(300)  # rather than hang for ever on a missed save
        next(event for event in events if isinstance(event, str) and is_awaited(event))
        next(event for event in events if isinstance(event, Idle))
        signal.alarm(0)

    with closing(watch([path], bundled, Options(build="exact"), RunContext())) as events:
        await_text(lambda text: "N = 1" in text)
        helper.unlink()
        await_text(lambda text: "N = 1" not in text)
        for line in ("N = 2", "N = 3"):
            write(helper, line)
            await_text(lambda text, line=line: line in text)


def test_a_save_cancels_the_run_and_only_its_own_file_is_checked_again(tmp_path):
    pid = tmp_path / "pid"
    hang = f"import os, time\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)\n"
    write("all/a.py", HISTOGRAM, HEADER)
    real = write("elsewhere/real.py", hang + HISTOGRAM, HEADER)
    Path("all/b.py").symlink_to(real.absolute())
    with watching("all") as answer:
        assert answer()["file"] == "all/a.py"
        wait_for(lambda: pid.exists() and pid.read_text())
        write(real, HISTOGRAM, HEADER)
        result = answer()
        assert (result["file"], result["verdict"]) == ("all/b.py", "pass")
        assert not is_alive(int(pid.read_text()))
