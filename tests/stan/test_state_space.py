"""`gaussian_dlm_obs`, against the joint normal density of all its outcomes."""

import numpy as np
import pytest
from scipy import linalg, stats

import posterity as po

rng = np.random.default_rng(2)
TIMES = 6
DATA = {
    "y": rng.normal(size=(2, TIMES)),
    "F": rng.normal(size=(3, 2)),
    "G": 0.5 * rng.normal(size=(3, 3)),
    "m0": rng.normal(size=3),
    "C0": np.eye(3) + 0.3,
}
DECLARED = "data { matrix[2, 6] y; matrix[3, 2] F; matrix[3, 3] G, C0; vector[3] m0; } parameters { real s, w; }"
SHOCKS = "diag_matrix([w, 0, 0.3]')"  # one state never moves
NOISES = {
    "[s, 0.5]'": lambda s: np.diag([s, 0.5]),
    "[[s, 0.2], [0.2, 0.5]]": lambda s: np.array([[s, 0.2], [0.2, 0.5]]),
}


def joint_log_density(noise, w):
    """Every outcome is a sum over the first state and the shocks since."""
    powers = [np.linalg.matrix_power(DATA["G"], k) for k in range(TIMES + 1)]
    weights = np.block(
        [[DATA["F"].T @ powers[t - k] * (k <= t) for k in range(TIMES + 1)] for t in range(1, TIMES + 1)]
    )
    sources = linalg.block_diag(DATA["C0"], *[np.diag([w, 0, 0.3])] * TIMES)
    covariance = weights @ sources @ weights.T + np.kron(np.eye(TIMES), noise)
    return stats.multivariate_normal(weights[:, :3] @ DATA["m0"], covariance).logpdf(DATA["y"].T.ravel())


def compiled(statement):
    return po.compile(po.stan(f"{DECLARED} model {{ {statement} }}"), DATA)


@pytest.mark.parametrize("noise", NOISES)
def test_the_density_and_its_gradient(noise):
    posterior = compiled(f"y ~ gaussian_dlm_obs(F, G, {noise}, {SHOCKS}, m0, C0);")

    def expected(position):
        return joint_log_density(NOISES[noise](position[0]), position[1])

    position = np.array([0.7, 0.4])
    value, gradient = posterior.logp_and_grad(position)
    assert value == pytest.approx(expected(position))
    assert gradient == pytest.approx(
        [(expected(position + e) - expected(position - e)) / 2e-5 for e in 1e-5 * np.eye(2)]
    )
    for impossible in ([-0.01, 0.4], [0.7, -0.01]):
        assert not posterior.logp_and_grad(np.array(impossible))[0] > -np.inf


def test_a_loop_over_series_adds_their_densities():
    posterior = compiled(f"for (k in 1:20) y ~ gaussian_dlm_obs(F, G, [k * s, 0.5]', {SHOCKS}, m0, C0);")
    expected = sum(joint_log_density(np.diag([k * 0.7, 0.5]), 0.4) for k in range(1, 21))
    assert posterior.logp_and_grad(np.array([0.7, 0.4]))[0] == pytest.approx(expected)


def test_data_alone_gives_a_number():
    density = "gaussian_dlm_obs_lpdf(y | F, G, [0.7, 0.5]', diag_matrix([0.4, 0, 0.3]'), m0, C0)"
    posterior = compiled(f"target += s * {density} + w;")
    assert posterior.logp_and_grad(np.ones(2))[1][0] == pytest.approx(joint_log_density(np.diag([0.7, 0.5]), 0.4))


def test_sizes_that_do_not_match_are_named():
    with pytest.raises(po.ModelError, match="size"):
        compiled(f"y ~ gaussian_dlm_obs(F', G, [s, 0.5]', {SHOCKS}, m0, C0);")
