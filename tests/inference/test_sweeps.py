"""Sweeps that lean, that measure several proposals in one pass, and that move many coefficients in batches."""

import numpy as np
import pytest
from comparing import error_limit, grid_moments, moment_errors
from scipy import stats
from scipy.special import expit

import posterity as po
from posterity.inference.kernels.gibbs import kernel, moves, predictors


def _logistic(m, d):
    m.observe("y", po.Bernoulli(logit=d["x"] @ m.param("b", po.Normal(0, sd=2), shape=2)), d["y"])


def test_proposals_measured_ahead_give_the_posterior_by_quadrature_on_any_number_of_threads(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))  # so few rows that the posterior is skewed, and the proposal alone would be wrong
    y = rng.binomial(1, expit(x @ [2, -1]))
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 161)] * 2), axis=-1).reshape(-1, 2)
    log_weights = -np.logaddexp(0, (1 - 2 * y) * (grid @ x.T)).sum(axis=1) - np.square(grid).sum(axis=1) / 8

    def draws(threads):
        fit = po.fit(_logistic, {"x": x, "y": y}, method="gibbs", draws=4000, seed=1, threads=threads, progress=False)
        return fit["b"].values

    one_by_one = draws(1)
    monkeypatch.setattr(moves, "FEWEST_STREAMED_ENTRIES", 0)
    ahead = draws(1)
    assert not np.array_equal(ahead, one_by_one)
    np.testing.assert_array_equal(ahead, draws(3))
    errors = np.array([moment_errors(own, *grid_moments(grid, log_weights)) for own in (ahead, one_by_one)])
    assert np.abs(errors).max() < error_limit(errors)


@pytest.mark.parametrize("steps", [1, 3])
def test_predictors_found_ahead_beside_effects_give_the_posterior_by_quadrature(steps, monkeypatch):
    """The design is a rotation of 12 cells' indicators, and each cell has 10 groups with one row."""
    rng, cell = np.random.default_rng(0), np.arange(120) % 12
    rotation = stats.ortho_group.rvs(12, random_state=rng)
    y = rng.poisson(np.exp(rng.normal(size=12)[cell] + rng.normal(0, 0.5, 120)))

    def model(m, d):
        b, u = m.param("b", po.Normal(0, sd=1), shape=12), m.param("u", po.Normal(0, sd=0.5), shape=120)
        m.observe("y", po.Poisson(log_mean=rotation[cell] @ b + u), y)

    first_proposal, made = kernel._first_proposal, []

    def with_steps(standard, own):
        made.append(own)
        return first_proposal(standard, own)._replace(steps=steps)

    monkeypatch.setattr(predictors, "FEWEST_STREAMED_ENTRIES", 0)
    monkeypatch.setattr(kernel, "_first_proposal", with_steps)
    fit = po.fit(model, {}, method="gibbs", draws=2000, seed=1, progress=False)
    assert made[-1].predict and fit.info["global_steps"] == steps
    grid, u = np.linspace(-5, 5, 401), np.linspace(-4, 4, 161)
    rows = stats.poisson.pmf(y[:, None, None], np.exp(grid[:, None] + u)) @ stats.norm.pdf(u, 0, 0.5)
    log_weights = np.array([np.log(rows[cell == k]).sum(axis=0) for k in range(12)]) - grid**2 / 2
    errors = moment_errors(fit["b"].values @ rotation.T, *grid_moments(grid, log_weights))
    assert np.abs(errors).max() < error_limit(errors)


def test_sweeps_over_a_tables_margins_make_the_same_draws_as_over_its_rows(monkeypatch):
    rng = np.random.default_rng(0)
    person, item = np.nonzero(rng.random((300, 16)) < 0.9)
    y = rng.binomial(1, expit(rng.normal(size=300)[person] + rng.normal(size=16)[item]))
    data, by_margins, found = {"y": y, "person": person, "item": item}, moves.by_margins, []

    def draws():
        options = {"family": "bernoulli", "method": "gibbs", "draws": 200, "seed": 1, "progress": False}
        return po.fit("y ~ (1|person) + (1|item)", data, **options)["1|person"].values

    def noted(*arguments):
        found.append(by_margins(*arguments))
        return found[-1]

    monkeypatch.setattr(moves, "by_margins", noted)
    shared = draws()
    assert any(found)
    monkeypatch.setattr(moves, "by_margins", lambda *_: None)
    np.testing.assert_allclose(shared, draws(), atol=1e-6)


def test_batches_of_many_coefficients_give_the_posterior_by_quadrature():
    """The design is a rotation of 100 cells' indicators, so each cell's predictor has a posterior of its own."""
    rng, cell = np.random.default_rng(0), np.arange(1000) % 100
    rotation = stats.ortho_group.rvs(100, random_state=rng)
    y = rng.poisson(np.exp(rng.normal(size=100))[cell])

    def model(m, d):
        b, u = m.param("b", po.Normal(0, sd=1), shape=100), m.param("u", po.Normal(0, sd=0.5), shape=100)
        m.observe("y", po.Poisson(log_mean=rotation[cell] @ b + u[cell]), y)

    fit = po.fit(model, {}, method="gibbs", seed=1, progress=False)
    assert fit.source.method.startswith("Gibbs sweeps")
    grid = np.linspace(-8, 8, 1601)
    mean, variance = grid_moments(grid, np.bincount(cell, y)[:, None] * grid - 10 * np.exp(grid) - grid**2 / 2.5)
    u = fit["u"].values
    predictor = fit["b"].values @ rotation.T + u
    errors = np.array([moment_errors(predictor, mean, variance), moment_errors(u, mean / 5, variance / 25 + 0.2)])
    assert np.abs(errors).max() < error_limit(errors)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_leaning_makes_errors_in_means_cancel_and_keeps_spreads_exact(family):
    rng, group = np.random.default_rng(0), np.arange(1200) % 60
    y = rng.binomial(1, expit(rng.normal(size=60))[group])

    def model(m, d):
        u = m.param("u", po.Normal(0, sd=1), shape=60)[group]
        m.observe("y", po.Bernoulli(logit=u) if family == "bernoulli" else po.Normal(u, sd=1), y)

    fit = po.fit(model, {}, method="gibbs", seed=1, progress=False)
    grid = np.linspace(-8, 8, 1601)
    each_row = np.logaddexp(0, grid) if family == "bernoulli" else grid**2 / 2
    moments = grid_moments(grid, np.bincount(group, y)[:, None] * grid - 20 * each_row - grid**2 / 2)
    errors = moment_errors(fit["u"].values, *moments)
    assert np.abs(errors).max() < error_limit(errors)
    assert fit.summary("u")["ess_bulk"].median() > 4000
