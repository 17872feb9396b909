"""Effects that are not Gaussian, and arrays that multiply, against quadrature and against plain NUTS."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import posterity as po
from posterity import graph as g
from posterity.inference.kernels.gibbs import moves
from posterity.inference.kernels.gibbs import slow_moves as slow_module
from posterity.inference.kernels.gibbs.skew import measured_skew
from posterity.inference.kernels.gibbs.slow_moves import move_slowly, slow_moves
from posterity.inference.laplace.factory import laplace_for_blocks
from posterity.inference.laplace.local import first_structure
from posterity.inference.transforms.standardised import Standardised
from posterity.structure.local import find_local_blocks
from posterity.structure.posterior import Posterior

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

GROUPS, EXPOSURE = 60, 4.0
COUNTS = np.random.default_rng(3).poisson(EXPOSURE * np.exp(0.5 * stats.t(4).rvs(GROUPS, random_state=3)))
# The prior, the log rate from the effect, and the density of that log rate.
PRIORS = {
    "t": (lambda s: po.StudentT(4, 0, s), lambda u: u, lambda v, s: stats.t.pdf(v, 4, scale=s)),
    "laplace": (lambda s: po.Laplace(0, s), lambda u: u, lambda v, s: stats.laplace.pdf(v, scale=s)),
    "lognormal": (lambda s: po.LogNormal(0, sd=s), np.log, lambda v, s: stats.norm.pdf(v, scale=s)),
    "gamma": (lambda s: po.Gamma(s**-2, rate=s**-2), np.log, lambda v, s: stats.loggamma.pdf(v, s**-2, 2 * np.log(s))),
}


def counts_model(name):
    prior, log_rate, _ = PRIORS[name]

    def model(m, d):
        effects = m.param("u", prior(m.param("s", po.HalfNormal(1))), shape=GROUPS)
        m.observe("y", po.Poisson(log_mean=np.log(EXPOSURE) + m.derive("v", log_rate(effects))), COUNTS)

    return model


def largest_miss(name, method):
    """Of the means of the scale and of the most extreme groups' log rates, in Monte Carlo errors."""
    scales, v = np.linspace(0.1, 1.5, 141), np.linspace(-12, 5, 1701)
    weighted = PRIORS[name][2](v, scales[:, None])[:, None] * stats.poisson.pmf(COUNTS[:, None], EXPOSURE * np.exp(v))
    marginals = integrate.trapezoid(weighted, v)
    posterior = special.softmax(np.log(marginals).sum(axis=1) + stats.halfnorm.logpdf(scales))
    rates = posterior @ (integrate.trapezoid(weighted * v, v) / marginals)
    fit = po.fit(counts_model(name), method=method, draws=2000, seed=1, threads=1, progress=False)
    low, high = COUNTS.argmin(), COUNTS.argmax()
    found = fit.summary("s", f"v[{low}]", f"v[{high}]")
    return (np.abs(found["mean"] - [posterior @ scales, rates[low], rates[high]]) / found["mcse"]).max()


@pytest.mark.parametrize(("name", "method"), [*((name, "gibbs") for name in PRIORS), ("t", "nuts")])
def test_effects_under_any_prior_match_quadrature(name, method):
    assert "local blocks" in str(po.compile(counts_model(name)))
    assert largest_miss(name, method) < 4


def test_a_missing_proposal_density_is_caught(monkeypatch):
    right = moves.heavy_proposal
    monkeypatch.setattr(moves, "heavy_proposal", lambda u, z, threshold: (right(u, z, 1)[0], g.log(threshold)))
    assert largest_miss("t", "gibbs") > 6


def test_the_heavy_proposal_has_the_density_that_it_states():
    u, step = np.array([0.001, 0.05, 0.1, 0.2, 0.6, 0.99]), 1e-7

    def proposed(u):
        return g.evaluate(moves.heavy_proposal(g.constant(u), g.constant(0.0), 1.0), {})

    grid = (np.arange(2_000_000) + 0.5) / 2_000_000
    draws, (points, log_ratios) = proposed(grid)[0], proposed(u + step)
    widths = 0.02 * (1 + np.abs(points))
    densities = [np.mean(np.abs(draws - x) < width) / (2 * width) for x, width in zip(points, widths, strict=True)]
    at_zero = np.mean(np.abs(draws) < 0.01) / 0.02
    np.testing.assert_allclose(np.exp(log_ratios), np.array(densities) / at_zero, rtol=0.02)


def test_stan_and_bugs_spellings_have_local_blocks_too():
    stan = """data { int n; array[n] int y; } parameters { real<lower=0> s; vector[n] z; }
        model { s ~ normal(0, 1); z ~ student_t(4, 0, 1); y ~ poisson_log(s * z); }"""
    bugs = "model { a ~ dexp(1); for (i in 1:n) { r[i] ~ dgamma(a, a); y[i] ~ dpois(r[i]) } }"
    for program in (po.stan(stan), po.bugs(bugs)):
        blocks = find_local_blocks(po.compile(program, {"n": GROUPS, "y": COUNTS}))
        assert [effect.node.size for effect in blocks.structure.effects if effect.local] == [GROUPS]


@pytest.fixture(scope="module")
def answers():
    rng = np.random.default_rng(0)
    logits = rng.lognormal(0.2, 0.2, 12) * rng.normal(size=(300, 1)) - rng.normal(0, 0.7, 12)
    return {f"q{k}": column for k, column in enumerate(rng.binomial(1, special.expit(logits)).T)}


def test_items_that_multiply_abilities_match_plain_nuts(answers, thresholds, monkeypatch):
    def summary(method, **options):
        fit = po.fit(po.irt("2pl"), answers, method=method, seed=1, threads=1, progress=False, **options)
        return fit.summary("discrimination", "threshold")

    expected = summary(po.NUTS(standardise=False))
    thresholds(fewest_globals_for_products=0)
    for least_share in (np.inf, 0):  # slow moves that widen no layer, and every layer
        monkeypatch.setattr(slow_module, "_LEAST_SHARE", least_share)
        found = summary("gibbs", thin=3)
        assert (np.abs(found["mean"] - expected["mean"]) < 4 * np.hypot(found["mcse"], expected["mcse"])).all()
        errors = np.sqrt(1 / found["ess_tail"] + 1 / expected["ess_tail"])
        assert (np.abs(np.log(found["sd"] / expected["sd"])) < 4 * errors).all()
    assert any(len(slow_moves(made).layers) for made in _transforms_of(summary, monkeypatch))


def test_a_move_that_stretches_abilities_widens_them_and_has_the_right_jacobian(thresholds, monkeypatch):
    rng = np.random.default_rng(0)
    answers = rng.binomial(1, special.expit(rng.normal(size=(1500, 1)) - rng.normal(0, 0.7, 30)))

    def summary(method, **options):
        table = {f"q{k}": column for k, column in enumerate(answers.T)}
        return po.fit(po.irt("2pl"), table, method=method, seed=1, threads=1, progress=False, **options)

    thresholds(fewest_globals_for_products=0)
    slow = slow_moves(_transforms_of(summary, monkeypatch)[0])
    assert slow.layers[0].tolist() == [0, 1500]

    def moved(z, step):
        result, places = np.empty_like(z), slow.duals @ z
        return result, move_slowly.py_func(slow, z, places, places + step, result)

    for name in ("dot", "blend"):
        monkeypatch.setattr(slow_module, name, getattr(slow_module, name).py_func)
    z, step = rng.normal(size=slow.moves.shape[1]), np.ones(len(slow.moves))
    (there, log_jacobian), zero = moved(z, step), moved(0 * z, step)[0]
    np.testing.assert_allclose(slow.duals @ (there - z), step)
    np.testing.assert_allclose(moved(there, -step)[0], z, atol=1e-10)
    slopes = np.array([moved(e, step)[0] - zero for e in np.eye(len(z))])
    assert abs(log_jacobian) > 1
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(log_jacobian)


def test_items_whose_scales_are_unknown_have_a_centre(answers, thresholds):
    """Here the exact curvature of an item passes through 0 on the way."""

    def model(m, data):
        y = data["y"]
        slope = m.param("slope", po.LogNormal(0, sd=m.param("spread", po.HalfNormal(0.5))), shape=y.shape[1])
        difficulty = m.param("difficulty", po.Normal(0, sd=m.param("range", po.HalfNormal(2))), shape=y.shape[1])
        ability = m.param("ability", po.Normal(0, sd=1), shape=len(y))
        m.observe("y", po.Bernoulli(logit=slope * (ability[:, None] - difficulty)), y)

    thresholds(fewest_globals_for_products=0)
    posterior = Posterior(po.compile(model, {"y": np.column_stack(list(answers.values()))}).model)
    laplace = laplace_for_blocks(posterior, first_structure(find_local_blocks(posterior)), multiply=True)
    for position in np.random.default_rng(0).uniform(-1, 1, (4, 2)):
        assert laplace.at(position, laplace.first_effects)


def _transforms_of(summary, monkeypatch):
    made, start = [], Standardised.start
    monkeypatch.setattr(Standardised, "start", lambda self, *given: (made.append(self), start(self, *given))[1])
    summary("gibbs", draws=10)
    return made


def test_a_skew_is_measured_as_scipy_has_it():
    shapes = [stats.norm(), stats.gumbel_l(0.5, 1.5), stats.t(3)]
    skew = measured_skew(lambda z: np.array([shape.logpdf(z) for shape in shapes]))
    low, median, high = np.transpose([shape.ppf([0.025, 0.5, 0.975]) for shape in shapes])
    # The grid's points are about a third of their distance from 0 apart, and a proposal needs no more.
    assert skew.median == pytest.approx(median, abs=0.05)
    assert skew.below == pytest.approx((median - low) / 1.96, rel=0.1)
    assert skew.above == pytest.approx((high - median) / 1.96, rel=0.1)


def test_a_group_of_zeros_keeps_its_heavy_tail_and_mixes():
    counts = np.concatenate([np.zeros(5), np.random.default_rng(1).poisson(14, 95)])

    def model(m, d):
        u = m.param("u", po.StudentT(4, 0, m.param("s", po.LogNormal(np.log(0.4), sd=1e-4))), shape=100)
        m.observe("y", po.Poisson(log_mean=np.log(14) + u), counts)

    fit = po.fit(model, {}, method="gibbs", seed=1, progress=False)
    assert fit.summary("u")["ess_bulk"].min() > 2000
    beyond, within = (
        integrate.quad(lambda u: stats.t.pdf(u, 4, scale=0.4) * np.exp(-14 * np.exp(u)), *ends)[0]
        for ends in ((-np.inf, -5), (-5, 3))
    )
    share, far = beyond / (beyond + within), np.asarray(fit["u"])[..., :5] < -5
    assert abs(far.mean() - share) < 4 * np.sqrt(share / (far.size / 2))  # with half the draws effective
