"""The sampler for effects that touch their neighbours, against integration and against plain NUTS."""

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.inference.transforms import field as fields
from posterity.inference.transforms import field_lattice

SIZE = 80
rng = np.random.default_rng(0)
X, WALK = rng.normal(size=SIZE), np.cumsum(0.2 * rng.normal(size=SIZE))
GAUSSIAN, COUNTS = WALK + 0.5 * X + 0.5 * rng.normal(size=SIZE), rng.poisson(np.exp(WALK - WALK.mean() + 0.3 * X))


def walk(m, outcome):
    slope, sd = m.param("slope", po.Normal(0, sd=2)), m.param("sd", po.HalfNormal(0.5))
    level = m.param("level", po.Flat(), shape=SIZE)
    m.logprior("first", po.math.log_density(po.Normal(0, sd=2), level[0]))
    m.logprior("steps", po.math.log_density(po.Normal(level[:-1], sd=sd), level[1:]))
    if outcome.dtype.kind == "i":
        m.observe("y", po.Poisson(log_mean=slope * X + level), outcome)
    else:
        m.observe("y", po.Normal(slope * X + level, sd=m.param("noise", po.HalfNormal(1))), outcome)


def fit(outcome, **options):
    return po.fit(walk, outcome, **{"seed": 1, "threads": 1, "progress": False, **options})


def misses(found, expected):
    """The largest difference between two summaries' means, in combined Monte Carlo errors."""
    return (abs(found["mean"] - expected["mean"]) / np.hypot(found["mcse"], expected["mcse"])).max()


@pytest.fixture(scope="module")
def by_nuts():
    def by_steps(m, d):
        slope, sd = m.param("slope", po.Normal(0, sd=2)), m.param("sd", po.HalfNormal(0.5))
        steps = m.param("steps", po.Normal(0, sd=1), shape=SIZE) * np.where(np.arange(SIZE), sd, 2)
        m.observe("y", po.Poisson(log_mean=slope * X + m.derive("level", np.cumsum(steps))), COUNTS)

    method = po.NUTS(standardise=False, target_accept=0.97)
    return po.fit(by_steps, method=method, draws=2000, seed=1, progress=False).summary("slope", "sd", "level[9]")


def test_a_gaussian_walk_matches_integration():
    times = np.arange(SIZE)
    sds, noises = np.meshgrid(np.linspace(0.01, 0.6, 40), np.linspace(0.2, 0.9, 30))
    weights = stats.halfnorm.pdf(sds, scale=0.5) * stats.halfnorm.pdf(noises)
    for at in np.ndindex(sds.shape):
        cov = 4 + 4 * np.outer(X, X) + sds[at] ** 2 * np.minimum.outer(times, times) + noises[at] ** 2 * np.eye(SIZE)
        weights[at] *= np.exp(-0.5 * (GAUSSIAN @ np.linalg.solve(cov, GAUSSIAN) + np.linalg.slogdet(cov)[1]))
    result = fit(GAUSSIAN, method="gibbs")
    assert "sparse factorisation" in str(result)
    assert not result.problems
    for name, grid in {"sd": sds, "noise": noises}.items():
        row, mean = result.summary(name).iloc[0], np.average(grid, weights=weights)
        assert abs(row["mean"] - mean) < 4 * row["mcse"]
        assert row["sd"] == pytest.approx(np.average((grid - mean) ** 2, weights=weights) ** 0.5, rel=0.1)


@pytest.mark.parametrize("error", [0, 0.15])
def test_counts_match_nuts_even_from_a_wrong_approximation(by_nuts, error, monkeypatch):
    right = fields.Field._compile

    def spoiled(field):
        field.reference[field.globals :] += error * np.sin(np.arange(SIZE))
        right(field)
        field.skew += 3 * error * np.cos(np.arange(len(field.skew)))

    monkeypatch.setattr(fields.Field, "_compile", spoiled)
    found = fit(COUNTS, method="gibbs").summary("slope", "sd", "level[9]")
    assert misses(found, by_nuts) < 4
    np.testing.assert_allclose(found["sd"], by_nuts["sd"], rtol=0.1)


@pytest.mark.parametrize("spacings", [(), (3.0,)], ids=["no lattice", "far too coarse"])
def test_counts_match_nuts_whatever_the_lattice(by_nuts, spacings, monkeypatch):
    monkeypatch.setattr(field_lattice, "_SPACINGS", spacings)
    monkeypatch.setattr(field_lattice, "_LARGEST_ERROR", np.inf)
    assert misses(fit(COUNTS, method="gibbs").summary("slope", "sd", "level[9]"), by_nuts) < 4


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_an_interpolated_map_has_the_right_jacobian_and_spares_factorisations(monkeypatch):
    made, right = [], field_lattice.Lattice.map_at
    monkeypatch.setattr(field_lattice.Lattice, "map_at", lambda *x: made.append(right(*x)) or made[-1])
    fit(GAUSSIAN, method="gibbs", chains=1, draws=100)
    interpolated = [each for each in made if not isinstance(each, fields.FactoredMap)]
    assert len(interpolated) > len(made) / 2
    own, identity = interpolated[-1], np.eye(SIZE + 1)
    slopes = np.array([own.position(e) - own.position(0 * e) for e in identity])
    assert np.linalg.slogdet(slopes[:, slopes.any(axis=0)])[1] == pytest.approx(own.log_jacobian)
    np.testing.assert_allclose(own.pull(np.arange(SIZE + 3.0)), slopes @ np.arange(SIZE + 3.0), atol=1e-9)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_a_lattice_with_no_room_for_more_points_gives_the_same_draws(monkeypatch):
    kept = fit(COUNTS, method="gibbs", draws=30, warmup=30)
    monkeypatch.setattr(field_lattice.Lattice, "_room", property(lambda _: 1, lambda *_: None), raising=False)
    np.testing.assert_array_equal(kept["level"], fit(COUNTS, method="gibbs", draws=30, warmup=30)["level"])


def test_a_missing_jacobian_is_caught(by_nuts, monkeypatch):
    monkeypatch.setattr(fields.FieldMap, "log_jacobian", property(lambda _: 0.0, lambda *_: None), raising=False)
    with pytest.warns(po.PosterityWarning):
        found = fit(COUNTS, method="gibbs", draws=100).summary("slope", "sd", "level[9]")
    assert misses(found, by_nuts) > 4


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_the_map_is_a_bijection_with_the_right_jacobian(monkeypatch):
    made = []
    monkeypatch.setattr(fields.FactoredMap, "z_at", lambda *x, z_at=fields.FactoredMap.z_at: made.append(x) or z_at(*x))
    fit(COUNTS, method="gibbs", chains=1, draws=1, warmup=0, init={"sd": 0.4, "level": np.zeros(SIZE)})
    standard, position = made[0]
    np.testing.assert_allclose(standard.position(z := standard.z_at(position)), position, atol=1e-9)
    slopes = np.array([standard.position(z + e) - position for e in np.eye(len(z))])
    assert np.linalg.slogdet(np.delete(slopes, 1, axis=1))[1] == pytest.approx(standard.log_jacobian)
    np.testing.assert_allclose(standard.pull(position), slopes @ position, atol=1e-9)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_threads_and_keep_leave_the_draws_alone():
    whole, some = fit(COUNTS, draws=30, warmup=30), fit(COUNTS, draws=30, warmup=30, threads=2, keep="sd")
    np.testing.assert_array_equal(whole["sd"], some["sd"])
    np.testing.assert_allclose(*(result.summary("level")[["mean", "sd"]] for result in (whole, some)))
