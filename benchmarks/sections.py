"""The sections of the benchmark: each turns measurements into rows that stand beside their targets."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import targets
from benchmarks.field.section import brm, field, hard, ode
from benchmarks.jobs import Figures
from benchmarks.ledger import Ledger
from benchmarks.table import Row, quotient, side

Wanted = Callable[[str], bool]
LABELS = {name.lower(): name for name in ("CmdStan", "nutpie", "NumPyro", "JAGS", "glmmTMB", "lme4", "GPBoost")}
LABELS |= {"nutpie_low_rank": "nutpie, low rank", "mirt": "mirt"}


def gradient(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name in filter(wanted, targets.GRADIENT):
        ours = side("Posterity", ledger.ours("gradient", name), "us_per_gradient")
        stan = side("CmdStan", ledger.peer("cmdstan", "sample", name), "us_per_gradient")
        yield Row(name, "µs per gradient", ours, stan, quotient(stan, ours), targets.GRADIENT[name])


def sampling(method: str, ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name in filter(wanted, targets.SAMPLING[method]):
        contenders = targets.CONTENDERS[name]
        peers = {
            engine: side(LABELS[engine], ledger.peer(engine, "sample", name), "ess_per_s")
            for engine in dict.fromkeys([*contenders, "cmdstan"])
        }
        # With a contender missing the best is unknown, and a ratio to the rest would flatter.
        missing = [peers[engine] for engine in contenders if peers[engine].value is None]
        best = missing[0] if missing else max(peers.values(), key=lambda peer: peer.value or 0)
        stan = peers["cmdstan"]
        reference = ledger.peer(contenders[0], "sample", name).get("summary")
        unchecked = ("there are no peer's draws to check against",) * (name in targets.UNREFERENCED and not reference)
        ours = side("Posterity", ledger.ours(method, name, reference=reference), "ess_per_s", unchecked)
        bound = targets.SAMPLING[method][name]
        yield Row(name, "ESS/s", ours, best, quotient(ours, best), bound, stan, quotient(ours, stan))


def command(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    if not wanted("epilepsy"):
        return
    figures = ledger.ours("command", "epilepsy")
    stan = side("CmdStan", ledger.peer("cmdstan", "command", "epilepsy"), "seconds")
    for run, bound in targets.COMMAND.items():
        said = figures.get(run, {}).get("stderr", "").strip().partition("\n")[0]
        notes = (f"the first run begins: {said}" if said else "the first run waits in silence",)
        ours = side(
            "Posterity", figures.get(run, figures), "seconds", notes if run == "first" and run in figures else ()
        )
        yield Row("epilepsy", f"seconds, {run} run", ours, stan, quotient(stan, ours), bound)


def inla(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    yield from point_fits("inla", ledger, wanted)
    small, large = targets.GROWTH_STEP
    if wanted(large):
        before, after = (ledger.ours("inla", name) for name in (small, large))
        ours, base = side("Posterity", after, "seconds"), side(small, before, "seconds")
        yield Row(large, "seconds", ours, base, quotient(ours, base), targets.GROWTH)
        yield memory(large, after)


def scale(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    yield from point_fits("auto", ledger, wanted)
    small, large = targets.GROWTH_STEP
    if wanted(large):
        before = ledger.ours("auto", small, keep=targets.GROWTH_KEEP)
        after = ledger.ours("auto", large, keep=targets.GROWTH_KEEP)
        ours, base = side("Posterity", after, "ess_per_s"), side(small, before, "ess_per_s")
        yield Row(large, "ESS/s, globals only", ours, base, quotient(base, ours), targets.GROWTH)
        yield memory(large, after)
    for name in filter(wanted, targets.TWO_THREADS):
        one = side("one thread", ledger.ours("auto", name), "fit_seconds")
        two = side("Posterity", ledger.ours("auto", name, threads=2), "fit_seconds")
        yield Row(name, "seconds in po.fit, two threads", two, one, quotient(one, two), targets.TWO_THREADS[name])
    for series in targets.PLOTTED.values():
        for name in filter(wanted, series):
            yield Row(name, "ESS/s, for the plot", side("Posterity", ledger.ours("auto", name), "ess_per_s"))


def large(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name, engine, bound in targets.LARGE_POINT_FIT:
        if wanted(name):
            ours = side("Posterity", ledger.ours("large", name), "seconds")
            peer = side(LABELS[engine], ledger.peer(engine, "large", name), "seconds")
            yield Row(name, "seconds", ours, peer, quotient(peer, ours), bound)
    for name, (narrow, bound) in targets.WIDTH.items():
        if wanted(name):
            ours = side("Posterity", ledger.ours("large", name), "ess_per_s")
            base = side(narrow, ledger.ours("large", narrow), "ess_per_s")
            yield Row(name, "ESS/s", ours, base, quotient(base, ours), bound)
    for name, bound in targets.LARGE_MEMORY.items():
        if wanted(name):
            figures = ledger.ours("large", name)
            if "ess_per_s" in figures:
                yield Row(name, "ESS/s", side("Posterity", figures, "ess_per_s"))
            yield memory(name, figures, bound=bound)
    smaller, largest = targets.LARGEST_STEP
    if wanted(largest) and ledger.slow:
        base, figures = side(smaller, ledger.ours("large", smaller), "seconds"), ledger.ours("large", largest)
        ours = side("Posterity", figures, "seconds")
        yield Row(largest, "seconds", ours, base, quotient(ours, base), targets.LARGEST_GROWTH)
        yield memory(largest, figures, bound=targets.LARGEST_MEMORY)


def spde(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    small, large = targets.SPDE_STEP
    for method, measure in (("auto", "seconds, exact"), ("inla", "seconds, inla")):
        if wanted(targets.SPDE):
            ours = side("Posterity", ledger.ours(method, targets.SPDE), "seconds")
            peer = side("GPBoost", ledger.peer("gpboost", "point", targets.SPDE), "seconds")
            yield Row(targets.SPDE, measure, ours, peer, quotient(peer, ours))
        if wanted(large):
            base = side(small, ledger.ours(method, small), "seconds")
            ours = side("Posterity", ledger.ours(method, large), "seconds")
            yield Row(large, measure, ours, base, quotient(ours, base), targets.SPDE_GROWTH)


def metropolis(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name in filter(wanted, targets.METROPOLIS):
        ours = side("Posterity", ledger.ours("metropolis", name), "ess_per_s")
        jags = side("JAGS", ledger.peer("jags", "sample", name), "ess_per_s")
        yield Row(name, "ESS/s", ours, jags, quotient(ours, jags), targets.METROPOLIS[name])
    small, large = targets.SWEEP_STEP
    if wanted(large):
        base = side(small, ledger.ours("sweep", small), "us_per_sweep")
        ours = side("Posterity", ledger.ours("sweep", large), "us_per_sweep")
        yield Row(large, "µs per sweep", ours, base, quotient(ours, base), targets.SWEEP_GROWTH)


def blackbox(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    if wanted("hurdle"):
        for key, (measure, bound) in targets.BLACKBOX.items():
            ours = side("Posterity", ledger.ours("blackbox", "hurdle"), key)
            yield Row("hurdle", measure, ours, None, ours.value, bound)


def calibration(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    if not wanted("calibration"):
        return
    figures, peer = ledger.ours("calibrate", "calibration"), ledger.peer("cmdstan", "calibrate", "calibration")
    if len({each["total_count"] for each in (figures, peer) if "total_count" in each}) > 1:
        peer = {"skipped": "has a figure only for other data sets"}
    ours, stan = side("Posterity", figures, "seconds"), side("CmdStan", peer, "seconds")
    yield Row("calibration", "seconds for all fits", ours, stan, quotient(stan, ours), targets.CALIBRATION)


def after_the_fit(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for task, (name, what) in targets.AFTER_THE_FIT.items():
        if wanted(name):
            yield memory(name, ledger.ours(task, name), f"peak GB, {what}")


def slopes(ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name in filter(wanted, targets.SLOPE):
        figures = ledger.ours("slope", name)
        ours, fit = side("Posterity", figures, "seconds"), side("its fit", figures, "fit_seconds")
        yield Row(name, "seconds, average slope", ours, fit, quotient(ours, fit), targets.SLOPE[name])
        brms = side("posterior_epred", ledger.peer("brms", "slope", name), "seconds")
        yield Row(name, "seconds, average slope", ours, brms, quotient(brms, ours), targets.SLOPE_BRMS)


def point_fits(method: str, ledger: Ledger, wanted: Wanted) -> Iterator[Row]:
    for name in filter(wanted, targets.POINT_FIT[method]):
        engine, bound = targets.POINT_FIT[method][name]
        ours = side("Posterity", ledger.ours(method, name), "seconds")
        peer = side(LABELS[engine], ledger.peer(engine, "point", name), "seconds")
        yield Row(name, "seconds", ours, peer, quotient(peer, ours), bound)


def memory(name: str, figures: Figures, measure: str = "peak GB", bound: targets.Bound = targets.MEMORY) -> Row:
    ours = side("Posterity", figures, "peak_gb")
    return Row(name, measure, ours, None, ours.value, bound)


SECTIONS: dict[str, Callable[[Ledger, Wanted], Iterator[Row]]] = {
    "gradient": gradient,
    "nuts": partial(sampling, "nuts"),
    "auto": partial(sampling, "auto"),
    "command": command,
    "inla": inla,
    "scale": scale,
    "large": large,
    "spde": spde,
    "metropolis": metropolis,
    "blackbox": blackbox,
    "calibration": calibration,
    "field": field,
    "hard": hard,
    "brm": brm,
    "ode": ode,
    "memory": after_the_fit,
    "slope": slopes,
}
