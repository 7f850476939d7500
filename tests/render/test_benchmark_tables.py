"""`pk bench --csv` and `--markdown`."""

import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from popcorn_kit.render.benchmark_tables import as_csv, as_markdown
from tests.support.fake_host import returning
from tests.support.kit import HEADER, pk, pk_json, write
from tests.support.problems import small_problem
from tests.support.results import result

NAMES = st.lists(
    st.sampled_from([*"=+-@;,\"' \t\r\n|\\`*_a1é", "<b>", "[a](b)", "&amp;", "http://x", "~~"]),
    min_size=1,
).map("".join)


def test_both_files_have_every_case_and_no_file_is_overwritten(host):
    path = write("k.py", returning(), HEADER)
    flags = "--no-compile", "--problem", small_problem(), "--csv", "t.csv", "--markdown", "t.md"
    _, checked = pk_json("bench", path, *flags)
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    means = [round(each["mean_us"], 3) for each in checked["benchmarks"]]
    assert [(float(r["mean_us"]), r["scored"]) for r in rows] == [
        (means[0], "no"),
        (means[1], "yes"),
    ]
    before = Path("t.md").read_text()
    assert len(before.splitlines()) == 4
    again = pk("bench", path, *flags)
    assert (again.returncode, Path("t.md").read_text()) == (2, before)


@pytest.mark.parametrize(
    ("name", "words"), [("k.py", "must end in .csv"), ("k.py/t.csv", "Cannot write")]
)
def test_a_bad_name_is_refused_before_the_run(name, words):
    path = write("k.py", returning(), HEADER)
    done = pk("bench", path, "--csv", name, "--force")
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_verdict(host, workspace):
    source = f"open({str(workspace / 't.csv')!r}, 'w').write('mine')\n" + returning()
    flags = "--no-compile", "--problem", small_problem(), "--csv", "t.csv"
    status, checked = pk_json("bench", write("k.py", source, HEADER), *flags)
    assert (status, checked["verdict"], Path("t.csv").read_text()) == (2, "pass", "mine")


@given(NAMES)
def test_no_name_becomes_a_formula_whatever_the_separator(name):
    text = as_csv([result(file=name), result(benchmarks=())])
    assert {len(row) for row in csv.reader(io.StringIO(text))} == {18}
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(re.match(r"\s*[=+\-@]", cell) for cell in cells)


@given(NAMES)
def test_no_name_becomes_markup(name):
    html = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(as_markdown([result(file=name)]))
    )
    assert set(re.findall(r"<(\w+)", html)) == {"table", "thead", "tbody", "tr", "th", "td"}
    assert re.findall(r"<td>(.*)</td>", html)[1] == "histogram_v2"
