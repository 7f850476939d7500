"""--brief."""

import json
from dataclasses import replace

from popcorn_kit.model.findings import CODES, Finding
from popcorn_kit.render.brief import brief
from popcorn_kit.render.json_view import document, result_json
from popcorn_kit.render.tuning_data import tuning_json
from tests.support.fake_host import returning
from tests.support.kit import HEADER, pk, write
from tests.support.results import SPEC, result, swept


def checked(expression, file="k.py"):
    done = pk("check", write(file, returning(expression), HEADER), "--json", "--brief")
    assert len(done.stdout) < 4096 and "samples_us" not in done.stdout
    return json.loads(done.stdout)["results"][0]


def test_the_change_is_against_the_files_own_best(host):
    assert (checked(5, "other.py")["change"], checked(40)["change"]) == (None, None)
    assert checked(20)["change"] == {"run": 2, "score_us": 40, "ratio": 0.5, "within_noise": False}
    answer = checked(20.2)
    assert (answer["change"]["run"], answer["change"]["within_noise"]) == (3, True)
    assert (answer["verdict"], answer["benchmarks"][0]["mean_us"]) == ("pass", 20.2)


def test_a_failure_has_its_line(host):
    (found,) = checked("1 // 0")["findings"]
    assert (found["code"], found["file"], found["line"]) == ("exception", "k.py", 4)


def test_a_flood_of_findings_stays_short_with_errors_first_and_a_count():
    warnings = [Finding(code, "w" * 999, "warn", case=SPEC) for code in sorted(CODES)]
    errors = [Finding("race", "e" * 999, detail="d" * 9999, case=SPEC)] * 3 + [Finding("crash", "")]
    flooded = replace(result(findings=warnings + errors), output="x" * 16000)
    short = brief({"results": [result_json(flooded)]})
    (shown,) = short["results"]
    assert [each["code"] for each in shown["findings"][:3]] == ["race", "crash", "race"]
    assert (shown["findings_left_out"], len(document(**short)) < 4096) == (len(CODES) - 1, True)


def test_a_search_keeps_its_winner_and_fastest_trials():
    short = brief(tuning_json(swept()[1]))
    assert (short["best"]["knobs"]["BLOCK"], short["trials"][0]["knobs"]["BLOCK"]) == (256, 256)
    assert (short["trials_left_out"], len(document(**short)) < 4096) == (19, True)


def test_an_error_is_json_too():
    assert "no file absent.py" in json.loads(pk("check", "absent.py", "--brief").stdout)["error"]
