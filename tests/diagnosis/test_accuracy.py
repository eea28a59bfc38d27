"""The benchmark's figures may not get worse. Each bound sits just outside today's figure."""

import pytest

from benchmarks import accuracy


@pytest.mark.parametrize(
    ("name", "top_cause", "gain_error", "in_range", "width"),
    [
        ("planted", 1.0, 0.02, 0.87, 0.115),
        ("variants", 1.0, 0.048, 0.84, 0.2),
        ("realistic", 0.95, 0.068, 0.73, 0.205),
        ("holdout", 1.0, 0.05, 0.7, 0.18),
    ],
)
def test_diagnosis(name, top_cause, gain_error, in_range, width):
    score = accuracy.score(name)
    assert score.top_cause >= top_cause
    assert score.gain_error <= gain_error
    assert score.false_alarms == 0
    assert score.in_range >= in_range
    assert score.range_width <= width


def test_the_baseline_is_ncus_own():
    score = accuracy.score("planted", accuracy.ncu)
    assert (score.top_cause, round(score.gain_error, 3), score.false_alarms) == (0.75, 0.249, 5)


@pytest.mark.parametrize("name", accuracy.SETS)
def test_no_large_promise_on_a_decoy(name):
    decoys = [pair for pair in accuracy.pairs(name) if pair.real < accuracy.WORTHLESS]
    launches = [each for pair in decoys for each in accuracy.diagnoses(pair.stem)[pair.id : pair.id + 2]]
    assert len(launches) >= 6
    assert [f.cause for each in launches for f in each.findings if f.speedup.saved >= 0.2] == []


@pytest.mark.parametrize("name", accuracy.SETS)
def test_kernels_at_a_limit_are_told_which(name):
    found = [
        (label["cause"], each.limiter)
        for stem in accuracy.stems(name)
        for label, each in zip(accuracy.rows(stem), accuracy.diagnoses(stem), strict=True)
        if label["role"] == "limit"
    ]
    assert found
    assert all(label == limiter for label, limiter in found), found


def test_simulation():
    assert accuracy.simulation_error("planted") <= 0.052
    assert accuracy.simulation_error("holdout") <= 0.105


def test_projection():
    assert accuracy.other_chip_error() <= 0.027
    assert accuracy.sustained_clock_error() <= 0.035
