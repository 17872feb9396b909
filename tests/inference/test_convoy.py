"""Chains of NUTS that share each pass over a matrix."""

import signal

import numpy as np
import pytest
from comparing import error_limit, grid_moments, moment_errors
from scipy import stats

import posterity as po
from posterity.inference import convoy, progress, runner
from posterity.inference.kernels.nuts import kernel

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 6))  # enough rows for threads to share a pass
Y = X @ rng.normal(size=6) + stats.t(5).rvs(len(X), random_state=rng)


def _regression(m, d):
    m.observe("y", po.StudentT(5, d["x"] @ m.param("b", po.Normal(0, sd=2), shape=d["x"].shape[1]), 1), d["y"])


def _fit(rows=200, columns=6, **options):
    options = {"method": "nuts", "draws": 60, "seed": 1, "threads": 1, "progress": False} | options
    return po.fit(_regression, {"x": X[:rows, :columns], "y": Y[:rows]}, **options)


@pytest.fixture
def passes(monkeypatch):
    """Any model suits a convoy. The result gets the number of chains in each pass."""
    counts, make = [], convoy.Convoy._pass
    monkeypatch.setattr(kernel, "suits_convoy", lambda space: True)
    monkeypatch.setattr(convoy.Convoy, "_pass", lambda self, riders: (counts.append(len(riders)), make(self, riders)))
    return counts


@pytest.mark.parametrize("chains", [2, 6])
def test_every_chain_finds_the_posterior_by_quadrature(chains, passes):
    b = _fit(rows=30, columns=2, chains=chains, draws=1000)["b"].values
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 201)] * 2), axis=-1).reshape(-1, 2)
    log_weights = stats.t.logpdf(Y[:30] - grid @ X[:30, :2].T, 5).sum(axis=1) - np.square(grid).sum(axis=1) / 8
    errors = np.array([moment_errors(own[None], *grid_moments(grid, log_weights)) for own in b])
    assert np.abs(errors).max() < error_limit(errors, chains=1)
    assert max(passes) == min(chains, 4)


def test_most_passes_serve_all_chains(passes):
    _fit()
    assert np.median(passes) == 4


def test_draws_depend_on_neither_threads_nor_who_rides_together(passes, monkeypatch):
    def draws(**options):
        return _fit(rows=len(X), chains=5, warmup=20, draws=20, **options)["b"].values

    expected = draws()
    np.testing.assert_array_equal(draws(threads=3), expected)
    monkeypatch.setattr(convoy.Convoy, "expect", lambda self, chains: None)
    passes.clear()
    np.testing.assert_array_equal(draws(), expected)
    assert max(passes) == 1


def test_ctrl_c_keeps_the_draws_and_a_checkpoint_goes_on_from_them(passes, monkeypatch, tmp_path):
    expected, pressed = _fit()["b"].values, []

    def press_halfway(self, phase, share):
        if phase == "sampling" and share >= 0.5 and not pressed:
            pressed.append(share)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(runner, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(progress.Progress, "update", press_halfway)
    kept = _fit(checkpoint=tmp_path)["b"].values
    assert 30 <= kept.shape[1] < 60
    np.testing.assert_array_equal(kept, expected[:, : kept.shape[1]])
    np.testing.assert_array_equal(_fit(checkpoint=tmp_path)["b"].values, expected)


def test_no_chain_is_left_waiting_after_an_error(passes, monkeypatch):
    def fail(self, phase, share):
        if phase == "sampling":
            raise OSError("the terminal has gone")

    monkeypatch.setattr(runner, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(progress.Progress, "update", fail)
    with pytest.raises(OSError, match="terminal"):
        _fit()


def test_chains_that_call_python_take_turns_instead(passes):
    def model(m, d):
        b = m.param("b", po.Normal(0, sd=2), shape=6)
        m.observe("y", po.StudentT(5, X[:200] @ b, 1), Y[:200])
        m.blackbox("penalty", lambda b: -b @ b, b, gradient=lambda b: [-2 * b])

    assert po.fit(model, {}, method="nuts", draws=20, seed=1, progress=False)["b"].shape == (4, 20, 6)
    assert not passes


@pytest.mark.parametrize(
    ("rows", "columns", "shares"),
    [(40_000, 60, True), (8000, 300, True), (2000, 60, False), (1_100_000, 2, False), (200, 12_000, False)],
)
def test_a_matrix_is_shared_if_it_is_large_takes_most_of_the_work_and_has_rows_for_threads(rows, columns, shares):
    rng = np.random.default_rng(0)
    posterior = po.compile(_regression, {"x": rng.normal(size=(rows, columns)), "y": rng.normal(size=rows)})
    assert convoy.suits_convoy(posterior.space) == shares
