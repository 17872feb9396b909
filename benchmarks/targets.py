"""What Posterity must reach, and which peers it is measured against."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bound:
    value: float
    at_most: bool = False
    unit: str = "x"

    def holds(self, figure: float) -> bool:
        return figure <= self.value if self.at_most else figure >= self.value


# Times faster than CmdStan.
GRADIENT = {"rasch-500": Bound(8)}
COMMAND = {"first": Bound(6), "second": Bound(30)}

# Times the best peer's effective draws a second, by method.
SAMPLING = {
    "nuts": {
        "rasch-500": Bound(4),
        "hrasch-500": Bound(1),
        "poisson-500": Bound(1),
        "poisson-5000": Bound(3),
        "epilepsy": Bound(1),
        "hurdle": Bound(3),
        "sleepstudy": Bound(1),
        "verbagg": Bound(1),
    },
    "auto": {
        "rasch-500": Bound(100),
        "hrasch-500": Bound(100),
        "rasch-10000": Bound(1000),
        "poisson-500": Bound(3),
        "poisson-5000": Bound(100),
        "poisson-25000": Bound(100),
        "epilepsy": Bound(10),
        "hurdle": Bound(5),
        "sleepstudy": Bound(3),
        "verbagg": Bound(100),
        "insteval": Bound(100),
        "negbin": Bound(100),
        "bym2": Bound(40),
        "twopl": Bound(100),
    },
}

# These have no stored reference, and are checked against the draws of their first contender.
UNREFERENCED = ("negbin", "bym2", "twopl")

# Times JAGS's effective draws a second; and the growth in the cost of a sweep from the first workload to the second.
METROPOLIS = {"rasch-500": Bound(5)}
SWEEP_STEP = ("rasch-500", "rasch-10000")
SWEEP_GROWTH = Bound(25, at_most=True)

BLACKBOX = {
    "ess_per_call": ("effective draws a call", Bound(0.25, unit="")),
    "us_per_call": ("µs a call outside the function", Bound(15, at_most=True, unit=" µs")),
}

# Times faster than CmdStan's sampling, over all the data sets.
CALIBRATION = Bound(20)

# Times faster than a peer's point estimate, by method.
POINT_FIT = {
    "inla": {
        "poisson-25000": ("glmmtmb", Bound(5)),
        "poisson-100000": ("glmmtmb", Bound(10)),
        "rasch-10000": ("glmmtmb", Bound(10)),
        "insteval": ("lme4", Bound(3)),
    },
    "auto": {"poisson-100000": ("glmmtmb", Bound(1)), "rasch-10000": ("glmmtmb", Bound(3))},
}

# Growth in time from the first workload to the second, and the peak memory of the second.
GROWTH_STEP = ("poisson-100000", "poisson-1000000")
GROWTH_KEEP = ("Intercept", "x", "sd(1|obs)")
GROWTH = Bound(13, at_most=True)
MEMORY = Bound(2, at_most=True, unit=" GB")

# Large data. Times faster than a peer's point estimate. GPBoost's has no target but parity.
LARGE_POINT_FIT = [
    ("assessment-2000", "mirt", Bound(0.67)),
    ("assessment-50000", "mirt", Bound(0.33)),
    ("ratings", "glmmtmb", Bound(15)),
    ("ratings", "gpboost", Bound(1)),
    ("flights", "glmmtmb", Bound(6)),
    ("flights", "gpboost", Bound(1)),
]
# The cost of an effective draw over that of a narrower model's.
WIDTH = {"slopes-16": ("slopes-4", Bound(30, at_most=True)), "wide-500": ("wide-50", Bound(30, at_most=True))}
LARGE_MEMORY = {"assessment-50000": Bound(3, True, " GB"), "tall": Bound(1.2, True, " GB")}
# Only on request: the growth in time from the first assessment to the second, and the peak memory of the second.
LARGEST_STEP = ("assessment-50000", "assessment-500000")
LARGEST_GROWTH, LARGEST_MEMORY = Bound(12, at_most=True), Bound(12, True, " GB")
LARGE_NAMES = {*(name for name, _, _ in LARGE_POINT_FIT), *WIDTH, *LARGE_MEMORY, *LARGEST_STEP}

# A Matérn field on 10,000 points: the mesh that stands beside GPBoost, and the growth in time between two others.
SPDE = "spde-5000"
SPDE_STEP = ("spde-1000", "spde-10000")
SPDE_GROWTH = Bound(40, at_most=True)
FITTED_ONCE = (SPDE_STEP[0], SPDE, SPDE_STEP[1])  # too slow for several seeds; the quickest is first

# The field suite: each of brms's programs and their geometric mean, times Stan; and a formula, times its program.
FIELD_LEAST, FIELD_MEAN, FIELD_FORMULA = Bound(5), Bound(80), Bound(1)
# The same cases from R, times faster than brms with CmdStan; and differential equations, times CmdStan's ESS/s.
BRM_LEAST, BRM_MEAN, ODE = Bound(1), Bound(15), Bound(10)
# The hard cases, each against a peer or another case.
HARD = {
    **dict.fromkeys(["t_effects", "gamma_effects", "centred_effects"], ("normal_effects", "ess_per_s", Bound(0.33))),
    **dict.fromkeys(["capture", "abundance"], ("jags", "ess_per_s", Bound(100))),
    **dict.fromkeys(["selection", "network"], ("jags", "ess_per_s", Bound(5))),
    **dict.fromkeys(["renewal", "learning"], ("stanli", "ess_per_s", Bound(10))),
    **dict.fromkeys(["population", "field_trial"], ("normal_effects", "seconds", Bound(10, at_most=True))),
}

# These must stay within MEMORY too, the fit included.
AFTER_THE_FIT = {"loo": ("rasch-10000", "loo()"), "average": ("rasch-10000", "average() over a million rows")}

# The time of an average slope over that of the fit; and times faster than brms's prediction for the same rows.
SLOPE = {"poisson-100000": Bound(1, at_most=True)}
SLOPE_BRMS = Bound(10)

# Times faster with two threads than with one.
TWO_THREADS = {"rasch-10000": Bound(1.7)}

PLOTTED = {
    "Rasch": ("rasch-500", "rasch-2000", "rasch-10000"),
    "Poisson": ("poisson-500", "poisson-5000", "poisson-25000", "poisson-100000"),
}

# The fastest samplers in trial runs of CmdStan, nutpie, NumPyro, JAGS and stanli. Where two were close, both run.
# nutpie's low-rank adaptation competes where the unknowns are few: on the 303 of `epilepsy` it takes minutes.
CONTENDERS = {
    "rasch-500": ("numpyro",),
    "hrasch-500": ("numpyro", "nutpie"),
    "rasch-10000": ("nutpie",),
    "poisson-500": ("nutpie",),
    "poisson-5000": ("nutpie",),
    "poisson-25000": ("nutpie",),
    "epilepsy": ("cmdstan", "nutpie"),
    "hurdle": ("numpyro", "nutpie", "nutpie_low_rank"),
    "sleepstudy": ("nutpie", "nutpie_low_rank"),
    "verbagg": ("nutpie",),
    "insteval": ("nutpie",),
    "negbin": ("nutpie",),
    "bym2": ("nutpie",),
    "twopl": ("numpyro",),
}

# Here two chains of Stan were unfinished after two minutes, or had not converged after one.
SLOW_FIELD = (
    *("three-level-slopes", "maximal-crossed", "poststratification", "fixed-effects-panel", "ordinal-items"),
    *("categorical-groups", "zero-inflated", "gaussian-process", "two-outcomes"),
)

# Run only on request: a contender that takes about ten minutes or more, and CmdStan past about one.
SLOW = {
    "nutpie": ("rasch-10000",),
    "cmdstan": ("rasch-10000", "poisson-5000", "poisson-25000", "insteval", "negbin", "bym2", "twopl"),
    "stanli": SLOW_FIELD,
}

# The seconds after which a peer is stopped, unless it runs on request. Those of brms include its compile.
TIME_LIMIT = 1200
TIME_LIMITS = {"brms": 100, "gpboost": 180, "stanli": 120, "jags": 120, "cmdstan": 300}
