"""The report: what is ranked, and the page as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from popcorn_kit.commands.report.ranks import tied_ranks
from popcorn_kit.commands.report.standings import all_standings
from popcorn_kit.history import Filter, open_history, record
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Sources
from popcorn_kit.render.html import highlight
from tests.support.kit import ROOT, pk, write
from tests.support.problems import small_problem
from tests.support.results import WRONG, add, restore_format_1, result, swept

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "</pre></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7 * 7 }}$x^{$"


def tables(limit=30):
    with open_history() as past:
        return all_standings(past, Filter(), limit)


def test_ties_are_with_a_groups_first_and_skip_ranks():
    scores = [10, 10.02, 10.04, 10.06, 11]
    assert tied_ranks([(score, 0.001) for score in scores]) == [1, 1, 3, 3, 5]
    assert tied_ranks([(10, 0.5), (12, 0.5)]) == [1, 2]


def test_each_gpu_ranks_its_own_right_sources_once_each():
    add(12, "a", file="a.py")
    add(10, "b", file="b.py")
    add(11, "a", file="a.py")
    add(10.001, "c", file="a.py")
    add(1, "flaky")
    add(source="flaky", findings=[WRONG])
    add(source="typo", gpu=None, findings=[Finding("syntax-error", "")], benchmarks=())
    add(5, "a", gpu="B200")
    b200, h100 = tables()
    assert [(e.rank, e.run.summary.id) for e in b200.entries] == [(1, 8)]
    ranks = [(e.rank, e.run.summary.id, e.runs) for e in h100.entries]
    assert ranks == [(1, 2, 1), (1, 4, 1), (3, 3, 2), (None, 7, 1), (None, 6, 2)]
    assert [run.id for run in h100.scores] == [1, 2, 3, 4]
    assert h100.entries[1].diff.endswith("-a\n+c")
    assert (h100.baselines.compile_us, h100.baselines.floor.us) == (100, 8)
    add(50, "latest")
    assert [(e.rank, e.run.summary.id) for e in tables(limit=1)[0].entries] == [
        (1, 2),
        (4, 9),
        (None, 7),
    ]


def test_entries_without_a_score_are_shown_for_what_they_are():
    add(source="untimed", score_us=None, benchmarks=())
    add(source="wrong", findings=[WRONG])
    add(source="wrong", gpu=None, findings=[Finding("needs-gpu", "", "not-run")])
    assert [(e.rank, e.run.summary.verdict) for e in tables()[0].entries] == [
        (None, "fail"),
        (None, "pass"),
    ]
    assert pk("report", "-o", "page.html").returncode == 0
    assert ">no score<" in Path("page.html").read_text()
    assert pk("report", "--gpu", "B200").returncode == 2


def test_a_users_file_is_not_overwritten_and_an_empty_history_gives_a_page():
    mine = write("mine.html", "mine")
    assert (pk("report", "-o", mine).returncode, mine.read_text()) == (2, "mine")
    assert pk("report", "-o", "k.py").returncode == 2
    assert pk("report", "-o", mine, "--force").returncode == 0
    assert "No runs yet" in mine.read_text()


def test_a_search_joins_a_released_store_and_has_its_maps_over_any_two_knobs():
    def maps(*options):
        assert pk("report", *options).returncode == 0
        page = Path(".popcorn-kit/report.html").read_text()
        corners = re.findall(r"<th>(\w+ \\ \w+)</th>", page)
        return corners, re.findall(r'best">([\d.]+)<', page)

    restore_format_1()
    record("tune", swept()[1])
    assert maps() == (["block \\ grid"] * 4, ["15.00", "10.00", "30.00", "20.00"])
    assert maps("--heatmap", "method,idle") == (["method \\ idle"] * 2, ["10.00", "20.00"])
    assert pk("report", "--heatmap", "typo").returncode == 2
    assert json.loads(pk("history", "--json").stdout)["total"] == 11


def test_highlighting_keeps_the_text_and_knows_cuda_inside_python():
    text = (ROOT / "benchmarks/tensor_typed.py").read_text() + HOSTILE
    marked = highlight.source("k.py", text.replace("\n", "\r\n"))
    assert html.unescape(re.sub("<[^>]*>", "", str(marked).replace("</span>", "\n"))) == text + "\n"
    assert '<i class="k">unsigned</i>' in marked


# The report runs no script, so a page around it looks inside.
INSPECTOR = """
<script>
const facts = [];
function inspect(frame) {
  const page = frame.contentDocument, view = frame.contentWindow;
  page.querySelectorAll("details").forEach(each => each.open = true);
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, n) => sum + v * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = each => {
    const colour = view.getComputedStyle(each).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
  };
  const texts = [...page.body.querySelectorAll("*")]
    .filter(each => [...each.childNodes].some(node => node.nodeType == 3 && node.data.trim()));
  const contrast = each => {
    const style = view.getComputedStyle(each);
    const ratio = light(each.closest("svg") ? style.fill : style.color) / light(behind(each));
    return Math.max(ratio, 1 / ratio);
  };
  facts.push({
    name: frame.name,
    dark: light(behind(page.body)) < 0.2,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    contrast: Math.min(...texts.map(contrast)),
    foreign: page.querySelectorAll("script, img, link, [src], [href]:not([href^='#'])").length,
    charts: [...page.querySelectorAll("svg")].filter(each => each.clientHeight > 150)
      .map(each => each.ariaLabel),
    rows: [...page.querySelectorAll(".board tbody tr")]
      .map(row => [...row.cells].map(cell => cell.textContent.trim())),
    text: page.body.innerText,
  });
  document.querySelector("output").textContent = JSON.stringify(facts);
}
</script>
<output></output>
"""
WINDOWS = {"light": 1280, "dark": 1280, "light narrow": 340, "dark narrow": 340}


def in_chromium(page):
    frames = "".join(
        f'<iframe name="{name}" src="{page}" onload="inspect(this)" '
        f'style="width: {width}px; color-scheme: {name.split()[0]}"></iframe>'
        for name, width in WINDOWS.items()
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --no-proxy-server"
    flags += " --allow-file-access-from-files --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        *(CHROMIUM, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={Path('browser').absolute()}",
        write("inspector.html", INSPECTOR + frames).absolute().as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))


def well_laid_out():
    assert pk("report", "-o", "report.html").returncode == 0
    windows = in_chromium("report.html")
    assert sorted(each["name"] for each in windows) == sorted(WINDOWS)
    for each in windows:
        assert (each["dark"], each["overflow"], each["foreign"]) == ("dark" in each["name"], 0, 0)
        assert each["contrast"] >= 4.5
    return windows


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_of_real_runs_has_their_ranks_profile_diff_and_source():
    restore_format_1()
    for each in well_laid_out():
        assert each["rows"][0][2:] == ["10.25", "19.58×", "19.99×", "1.18×", "yes", "0"]
        assert [row[0] for row in each["rows"]] == [*"12345–"]
        for words in ("long_scoreboard 53%", "Changes since run 5", "__launch_bounds__(THREADS)"):
            assert words in each["text"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_reads_well_in_every_window_and_keeps_text_as_text():
    wrong = ROOT / "tests/data/kernels/wrong/merges_top_bins.py"
    assert pk("check", wrong, "--problem", small_problem()).returncode == 1
    add(20, file="long_" * 40 + ".py", largest_difference=2.5e-7)
    sources = Sources({"k.py": HOSTILE, f"{HOSTILE}.cu": HOSTILE + "x" * 500}, HOSTILE)
    warning = Finding("near-tolerance", HOSTILE, "warn", file=HOSTILE, line=1, detail=HOSTILE)
    add(10, file=HOSTILE, sources=sources, findings=[warning], score_us=10)
    add(problem=HOSTILE, gpu=HOSTILE)
    tuning = swept(message=HOSTILE)[1]
    record("tune", replace(tuning, result=result(problem=HOSTILE, gpu=HOSTILE)))
    for each in well_laid_out():
        assert each["charts"][-4:] == [
            "Score over time",
            "Bandwidth against input size",
            "Distribution of samples",
            "Map of the wrong elements",
        ]
        first, second, failed = each["rows"][1:]
        assert first[:2] == ["1", f"{HOSTILE} run\xa03"]
        assert second[2:] == ["20.00", "10.00×", "5.00×", "2.50×", "yes", "2.5e-07"]
        assert (failed[0], failed[6]) == ("–", "no")
        assert each["text"].count(HOSTILE) >= 10
        assert f"idle_0: {HOSTILE}" in each["text"]
