import hashlib
import itertools
import json
import re
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

from truedraw import DecisionLogger, EpsilonGreedy, PlackettLuce, Softmax, draw
from truedraw.testing import MemorySink

FORMAT_PAGE = (Path(__file__).parents[2] / "docs" / "log-format.md").read_text(encoding="utf-8")
TEST_VECTORS = [
    [json.loads(cell) for cell in re.findall("`(.*?)`", row)]
    for row in FORMAT_PAGE.partition("### Test vectors")[2].splitlines()
    if row.startswith("| `")
]


def draw_items(requests, **settings):
    log = DecisionLogger(Softmax(1), MemorySink(), **settings)
    return [log.decide(request, range(4), [0] * 4).item for request in requests]


def test_the_uniforms_are_splitmix64s_published_outputs():
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [draw.compute_uniform(1234567, slot) for slot in range(3)] == [(output >> 11) / 2**53 for output in outputs]


def test_an_array_of_seeds_gives_the_same_uniforms():
    seeds = [0, 1, 2**63, 2**64 - 1]
    assert draw.compute_uniform(np.array(seeds, dtype=np.uint64), 7).tolist() == [
        draw.compute_uniform(seed, 7) for seed in seeds
    ]


def test_the_manuals_vectors_hold():
    assert len(TEST_VECTORS) >= 4
    for salt, surface, request_id, seed, uniforms, slate in TEST_VECTORS:
        parts = [part.encode() for part in (salt, surface, request_id)]
        message = b"".join(struct.pack(">Q", len(part)) + part for part in parts)
        assert hashlib.blake2b(message, digest_size=8).hexdigest() == seed
        assert [draw.compute_uniform(int(seed, 16), slot) for slot in range(3)] == uniforms
        sink = MemorySink()
        log = DecisionLogger(PlackettLuce(1, transform="log"), sink, surface=surface, salt=salt)
        assert log.decide(request_id, list("abcd"), [0.4, 0.3, 0.2, 0.1], slots=3).items == slate
        assert (sink.decisions[0]["seed"], sink.decisions[0]["draw"]) == (seed, 1)


@pytest.mark.parametrize("size", [4, 300, 1001])
def test_replay_agrees_with_the_item_drawn_and_with_no_other(log, sink, size):
    scores = np.random.default_rng(0).normal(size=(500, size))
    drawn_indices = np.array([log.decide(request, range(size), row).item for request, row in enumerate(scores)])
    seeds = np.array([int(record["seed"], 16) for record in sink.decisions], dtype=np.uint64)
    probabilities = Softmax(1).probabilities(scores)
    assert draw.verify_draws(seeds, 0, probabilities, drawn_indices, 0).all()
    assert not draw.verify_draws(seeds, 0, probabilities, (drawn_indices + 1) % size, 0).any()
    assert draw.verify_draws(seeds, 0, probabilities.round(4), drawn_indices, size * 5e-5).all()
    assert not draw.verify_draws(seeds, 0, probabilities, np.full(500, -1), 1).any()


@pytest.mark.parametrize("policy", [PlackettLuce(0.5), EpsilonGreedy(0.5)], ids=str)
def test_ineligible_candidates_change_no_draw_however_many_there_are(log, policy):
    for request, row in enumerate(np.random.default_rng(1).normal(size=(100, 5)).tolist()):
        padded = log.decide(request, range(300), row + [-np.inf] * 295, slots=4, policy=policy)
        assert padded == log.decide(request, range(5), row, slots=4, policy=policy)


def generate_sparse_masses(size, seed):
    rng = np.random.default_rng(seed)
    masses = np.exp(3 * rng.normal(size=size)) * (rng.random(size) < rng.choice([0.01, 0.5, 1]))
    masses[rng.integers(size)] = 1
    return masses


@pytest.mark.parametrize("size", [1, 16, 17, 512, 513, 640, 641, 3000])
def test_the_item_chosen_is_the_one_that_exact_arithmetic_gives(size):
    for case in range(6):
        masses = generate_sparse_masses(size, case)
        cumulative = list(itertools.accumulate(map(Fraction, masses.tolist())))
        for seed in range(20 * case, 20 * case + 20):
            index, total = draw.sample_index(seed, 2, masses)
            assert (
                (cumulative[index - 1] if index else 0)
                <= Fraction(draw.compute_uniform(seed, 2)) * cumulative[-1]
                < cumulative[index]
            )
            assert total == pytest.approx(float(cumulative[-1]), rel=1e-13)


@pytest.mark.parametrize("size", [10, 300, 700])
def test_no_uniform_on_a_boundary_chooses_an_item_without_mass(monkeypatch, size):
    for case in range(40):
        masses = generate_sparse_masses(size, case)
        masses[63::64] = 0
        masses[1] = 1
        boundaries = masses.cumsum()[63::64] / masses.sum()
        for u in [0, 1, *(boundary + step * np.spacing(boundary) for boundary in boundaries for step in range(-4, 5))]:
            monkeypatch.setattr(draw, "compute_uniform", lambda seed, slot, u=u: min(float(u), 1 - 2**-53))
            assert masses[draw.sample_index(0, 0, masses)[0]] > 0


def test_a_long_slate_continues_when_the_remaining_masses_have_underflowed(log):
    decision = log.decide("r", range(1000), [2000] + [0] * 999, slots=3, policy=PlackettLuce(1))
    assert decision.propensities == [1, 1 / 999, 1 / 998]


def test_a_retry_repeats_the_draw_on_any_logger_with_the_salt(monkeypatch):
    first = draw_items([*range(40), *range(40)], salt="shared")
    monkeypatch.setenv("TRUEDRAW_SALT", "shared")
    assert first[:40] == first[40:] == draw_items(map(str, range(40)))
    assert draw_items(range(40), salt="other") != first[:40]


def test_with_no_salt_a_client_cannot_predict_the_draw():
    assert draw_items(range(40)) != draw_items(range(40))


def test_sequential_request_ids_draw_independently():
    drawn = draw_items(range(4001), salt="s")
    assert chisquare(np.bincount([4 * a + b for a, b in itertools.pairwise(drawn)])).pvalue > 1e-3


@pytest.mark.parametrize("other", [{"salt": "ab", "surface": "search"}, {"salt": "a", "surface": "bc"}])
def test_surfaces_draw_independently_even_where_the_parts_join_to_one_string(other):
    pairs = 4 * np.array(draw_items(range(2000), salt="ab", surface="c")) + draw_items(range(2000), **other)
    assert chisquare(np.bincount(pairs, minlength=16)).pvalue > 1e-3


def test_a_full_fraction_of_zero_writes_only_lean_records(sink):
    log = DecisionLogger(Softmax(1), sink, salt="s", full_fraction=0)
    assert [log.decide(request, range(4), [0] * 4).item for request in range(50)] == draw_items(range(50), salt="s")
    assert not any(record.keys() & {"candidates", "scores"} for record in sink.decisions)


def test_full_records_are_chosen_independently_of_the_draw(sink):
    log = DecisionLogger(Softmax(1), sink, salt="s", full_fraction=0.25)
    drawn = [log.decide(request, range(4), [0] * 4, features={"f": [1] * 4}).item for request in range(4000)]
    assert drawn == draw_items(range(4000), salt="s")
    fields = [len(record.keys() & {"candidates", "scores", "features"}) for record in sink.decisions]
    assert set(fields) == {0, 3}
    table = np.bincount(4 * np.sign(fields) + drawn).reshape(2, 4)
    assert table[1].sum() == pytest.approx(1000, abs=100)
    assert chi2_contingency(table).pvalue > 1e-3
