"""What a run of the tests takes over from an earlier one."""

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store
from popcorn_kit.engine.recent_measurements import RecentMeasurements
from popcorn_kit.model.protocol import Release
from popcorn_kit.options import Options
from popcorn_kit.source.problem import find_problem
from tests.support.lasting_cache import drop_outdated


def test_builds_last_while_their_code_does_and_measurements_never(empty_cache, tmp_path):
    (folder := tmp_path / "cache/objects").mkdir()
    drop_outdated(folder, "old code")
    recent = RecentMeasurements(find_problem("grayscale"), None, Options())
    recent.keep("request", Release())
    build_store().put(key := hash_of("build"), [{}, "log"], b"object")
    assert recent.get("request") == Release()
    drop_outdated(folder, "old code")
    assert (recent.get("request"), build_store().get(key)[1]) == (None, b"object")
    drop_outdated(folder, "new code")
    assert build_store().get(key) is None
