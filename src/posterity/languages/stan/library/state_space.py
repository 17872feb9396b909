"""The Gaussian dynamic linear model, by the Kalman filter.

The outcomes at each time are taken one by one, so no step inverts a matrix (Koopman and Durbin 2000).
"""

from __future__ import annotations

import numpy as np

from posterity import graph as g
from posterity.distributions import Normal
from posterity.graph import Node
from posterity.languages.stan import arithmetic as a
from posterity.languages.stan import linear
from posterity.languages.stan.cells import Value, hold, node_of, spread, tape
from posterity.languages.stan.library.table import define

_ROUNDING = 1e-10  # of a covariance matrix's trace: the most by which an eigenvalue may lie below 0


def _product(left: Node, right: Node) -> Node:
    """Of a matrix for each lane."""
    return g.total(left[:, :, :, None] * right[:, None], 2)


def _filter(y: Node, loadings: Node, moves: Node, noise: Node, shocks: Node, mean: Node, covariance: Node) -> Node:
    """The log density of each time's outcomes given the earlier ones, by lane and time.

    Each argument has lanes first. The outcomes' errors are independent, and have the variances `noise`.
    """

    def step(state: list[Node], row: list[Node]) -> list[Node]:
        mean = g.total(moves * state[0][:, None], 2)
        covariance = _product(_product(moves, state[1]), g.transpose(moves, (0, 2, 1))) + shocks
        covariance = 0.5 * (covariance + g.transpose(covariance, (0, 2, 1)))
        log_densities = []
        for k in range(y.shape[1]):
            loading, outcome = loadings[:, k], row[0][:, k]
            shared = g.total(covariance * loading[:, None], 2)  # the covariance of the state with this outcome
            expected, variance = g.total(loading * mean, 1), g.total(loading * shared, 1) + noise[:, k]
            log_densities.append(Normal(expected, sd=g.sqrt(variance)).log_density(outcome))
            gain = shared / variance[:, None]
            mean = mean + gain * (outcome - expected)[:, None]
            covariance = covariance - gain[:, :, None] * shared[:, None]
        return [mean, covariance, g.add_all(log_densities)]

    return g.transpose(g.scan(step, [mean, covariance], [g.transpose(y, (2, 0, 1))])[2])


def _penalty(covariance: Value) -> Value:
    """What to add to the log density: 0 for a positive semidefinite matrix, and else -inf."""
    slack = a.each(lambda trace: _ROUNDING * trace + 1e-300, a.total(linear.diagonal(covariance)))
    raised = a.add(covariance, a.multiply(slack[:, None, None], linear.identity(linear.order_of(covariance))))
    return a.each(lambda logs: g.where(logs > -np.inf, 0.0, -np.inf), linear.log_diagonal(linear.cholesky(raised)))


def _log_density(*operands: Value) -> Value:
    y, design, moves, noise, shocks, mean, covariance = operands
    (count, times), size = y.shape[1:], mean.shape[1]
    squares = {matrix.shape[1:] for matrix in (moves, shocks, covariance)}
    if design.shape[1:] != (size, count) or squares != {(size, size)} or set(noise.shape[1:]) != {count}:
        raise a.mismatch(*operands)
    if not y.size:
        return np.zeros(1)
    loadings, rest = linear.transposed(design), a.add(_penalty(shocks), _penalty(covariance))
    if noise.ndim == 3:  # correlated errors, which are whitened
        lower = linear.cholesky(noise)
        y, loadings = linear.solve_lower(lower, y), linear.solve_lower(lower, loadings)
        noise, rest = np.ones((1, count)), a.subtract(rest, a.multiply(times, linear.log_diagonal(lower)))
    else:
        rest = a.add(rest, a.total(a.each(lambda variance: g.where(variance >= 0, 0.0, -np.inf), noise)))
    lanes = max(map(len, operands))
    rows = _filter(*(node_of(spread(x, lanes)) for x in (y, loadings, moves, noise, shocks, mean, covariance)))
    tape().observed.add(rows)
    return a.add(rest, hold(g.total(rows, 1)))


define("gaussian_dlm_obs_lpdf", "m m m m/v m v m>r", _log_density)
