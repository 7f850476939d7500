"""Fingerprints, tensors on disk, and large draws."""

import os
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace

import pytest
import torch

from popcorn_kit.base.paths import cache_folder
from popcorn_kit.model.protocol import Keep
from popcorn_kit.worker.reference import kept_files, large_draws
from popcorn_kit.worker.reference.fingerprint import fingerprint, is_plain
from popcorn_kit.worker.reference.keeping import Keeper


def test_a_fingerprint_tells_apart_all_that_a_checker_could():
    x = torch.randn(600, 601, generator=torch.Generator().manual_seed(0))
    flipped, swapped, last = x.clone(), x.flatten().roll(4096).view_as(x), x.clone()
    flipped[0, 1:4:2] *= -1
    last[-1, -1] = torch.nextafter(last[-1, -1], x.new_ones(()) * 9)
    odd = torch.zeros(7, dtype=torch.uint8)
    others = [flipped, swapped, last, x.T, x.T.contiguous().T, x.view(torch.int32), x[:, ::2]]
    others += [x.max(0), tuple(x.max(0)), torch.return_types.min(x.max(0))]
    others += [(x,), [x], {"x": x}, (x, 1), (x, 1.0), (x, True), odd, odd[1:], odd + 1, odd[:0]]
    assert len({fingerprint(each) for each in (x, *others)}) == 1 + len(others)
    assert fingerprint(x.clone()) == fingerprint(x)


def test_data_with_behaviour_of_its_own_is_not_plain():
    lazy = torch.ones(1)
    lazy.double = lambda: None
    special = [lazy, torch.nn.Parameter(torch.ones(1)), torch.ones(1).to_sparse(), torch.nn.ReLU()]
    special += [namedtuple("Pair", "a b")(1, 2), torch.tensor([1j]).conj()]
    assert not any(is_plain((1, {"item": each})) for each in special)


def test_data_comes_back_with_its_structure_strides_and_aliases(monkeypatch):
    monkeypatch.setattr(kept_files, "_PIECE_BYTES", 20)
    base = torch.arange(24.0).view(4, 6)
    data = (base.T, [base[1, ::2], None], {"on": True, 3: 0.5}, base.bfloat16(), base[:0].clone())
    data += (base.max(0),)
    copy = kept_files.read(kept := kept_files.write(data))
    assert repr(copy) == repr(data) and copy[0].stride() == (1, 6)
    copy[0].zero_()
    assert not copy[1][0].any() and kept_files.read(kept)[0].any()
    file = cache_folder() / "kept" / kept.fingerprint
    for damaged in (file.read_bytes()[:-1], file.read_bytes()[::-1]):
        file.write_bytes(damaged)
        assert kept_files.read(kept) is None


def test_the_limit_holds_without_evicting_what_is_in_use(monkeypatch):
    monkeypatch.setenv("POPCORN_KIT_KEPT_MB", "1")
    first, second, third = (kept_files.write(torch.full((10**5,), n / 1)) for n in range(3))
    assert third is None
    os.utime(cache_folder() / "kept" / first.fingerprint, (time.time() - 3600,) * 2)
    assert kept_files.write(torch.zeros(10**6)) is None  # it would never fit
    assert (cache_folder() / "kept" / first.fingerprint).exists()
    assert kept_files.write(torch.full((10**5,), 9.0))
    assert kept_files.read(first) is None and kept_files.read(second) is not None


def test_what_a_check_that_ended_early_has_left_goes_first(empty_cache):
    public, _ = (kept_files.write(torch.ones(1), is_single_use) for is_single_use in (False, True))
    (folder := cache_folder() / "kept").joinpath(f"{'0' * 64}.123").touch()
    for file in folder.iterdir():
        os.utime(file, (time.time() - 3600,) * 2)
    assert kept_files.read(kept_files.write(torch.ones(1), is_single_use=True)) == 1
    assert {file.name for file in folder.iterdir()} == {"lock", public.fingerprint}


@pytest.mark.parametrize(
    ("effect", "is_kept"),
    [("pass", True), ("NOTES[0] = 1", False), ("SEEDS.append(1)", False), ("NEW = 1", False)],
)
def test_an_input_is_not_kept_if_its_generator_leaves_notes(effect, is_kept):
    module = ModuleType("reference")
    vars(module).update(NOTES={0: 0}, SEEDS=[])
    reference = SimpleNamespace(
        modules=[module],
        measured_input=None,
        flags=SimpleNamespace(have_changed=False),
        generate=lambda spec: exec(effect, vars(module)) or torch.ones(1),
    )
    assert bool(Keeper(reference).keep(Keep({"seed": 1}, "input", 4)).kept) == is_kept


DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def moving(monkeypatch):
    monkeypatch.setattr(large_draws, "_LARGE", 1000)
    monkeypatch.setattr(large_draws, "_PIECE", 3000)
    with torch.random.fork_rng([]):
        yield lambda seed, defers=True: large_draws.large_draws_on(DEVICE, seed, defers, int)


def through_an_earlier_view(x):
    view = x[1:]
    x.cauchy_()
    del x
    return view.clone()


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (1 + x.cauchy_() * torch.tensor(2.0) - 3).to(device=DEVICE, dtype=torch.float64),
        lambda x: torch.cat([x.cauchy_(), 2 * x]),
        lambda x: x.cauchy_().mul_(2).to(DEVICE),
        lambda x: (x.cauchy_() * torch.arange(40)).to(torch.float16),
        lambda x: torch.nn.Parameter(x.cauchy_()).detach().T * 2,
        lambda x: torch.add(x.cauchy_(), 1, alpha=3) + x,
        lambda x: x.cauchy_() * 2,
        through_an_earlier_view,
    ],
)
def test_a_moved_draw_has_its_values_however_it_is_used(use, moving, monkeypatch):
    with moving(5):
        values = torch.zeros(100, 40).cauchy_()
    with moving(5):
        got = use(torch.zeros(100, 40))
    monkeypatch.setattr(torch.Tensor, "cauchy_", lambda x: x.copy_(values))
    want = use(torch.zeros(100, 40))
    assert values.all()
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("code", "is_sent"),
    [
        ("x = Cauchy(0, 2).sample(shape).to(device='cuda')", True),
        ("x = torch.empty(n).exponential_().cuda(); y = torch.randn(n)", True),
        ("x = scripted(Cauchy(0, 2).sample(shape)).cuda()", False),
        ("x = d.sample(n).cuda(); y.cauchy_(); y = y.cuda()", False),
        ("draw = d.rsample; x = draw(n).cuda()", False),
    ],
)
def test_only_draws_that_go_straight_to_the_gpu_are_deferred(code, is_sent):
    assert large_draws.sends_draws_at_once(code.encode()) == is_sent


def test_a_draw_that_is_not_deferred_is_there_for_another_thread(moving):
    with moving(5, defers=False), ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.clone, torch.zeros(100, 40).cauchy_()).result().all()


def test_a_draw_that_is_only_scaled_and_sent_never_reaches_the_cpu(moving, monkeypatch):
    copied = []
    monkeypatch.setattr(
        large_draws._MovedDraws,
        "copy_back",
        lambda self, storage: copied.append(storage in self.pending),
    )
    with moving(5):
        sent = torch.distributions.Cauchy(0, 2).sample((100, 40)).to(DEVICE, torch.float32)
    assert sent.all() and not any(copied)


def test_moved_draws_keep_the_distribution_and_leave_seeded_ones_alone(moving):
    def drawn(seed, reseeds=False):
        with moving(seed):
            if reseeds:
                torch.manual_seed(seed)
            return torch.distributions.Cauchy(0, 2).sample((100, 400))

    moved, whole = drawn(5), drawn(5, reseeds=True)
    assert torch.equal(whole, 2 * torch.empty(100, 400).cauchy_(generator=torch.manual_seed(5)))
    assert torch.equal(moved, drawn(5)) and not torch.equal(moved, whole)
    assert len(moved.unique()) > 39_900 and not (moved == drawn(6)).any()
    quartiles = moved.quantile(torch.tensor([0.25, 0.5, 0.75]))
    assert quartiles.tolist() == pytest.approx([-2, 0, 2], abs=0.1)
