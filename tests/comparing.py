"""Compare a fit with another or with exact moments, within Monte Carlo error."""

import numpy as np
from scipy import stats


def assert_same_posterior(fit, other, names=None):
    """Means and quartiles agree. Over all the elements compared, chance fails this once in a thousand."""
    names = names or fit.names
    a, b = (one.summary(*names, prob=0.5) for one in (fit, other))
    a, b = a[a["sd"] > 0], b[a["sd"] > 0]
    limit = stats.norm.isf(0.0005 / (3 * len(a)))
    assert (abs(a["mean"] - b["mean"]) <= limit * np.hypot(a["mcse"], b["mcse"])).all(), (a, b)
    # The share of one fit's draws below the other's quartile is binomial, with the smaller ESS for its count.
    draws = np.concatenate([fit[name].values.reshape(-1, fit[name][0, 0].size) for name in names], axis=1)
    draws = draws[:, draws.std(axis=0) > 0]
    sizes = [np.minimum(one["ess_bulk"], one["ess_tail"]).to_numpy() for one in (a, b)]
    error = np.sqrt(0.25 * 0.75 * (1 / sizes[0] + 1 / sizes[1]))
    for column, share in (("lower", 0.25), ("upper", 0.75)):
        assert (abs((draws < b[column].to_numpy()).mean(axis=0) - share) <= limit * error).all(), (column, a, b)


def grid_moments(grid, log_weights):
    """The mean and the variance, by quadrature over the last axis of the weights and the first of the grid."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    mean, square = (weights @ grid**k / weights.sum(axis=-1) for k in (1, 2))
    return mean, square - mean**2


def moment_errors(draws, mean, variance):
    """Of the mean and the variance, in standard errors from the means of 20 stretches of each chain."""
    moments = np.stack([draws - mean, np.square(draws - mean) - variance], axis=-1)
    stretches = moments.reshape(20 * len(draws), -1, *moments.shape[2:]).mean(axis=1)
    return stretches.mean(axis=0) / stats.sem(stretches)


def error_limit(errors, chains=4):
    """What the largest of so many `moment_errors` exceeds once in a thousand runs."""
    return stats.t(20 * chains - 1).isf(0.0005 / errors.size)
