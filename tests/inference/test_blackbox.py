"""Black boxes: right answers in few calls, on awkward posteriors too, and what happens when a function fails."""

import itertools
import signal
import threading
import traceback

import numpy as np
import pytest
from exactness import LIMIT, miscalibration
from scipy import special, stats

import posterity as po
from benchmarks.agreement import disagreements
from benchmarks.workloads import workload
from posterity.inference.kernels.metropolis import independence

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

HURDLE = workload("hurdle")
Y = np.random.default_rng(0).normal(1, 2, 30)


def fit(model, data=None, **arguments):
    return po.fit(model, data, **{"seed": 1, "progress": False, **arguments})


def hurdle(calls):
    """As a user would write it. Far from the posterior it underflows to +inf."""

    def model(m, d):
        hours, age, commute = (d[name].to_numpy() for name in ("hours", "age", "commute"))

        def loglike(b0, b1, g0, g1, lnsig):
            calls.append((b0, b1, g0, g1, lnsig))
            active, mean, sigma = special.ndtr(g0 + g1 * commute), b0 + b1 * age, np.exp(lnsig)
            truncated = -0.5 * ((hours - mean) / sigma) ** 2 - lnsig - np.log(special.ndtr(mean / sigma))
            return np.where(hours > 0, np.log(active) + truncated, np.log(1 - active))

        m.blackbox("hours", loglike, *(m.param(name, po.Flat()) for name in HURDLE.names))

    return model


def boxed(function, size, **options):
    return lambda m, d: m.blackbox("f", function, m.param("x", po.Flat(), shape=size), **options)


def normal(function, **options):
    return lambda m, d: m.blackbox("y", function, m.param("mu", po.Flat()), m.param("sd", po.HalfNormal(5)), **options)


def loglike(mu, sd):
    return -0.5 * ((Y - mu) / sd) ** 2 - np.log(sd)


def slopes(mu, sd):
    return (Y - mu).sum() / sd**2, ((Y - mu) ** 2).sum() / sd**3 - len(Y) / sd


def compiled(m, d):
    m.observe("y", po.Normal(m.param("mu", po.Flat()), sd=m.param("sd", po.HalfNormal(5))), Y)


def assert_agree(first, second):
    a, b = first.summary(), second.summary()
    assert (np.abs(a["mean"] - b["mean"]) < 4 * np.hypot(a["mcse"], b["mcse"])).all()
    np.testing.assert_allclose(a["sd"], b["sd"], rtol=0.1)


def test_the_hurdle_model_in_few_calls():
    result = fit(hurdle(calls := []), HURDLE.data)
    assert result.problems == []
    assert disagreements(result, HURDLE) == []
    assert result.info["calls"] == len(calls) == len(set(calls))
    assert result.summary()["ess_bulk"].min() / len(calls) > 0.25


def test_the_hurdle_model_by_metropolis():
    result = fit(hurdle(calls := []), HURDLE.data, method="metropolis")
    assert disagreements(result, HURDLE) == []
    assert len(calls) == len(set(calls))


def test_map_needs_no_gradient():
    found, exact = (fit(model, method="map").summary()[["mean", "sd"]] for model in (normal(loglike), compiled))
    np.testing.assert_allclose(found, exact, rtol=1e-3)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_ranks_are_uniform(method):
    score, what = miscalibration(method, "black box", runs=40, thin=4 if method == "auto" else 10, warmup=200)
    assert score < LIMIT, what


def test_a_wrong_proposal_density_is_caught(monkeypatch):
    right = independence.FittedProposals._stride

    def broken(sweeps, chains):
        stride = right(sweeps, chains)
        for update in (0, 1):
            sweeps.matrix(update)[1 + len(sweeps._called) :] *= 0.3
        return stride

    monkeypatch.setattr(independence.FittedProposals, "_stride", broken)
    assert miscalibration("auto", "black box", runs=40, thin=4, warmup=200)[0] > LIMIT


def badly_scaled(size):
    rng = np.random.default_rng(size)
    sds, root = 10 ** rng.uniform(-5, 5, size), rng.normal(size=(size, size)) + 2
    whitening, means = np.linalg.inv(root / np.linalg.norm(root, axis=1)[:, None]) / sds, 100 * sds
    return lambda x: -0.5 * np.square(whitening @ (x - means)).sum(), size, means, sds


RATES = np.array([1, 100, 0.01])
AWKWARD = {
    "scaled": badly_scaled(5),
    "scaled, 50": badly_scaled(50),
    "skewed, 20": (lambda x: 2 * x - np.exp(x), 20, special.digamma(2), special.polygamma(1, 2) ** 0.5),
    "mode on a wall": (lambda x: -x @ RATES if x.min() > 0 else np.nan, 3, 1 / RATES, 1 / RATES),
    "flat between walls": (lambda x: 0 if 0 < x.min() < x.max() < 1 else -np.inf, 3, 0.5, 12**-0.5),
    "curved": (lambda x: -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2, 2, [0, 1], [1, 1.5]),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_posteriors(case):
    function, size, mean, sd = AWKWARD[case]
    result = fit(boxed(function, size))
    assert result.problems == []
    squares = ((result["x"] - mean) / sd) ** 2
    derived, expected = {"square": squares}, np.ones(size)
    if case == "skewed, 20":
        # With a long tail, the error in one coordinate's mean square is far from normal. So the squares are pooled,
        # and each coordinate's spread is judged by a bounded statistic: the chance of lying within one sd of the mean.
        derived = {"square": squares.mean(axis=-1), "within": 1.0 * (squares < 1)}
        expected = np.append(1, np.full(size, np.diff(stats.loggamma(2).cdf([mean - sd, mean + sd]))))
    rows = result.summary("x", derived=derived)
    assert (np.abs(rows["mean"] - np.append(np.broadcast_to(mean, size), expected)) < 4.5 * rows["mcse"]).all()


def test_a_second_mode_is_not_hidden():
    result = fit(boxed(lambda x: np.logaddexp(-50 * (x - 1.5) ** 2, -50 * (x + 1.5) ** 2), 1), draws=200)
    assert any("2 modes" in problem for problem in result.problems)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_what_the_function_does_not_read_costs_no_calls(method):
    group, calls = np.arange(300) % 100, []
    counts = np.random.default_rng(1).poisson(np.exp(1 + np.sin(group)))

    def counted(mu, sd):
        calls.append((mu, sd))
        return loglike(mu, sd)

    def model(m, d):
        mu, sd = m.param("mu", po.Flat()), m.param("sd", po.HalfNormal(5))
        u = m.param("u", po.Normal(mu, sd=m.param("tau", po.HalfNormal(1))), shape=100)
        m.observe("counts", po.Poisson(log_mean=u[group]), counts)
        m.blackbox("y", counted, mu, sd) if d["boxed"] else m.observe("y", po.Normal(mu, sd=sd), Y)

    result = fit(model, {"boxed": True}, method=method)
    assert_agree(result, fit(model, {"boxed": False}, threads=1))
    assert len(calls) == len(set(calls)) < 30_000


def test_a_prior_and_arguments_that_are_data():
    def model(m, d):
        mu, sd = m.param("mu", po.Flat()), m.param("sd", po.Flat(), lower=0)
        m.blackbox("y", lambda y, mu, sd, half: -half * ((y - mu) / sd) ** 2 - np.log(sd), Y, mu, sd, 0.5)
        m.blackbox("half normal", lambda sd: -(sd**2) / 50, sd, prior=True)

    assert_agree(fit(model), fit(compiled))


@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs"])
def test_a_gradient_is_used(method):
    result = fit(normal(loglike, gradient=slopes), method=method, draws=2000 if method == "gibbs" else 1000)
    assert result.info["gradient_calls"] > 5
    assert_agree(result, fit(compiled))


@pytest.mark.parametrize("method", ["map", "advi", "inla"])
def test_approximations_use_a_gradient(method):
    found, exact = (fit(model, method=method).summary() for model in (normal(loglike, gradient=slopes), compiled))
    np.testing.assert_allclose(found[["mean", "sd"]], exact[["mean", "sd"]], rtol=0.01)


def test_with_a_gradient_many_dimensions_go_to_nuts():
    assert fit(boxed(lambda x: -x @ x / 2, 30, gradient=lambda x: -x), draws=50).info["method"] == "nuts"


@pytest.mark.parametrize("method", ["auto", "nuts", "map"])
def test_a_wrong_gradient_is_refused(method):
    with pytest.raises(po.ModelError, match="gradient of 'y' is wrong for `sd`"):
        fit(normal(loglike, gradient=lambda mu, sd: (slopes(mu, sd)[0], 1.1 * slopes(mu, sd)[1])), method=method)


@pytest.mark.parametrize("method", ["nuts", "gibbs", "advi", "inla"])
def test_methods_that_need_a_gradient_name_those_that_work(method):
    with pytest.raises(po.ModelError, match=f'"{method}" needs a gradient.*"auto", "metropolis" or "map"'):
        fit(normal(loglike), method=method)


def test_the_compiled_posterior():
    posterior = po.compile(normal(loglike))
    expected = po.compile(compiled).log_density({"mu": 1, "sd": 2}) + 15 * np.log(2 * np.pi)
    assert posterior.log_density({"mu": 1, "sd": 2}) == pytest.approx(expected)
    with pytest.raises(po.ModelError, match="'y' has no gradient"):
        posterior.logp_and_grad(np.zeros(2))


def after(count, action):
    """A model whose function calls `action` at one call, and the list of its calls."""
    calls = []

    def function(mu, sd):
        calls.append((mu, sd))
        return action() if len(calls) == count else loglike(mu, sd)

    return normal(function, gradient=slopes), calls


def explode():
    raise ZeroDivisionError("the user's own")


@pytest.mark.parametrize(("method", "count"), [("auto", 3000), ("metropolis", 9000), ("nuts", 9000)])
def test_an_exception_keeps_the_draws(method, count):
    model, calls = after(count, explode)
    with pytest.raises(po.BlackboxError, match="the user's own") as caught:
        fit(model, method=method)
    error = caught.value
    assert len(calls) == count
    assert f"mu = {calls[-1][0]!r}, sd = {calls[-1][1]!r}" in str(error)
    assert traceback.extract_tb(error.__cause__.__traceback__)[-1].name == "explode"
    kept = error.fit["mu"].values
    assert 100 < kept.shape[1] < 1000
    assert "interrupted" in error.fit.problems[0]
    np.testing.assert_array_equal(kept, fit(after(0, None)[0], method=method)["mu"].values[:, : kept.shape[1]])


@pytest.mark.parametrize("method", ["auto", "metropolis", "nuts", "advi", "map"])
@pytest.mark.parametrize("count", [1, 40, 250])
def test_an_early_exception_has_no_draws(method, count):
    model, calls = after(count, explode)
    with pytest.raises(po.BlackboxError, match="the user's own") as caught:
        fit(model, method=method)
    assert caught.value.fit is None
    assert len(calls) == count


def press(times):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)
    return -np.inf


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("action", [lambda: press(1), lambda: press(2), interrupt])
def test_ctrl_c_keeps_the_draws(action):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = fit(after(3000, action)[0])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.info["interrupted"]
    assert 100 < result.info["draws"] < 1000


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.inf, r"returned \+inf at x = "),
        (lambda x: np.inf if x[0] > 2 else -x @ x / 2, r"returned \+inf at x = "),
        (lambda x: None, "must return a number"),
        (lambda x: "-1", "must return a number"),
        (lambda x: [], "must return a number"),
        (lambda x: np.nan, "No starting point.*'f' is nan"),
    ],
)
def test_bad_results(function, message):
    with pytest.raises(po.ModelError, match=message):
        fit(boxed(function, 2))


@pytest.mark.parametrize("method", ["auto", "metropolis", "nuts"])
def test_only_the_callers_thread_calls(method):
    threads = set()

    def function(mu, sd):
        threads.add(threading.get_ident())
        return loglike(mu, sd)

    fits = [fit(normal(function, gradient=slopes), method=method, threads=count, draws=50) for count in (1, 8)]
    assert threads == {threading.get_ident()}
    np.testing.assert_array_equal(*(result["mu"].values for result in fits))


@pytest.mark.parametrize(("warmup", "chains"), list(itertools.product([0, 3, 40], [1, 3])))
def test_the_warm_up_is_as_long_as_asked(warmup, chains):
    result = fit(normal(loglike), warmup=warmup, chains=chains, draws=30, init={"mu": 1})
    assert (result.info["warmup"], result["mu"].shape) == (warmup, (chains, 30))
