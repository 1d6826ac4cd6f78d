"""The kinds of study. To add one, write a function that fills in a Draft, and give it a weight with @production.

Declare parameters from the outermost integral to the innermost. Mark every place where the integrand jumps, and every
narrow peak that no slope leads to: the grid starts with an edge there.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hunt.distributions import Array
from hunt.drafts import Draft, Outcome, number
from hunt.study import Study

Production = Callable[[Draft], None]
PRODUCTIONS: dict[str, tuple[Production, float]] = {}


def production(weight: float) -> Callable[[Production], Production]:
    def register(write: Production) -> Production:
        if write.__name__ in PRODUCTIONS:
            raise ValueError(f"two kinds of study are called {write.__name__}")
        PRODUCTIONS[write.__name__] = write, weight
        return write

    return register


def kind_of(seed: int) -> str:
    """Drawn by a race between the kinds, so that a new one leaves most seeds' studies as they were."""

    def wait(name: str) -> float:
        return np.random.default_rng([seed, *name.encode()]).exponential() / PRODUCTIONS[name][1]

    return min(PRODUCTIONS, key=wait)


def random_study(seed: int) -> Study:
    kind, rng = kind_of(seed), np.random.default_rng(seed)
    while True:
        draft = Draft(rng)
        with np.errstate(all="ignore"):
            PRODUCTIONS[kind][0](draft)
            if not (draft.study.shorthand or draft.study.test) and draft.chance(0.12):
                draft.bound_one()
            if np.isfinite(draft.study.log_likelihood(draft.study.planted())[0]):  # or rounding has spoilt the data
                return replace(draft.study, kind=kind)


# One or two parameters


@production(6)
def location(d: Draft) -> None:
    d.rows(d.pick(1, 3, 6, 12))
    outcome = d.outcome(free=d.size > 1 and d.chance(0.6))
    d.observe(outcome, d.real("m", outcome.unit * d.rng.normal(), outcome.unit, marks=_at_rows(outcome, "y")))


@production(4)
def line(d: Draft) -> None:
    d.rows(d.pick(4, 8))
    outcome, step = d.outcome(free=d.chance(0.15)), d.unit()
    d.column("x", step * d.rng.normal(size=d.size), step)
    slope = outcome.unit / step
    d.real("b", slope * d.rng.normal(), slope)
    d.real("a", outcome.unit * d.rng.normal(), outcome.unit, marks=_at_rows(outcome, "y - b * x"))
    d.observe(outcome, "a + b * x")


@production(5)
def order(d: Draft) -> None:
    d.rows(d.pick(4, 6))
    d.column("x", np.arange(d.size) % 2)
    outcome = d.outcome(free=False)
    unit, marks = outcome.unit, _at_rows(outcome, "y")
    low, gap = unit * d.rng.normal(), number(unit * d.pick(0, 0.1, 0.5), unit)
    high = low + float(gap) + unit * d.between(0.1, 2)
    condition, edges = d.pick(
        *[(f"b > a + {gap}", [f"a + {gap}"])] * 3,
        ("a < b", ["a"]),
        (f"abs(b - a) > {gap}", [f"a - {gap}", f"a + {gap}"]),
        (f"a < b < a + {number(4 * unit)}", ["a", f"a + {number(4 * unit)}"]),
    )
    d.real("a", low, unit, marks=marks)
    d.real("b", high, unit, marks=[*marks, *edges])
    d.study.constraints.append(condition)
    d.observe(outcome, d.pick("ifelse(x == 1, b, a)", "a * (1 - x) + b * x"))


@production(4)
def one_sided(d: Draft) -> None:
    """A prior that is cut on one side, and a constraint on the other."""
    d.rows(d.pick(2, 5))
    outcome = d.outcome(free=d.chance(0.3))
    unit, value = outcome.unit, outcome.unit * d.rng.normal()
    low, high = (number(value + side * unit * d.between(0.2, 2), unit) for side in (-1, 1))
    limit, condition = d.pick((f"upper={high}", f"m > {low}"), (f"lower={low}", f"m < {high}"))
    prior = (
        f"{d.pick('normal(', 'cauchy(', 'logistic(', 'student_t(4, ')}0, {number(unit * d.between(1, 10))}, {limit})"
    )
    d.declare("m", prior, value, unit, marks=[float(low), float(high), *_at_rows(outcome, "y")])
    d.study.constraints.append(condition)
    d.observe(outcome, "m")


@production(5)
def direct(d: Draft) -> None:
    """Parameters that are a distribution's own arguments, as in the conjugate pairs."""
    d.rows(d.pick(1, 4, 10))
    distribution = d.pick(
        *("bernoulli({p})", "binomial(30, {p})", "geometric({p})", "negative_binomial(successes=4, p={p})"),
        *("poisson({r})", "poisson(0.5 + {r})", "zero_inflated({p}, poisson({r}))", "beta_binomial(12, {r}, 2)"),
        *("exponential({u})", "gamma({r}, {u})", "weibull({r}, {u})", "normal(0, precision={u})", "uniform(0, {u})"),
        *("beta({r}, 3)", "logit_normal(0, {r})", "zero_inflated({p}, lognormal(0, {r}))", "log_uniform(1, 2 + {r})"),
    )
    if "{p}" in distribution:
        d.share("p", d.rng.uniform(0.05, 0.9))
    if "{r}" in distribution:
        d.positive("r", d.between(0.7, 5), marks=["y - 2"] if "uniform" in distribution else [])
    if "{u}" in distribution:
        d.positive("u", d.unit() * d.between(0.3, 3), marks=["y"] if "uniform" in distribution else [])
    d.observe(Outcome(distribution.format(p="p", r="r", u="u")), outliers=0)


@production(1)
def counts_and_readings(d: Draft) -> None:
    """Two instruments in one column, with some readings that happen to be whole numbers."""
    d.rows(6)
    d.column("counted", np.arange(6) % 2)
    d.positive("r", d.between(1, 8))
    d.observe(Outcome("mixture([counted, 1 - counted], [poisson(r), normal(r, 1)])"), outliers=0)
    d.study.data["y"][0] = np.round(d.study.data["y"][0])


@production(2)
def effect_size(d: Draft) -> None:
    """A t test. A large effect makes a ridge in the tail of an informed prior."""
    d.rows(d.pick(4, 8))
    sigma, effect = d.unit(), d.pick(0.5, 3, 30, 500)
    if d.chance(0.7):
        d.declare("s", "log_flat()", sigma, sigma)
    else:
        d.positive("s", sigma)
    prior = d.pick("cauchy(0, 0.707)", "cauchy(0, 1, lower=0)", f"student_t({d.pick(3, 7, 13)}, 0.35, 0.1)")
    d.declare("delta", prior, effect, marks=["y / s"])
    d.observe(Outcome("normal(delta * s, s)", sigma, sigma), outliers=0)


# Rounding


@production(5)
def long_readings(d: Draft) -> None:
    d.rows(d.pick(3, 6))
    noise = d.between(1e-3, 1)
    origin = float(f"{noise * 10 ** d.rng.uniform(8, 13):.6g}")
    distribution = d.pick("normal(", "normal(", "normal(", "student_t(4, ", "logistic(")
    outcome = Outcome(f"{distribution}m, {d.spread('s', noise, d.chance(0.6))})", noise, noise)
    d.real("m", noise * d.rng.normal(), noise, origin, marks=["y"])
    d.observe(outcome, outliers=0)
    d.move_origin(origin, "y")
    d.note("far origin")


@production(4)
def huge_counts(d: Draft) -> None:
    d.rows(d.pick(1, 2, 4))
    size, p = 10 ** d.pick(6, 9, 11, 12, 13), d.pick(0.5, 0.03, 1e-5) * d.rng.uniform(0.5, 1.5)
    distribution, declare = d.pick(
        (f"binomial({size}, p)", lambda: d.share("p", p)),
        (f"binomial({size}, logit=m)", lambda: d.real("m", np.log(p / (1 - p)))),
        ("poisson(r)", lambda: d.positive("r", size * p)),
        (f"poisson({size} * exp(m))", lambda: d.real("m", d.rng.normal())),
    )
    declare()
    d.observe(Outcome(distribution), outliers=0)


# Narrow peaks and jumps


@production(7)
def period(d: Draft) -> None:
    d.rows(d.pick(12, 18, 25))
    day, span, cycle = d.unit(), d.pick(30, 100, 350, 350, 1000), d.between(1.2, 8)
    d.column("t", np.sort(d.rng.uniform(0, span * day, d.size)), day)
    amplitudes = d.chance(0.6)
    outcome = d.gaussian(d.chance(0.15), noise=d.pick(0.3, 0.5)) if amplitudes else d.outcome(free=False)
    frequencies = np.arange(1, 3 * span + 1) / (3 * span * day)
    low, high = number(day), number(day * d.pick(30, 1000, 3000, 10_000))
    if d.chance(0.8):
        prior = f"{d.pick('uniform', 'uniform', 'log_uniform')}({low}, {high})"
        angle = f"2 * pi * t / {d.declare('P', prior, cycle * day, day, marks=[1 / frequencies])}"
    else:
        angle = (
            f"2 * pi * t * {d.declare('f', f'uniform(0, 1 / {low})', 1 / cycle / day, 1 / day, marks=[frequencies])}"
        )
    if amplitudes:
        prior, phase = f"normal(0, {number(2 * outcome.unit)})", d.rng.uniform(0, 2 * np.pi)
        d.declare("a", prior, 2 * outcome.unit * np.cos(phase), outcome.unit)
        d.declare("b", prior, 2 * outcome.unit * np.sin(phase), outcome.unit)
        d.observe(outcome, f"a * sin({angle}) + b * cos({angle})", outliers=0)
        if d.chance(0.2, "far origin"):  # which only turns (a, b), whose prior is round
            d.move_origin(2_459_000 * day, "t")
    elif d.chance(0.3):
        d.declare("phase", "uniform(0, 2 * pi)", d.rng.uniform(0, 2 * np.pi))
        d.observe(outcome, f"{number(2 * outcome.unit)} * sin({angle} + phase)", outliers=0)
    else:
        d.observe(outcome, f"{number(2 * outcome.unit)} * {d.pick('sin', 'cos')}({angle})", outliers=0)


@production(5)
def peak(d: Draft) -> None:
    """A narrow line at an unknown place, which may be inside a user's function."""
    d.rows(d.pick(3, 8, 20))
    outcome = d.gaussian(free=False, noise=0.4) if d.chance(0.5) else d.outcome(free=False)
    width, origin = d.pick(0.02, 0.3, 3), 2_459_000 * d.chance(0.25, "far origin")
    centre = d.rng.uniform(100, 900)
    t = d.column("t", np.r_[centre + width * d.rng.normal(size=2), d.rng.uniform(0, 1000, d.size - 2)], width)
    prior = d.pick(f"uniform({origin}, {origin + 1000})", f"normal({origin + 500}, 300)")
    d.declare("t0", prior, centre, width, marks=[(t[:, None] + width * np.array([-8, -2, 0, 2, 8])).ravel()])
    shapes = [f"exp(-0.5 * ((t - t0) / {width})^2)", f"1 / (1 + ((t - t0) / {width})^2)"]
    shape = f"bump(t, t0, {width})" if d.chance(0.3, "own function") else d.pick(*shapes)
    height = d.normal("h", 3 * outcome.unit, 3 * outcome.unit) if d.chance(0.4) else number(3 * outcome.unit)
    d.observe(outcome, f"{height} * ({shape})", outliers=0.1)
    if origin:
        d.move_origin(origin, "t")
        d.study.origins["t0"] = origin


@production(4)
def change_point(d: Draft) -> None:
    d.rows(d.pick(6, 12, 25))
    outcome = d.outcome(free=False)
    t = d.column("t", np.sort(d.rng.uniform(0, 100, d.size)))
    if d.chance(0.3, "count parameter"):
        prior = d.pick("discrete_uniform(0, 100)", "poisson(50)", "binomial(100, 0.5)", "geometric(0.1, upper=100)")
        d.declare("t0", prior, float(d.rng.integers(30, 70)))
    else:
        prior = d.pick("uniform(0, 100)", "normal(50, 1000)", "cauchy(0, 10)", "exponential(0.02)")
        d.declare("t0", prior, d.rng.uniform(10, 90), 10, marks=[t])
    jump = d.real("b", 2 * outcome.unit, outcome.unit) if d.chance(0.6) else number(2 * outcome.unit)
    d.observe(outcome, d.pick(f"{jump} * (t > t0)", f"ifelse(t <= t0, 0, {jump})", f"{jump} * max(t - t0, 0) / 50"))


@production(2)
def burst(d: Draft) -> None:
    """One or two rows that stand out, under priors that allow any stretch of rows."""
    d.rows(size := d.pick(12, 40, 200))
    outcome, t = d.gaussian(free=False, noise=1), d.column("t", np.arange(1, size + 1))
    start, longest = d.rng.integers(1, size - 2) + 0.5, size // 2
    d.declare("t0", f"uniform(0, {size})", start, marks=[t])
    d.declare("w", f"uniform(0, {longest})", d.pick(1.0, 2.0), marks=["t - t0"])
    d.declare("h", f"normal(0, {number(5 * outcome.unit)})", 9 * outcome.unit, outcome.unit)
    d.observe(outcome, "h * (t0 < t < t0 + w)", outliers=0)
    d.column("y", d.study.data["y"] + 0.7 * outcome.unit * (abs(t / size - 0.3) < 0.15), outcome.unit)  # a plateau


@production(3)
def thin_support(d: Draft) -> None:
    d.rows(d.pick(2, 3, 5))
    unit = d.unit()
    half, mean = number(unit * d.pick(0.001, 0.05, 0.5)), "a"
    if d.chance(0.6):
        d.column("x", np.arange(d.size))
        slope, mean = unit * d.rng.normal(), "a + b * x"
        d.real("b", slope, unit, marks=[slope + float(half) * np.array([-4, -1, -0.25, 0.25, 1, 4])])
    residual = f"y - ({mean}) + a"
    d.real("a", unit * d.rng.normal(), unit, marks=[f"{residual} - {half}", f"{residual} + {half}"])
    d.observe(Outcome(f"uniform({mean} - {half}, {mean} + {half})", unit, float(half), bounded=True))


@production(3)
def curve(d: Draft) -> None:
    d.rows(d.pick(5, 8))
    outcome, step = d.outcome(free=False), d.unit()
    d.column("x", step * d.rng.uniform(0.1, 4, d.size), step)
    d.positive("r", step * d.between(0.5, 2))
    d.real("a", 2 * outcome.unit, outcome.unit)
    shapes = ("exp(-x / r)", "x / (r + x)", "tanh(x / r)", "log1p(x / r)", "min(x / r, 1)", "sqrt(x / r)")
    if (shape := d.pick(*shapes)).startswith("min"):
        d.study.parameters[0].marks.append("x")
    d.observe(outcome, f"a * {shape}")


@production(2)
def special_functions(d: Draft) -> None:
    d.rows(d.pick(3, 6))
    outcome = d.outcome(free=d.chance(0.3))
    d.column("x", d.rng.uniform(0.2, 2, d.size))
    d.real("m", d.rng.uniform(-1, 1), marks=["x", "-x", 0.0])
    shape = d.pick(
        *("atan(m * x)", "erf(m - x)", "log_sum_exp(m, x)", "atan2(m - x, -1)", "asin(tanh(m * x))", "abs(m - x)"),
        *("acos(x / (2 + m^2))", "lgamma(x + abs(m))", "sinh(atan(m) * x) / cosh(x)", "expm1(-abs(m) * x)"),
        *("log10(x + m^2)", "tan(tanh(m) * x / 2)", "probit(0.1 + 0.8 * inv_logit(m * x))", "logit(x / (3 + m^2))"),
    )
    d.observe(outcome, f"{number(outcome.unit)} * {shape}")


@production(2)
def staircase(d: Draft) -> None:
    """Many jumps, from floor, ceil or mod."""
    d.rows(d.pick(4, 10))
    outcome, turns = d.outcome(free=False), np.arange(-1, 42)
    t = d.column("t", d.rng.uniform(1, 40, d.size))
    if d.chance(0.5):
        d.declare("P", "uniform(1, 100)", d.between(1.5, 10), marks=[(t[:, None] / turns[2:]).ravel()])
        shape = d.pick("mod(t, P) / P", "(t / P - floor(t / P))", "mod(ceil(t / P), 2)")
    else:
        d.declare("t0", "uniform(0, 40)", d.rng.uniform(5, 35), marks=[(t[:, None] % 1 + turns).ravel()])
        shape = d.pick("floor(t - t0) / 30", "mod(t - t0, 7) / 7")
    d.observe(outcome, f"{number(2 * outcome.unit)} * {shape}")


@production(3)
def two_components(d: Draft) -> None:
    d.rows(d.pick(5, 8))
    unit, apart = d.unit(), d.pick(0.5, 3, 20)
    weight = d.share("w", 0.4) if d.chance(0.3) else d.pick("0.5", "0.3")
    d.real("a", -apart * unit, apart * unit, marks=["y"])
    prior = d.study.parameters[-1].prior
    if d.chance(0.5) and prior.count(",") == 1 and not prior.startswith("uniform"):
        d.declare("b", prior, apart * unit, apart * unit, marks=["y"])
    else:
        d.real("b", apart * unit, apart * unit, marks=["y"])
    parts = f"[normal(a, {number(unit)}), normal(b, {number(unit)})]"
    d.observe(Outcome(f"mixture([{weight}, 1 - {weight}], {parts})", unit, unit))


# Levels


@production(12)
def random_intercepts(d: Draft) -> None:
    count, unknown = d.levels(d.pick(3, 5, 8)), d.pick("tau", "tau", "tau", "noise", "mean", "", "all")
    outcome = d.outcome(free=unknown in ("noise", "all"))
    unit = outcome.unit
    sd = unit * (d.pick(0.3, 1) if outcome.noise or "poisson" in outcome.distribution else d.pick(0.5, 1, 3))
    tau = d.spread("tau", sd, unknown in ("tau", "all"))
    mean = d.real("mu", 0.3 * unit, unit) if unknown in ("mean", "all") else "0"
    family = d.pick(*["normal("] * 5, "student_t(3, ", "laplace(", "cauchy(")
    inside, effects = d.chance(0.5), sd * d.rng.normal(size=count)
    shift = "" if inside or mean == "0" else f"{mean} + "
    marks = _at_rows(outcome, f"y - ({shift}0)")
    d.declare("u", f"{family}{mean if inside else 0}, {tau})", effects, unit, factor="g", marks=marks)
    d.observe(outcome, f"{shift}u[g]", outliers=0.5)


@production(9)
def fixed_effects(d: Draft) -> None:
    """Effects under any prior of their own: vague, cut, or a spike and a slab."""
    count = d.levels(d.pick(2, 4, 7))
    outcome = d.outcome(free=d.chance(0.2))
    unit, wide = outcome.unit, number(outcome.unit * d.pick(1, 3, 30, 1000))
    prior = d.pick(
        *[f"normal(0, {wide})", f"mixture([0.5, 0.5], [normal(0, {number(unit / 100)}), normal(0, {wide})])"] * 2,
        f"cauchy(0, {wide})",
        f"uniform({number(-5 * unit)}, {number(5 * unit)})",
        f"normal(0, {wide}, upper={number(5 * unit)})",
    )
    effects = unit * np.clip(1.5 * d.rng.normal(size=count), -4, 4) * (d.rng.random(count) < 0.7)
    d.observe(outcome, d.declare("u", prior, effects, unit, factor="g", marks=_at_rows(outcome, "y")), outliers=0.5)


@production(7)
def curved_effects(d: Draft) -> None:
    """Effects that reach the outcome through a square, a threshold or a background."""
    count, kind = d.pick(2, 4), d.pick("square", "threshold", "background")
    d.note(kind)
    if kind == "square":
        d.levels(count)
        outcome = d.reading(free=False)
        marks = [f"{sign}sqrt(abs(y) / {number(outcome.unit)})" for sign in ("", "-")]
        d.declare("u", f"normal({d.pick(0, 0.5)}, 3)", d.rng.uniform(0.5, 2, count), factor="g", marks=[*marks, 0.0])
        d.observe(outcome, f"{number(outcome.unit)} * u[g]^2")
    elif kind == "threshold":
        d.levels(count, 5, 8)
        outcome = d.outcome(free=False)
        d.column("t", d.rng.uniform(0, 10, d.size))
        d.declare("u", d.pick("uniform(0, 10)", "normal(5, 3)"), d.rng.uniform(2, 8, count), factor="g", marks=["t"])
        d.observe(outcome, f"{number(2 * outcome.unit)} * (t > u[g])")
    else:
        d.levels(count)
        prior = d.pick("gamma(0.001, 0.001)", "gamma(0.1, 0.1)", "half_cauchy(5)", "lognormal(0, 4)", "")
        prior = prior or f"gamma(2, {d.positive('r', 1.0)})"
        d.declare("u", prior, np.exp(1.5 * d.rng.normal(size=count)), factor="g")
        d.observe(Outcome(d.pick("poisson(1 + u[g])", "poisson(1 + u[g])", "poisson(2 * u[g])")))


@production(1)
def horseshoe(d: Draft) -> None:
    count = d.levels(d.pick(3, 6), 1, 1)
    tau = d.declare("tau", "half_cauchy(1)", 1.0) if d.chance(0.6) else "0.5"
    local = np.exp(1.5 * d.rng.normal(size=count))
    d.declare("l", d.pick("half_cauchy(1)", "exponential(1)"), local, factor="g")
    d.declare("u", f"normal(0, {tau} * l[g])", local * d.rng.normal(size=count), factor="g")
    d.observe(Outcome("normal(u[g], 1)", noise=1))


@production(2)
def unknown_totals(d: Draft) -> None:
    """Binomial counts out of an unknown number, for each level or for all."""
    count, mean = d.levels(d.pick(2, 4), 2, 3), d.pick(3, 12)
    chance = d.share("p", 0.5)
    if d.chance(0.5):
        prior = f"poisson({d.positive('r', mean) if d.chance(0.2) else mean})"
        total = d.declare("N", prior, d.rng.poisson(mean, count).astype(float), factor="g")
    else:
        priors = (f"poisson({mean})", f"negative_binomial({mean}, 2)", "geometric(0.1)", "discrete_uniform(1, 60)")
        total = d.declare("N", d.pick(*priors), float(mean))
    d.observe(Outcome(f"binomial({total}, {chance})", bounded=True))


@production(2)
def crossed_effects(d: Draft) -> None:
    count = d.levels(3, 3, 3)
    d.column("h", np.arange(d.size) % 3)
    outcome = d.gaussian(free=False) if d.chance(0.7) else d.outcome(free=False)
    unit = outcome.unit
    d.declare("u", f"normal(0, {d.positive('tau', unit)})", unit * d.rng.normal(size=count), unit, factor="g")
    d.declare("v", f"normal(0, {number(unit)})", unit * d.rng.normal(size=3), unit, factor="h")
    d.observe(outcome, "u[g] + v[h]")


# More dimensions, and shorthands


@production(3)
def regression(d: Draft) -> None:
    d.rows(d.pick(8, 20))
    exact = d.chance(0.5)
    outcome = d.gaussian(free=d.chance(0.5)) if exact else d.outcome(free=d.chance(0.3))
    unit, common, terms = outcome.unit, d.pick(0, 0, 5) * d.rng.normal(size=d.size), []
    slab = f"mixture([0.5, 0.5], [normal(0, {number(unit / 1000)}), normal(0, {number(unit)})])" * d.chance(0.4)
    for j in range(d.pick(3, 4, 6)):
        d.column(f"x{j}", (common + d.rng.normal(size=d.size)) / np.sqrt(1 + common.var()))
        value = unit * d.rng.normal() * d.pick(0, 0.7)
        if slab:
            d.declare(f"b{j}", slab, value, unit)
        else:
            (d.normal if exact else d.real)(f"b{j}", value, unit)
        terms.append(f"b{j} * x{j}")
    d.observe(outcome, " + ".join(terms))


@production(1)
def shares(d: Draft) -> None:
    """A Dirichlet prior is a stick that is broken twice."""
    d.rows(d.pick(3, 10))
    a, b, c = (d.pick(1, 2, 5) for _ in "abc")
    d.declare("v", f"beta({a}, {b + c})", 0.3)
    d.declare("z", f"beta({b}, {c})", 0.5)
    distribution = d.pick("categorical({})", "mixture({}, [poisson(1), poisson(5), poisson(20)])")
    d.study.shorthand = {"priors": {"w": f"dirichlet([{a}, {b}, {c}])"}, "likelihood": {"y": distribution.format("w")}}
    d.observe(Outcome(distribution, bounded=True), "[v, (1 - v) * z, (1 - v) * (1 - z)]")


@production(4)
def formula(d: Draft) -> None:
    """Written out as docs/formulas.md defines it."""
    family, term = d.pick("normal", "normal", "poisson", "bernoulli"), d.pick("x", "x", "C(x)", "(1 | g)")
    count, step = d.levels(d.pick(3, 4), 2, 3), d.unit()
    if term == "x":
        x = d.column("x", step * (d.pick(0, 1e4) + d.rng.normal(size=d.size)), step)
        column = f"((x - {float(x.mean())!r}) / {float(x.std(ddof=1))!r})"
    else:  # two levels of one size, so that their contrast is centred
        d.study.data = {name: np.tile(values, 2) for name, values in d.study.data.items()}
        d.column("x", np.arange(d.size) >= d.size / 2)
        column = "(2 * x - 1) / sqrt(2)"
    model = d.study.shorthand = {"formula": f"y ~ {term}", "family": family}
    if family == "normal":
        unit, r = d.unit(), {"x": d.pick(0.1, 0.354, 2), "C(x)": 0.5, "(1 | g)": 1.0}[term]
        coefficients = f"jzs({r})" if term == "x" else "jzs"
        if term != "x" and d.chance(0.3):
            r = d.pick(0.2, 3.0)
            coefficients = f"jzs({'factors' if term == 'C(x)' else 'random'}={r})"
        d.declare("s", "log_flat()", unit, unit)
        if term == "x" and d.chance(0.3):
            coefficients, prior = "g_prior(1000)", f"normal(0, s * sqrt(1000 / {d.size - 1}))"
        else:
            d.declare("k", f"inverse_gamma(0.5, {r * r / 2})", 1.0)
            prior = f"normal(0, s * sqrt(k * {d.size / (d.size - 1) if term == 'x' else 1}))"
        d.declare("a", "flat()", unit * d.pick(0, 1000), unit)
        outcome, effect, model["coefficients"] = Outcome("normal({}, s)", unit, unit), d.pick(0, 1, 30), coefficients
    else:
        d.declare("a", "normal(0, 10)", d.rng.normal())
        if term == "(1 | g)":
            prior = f"normal(0, {d.declare('tau', 'half_normal(1)', 1.0)})"
        else:
            others = ("cauchy(0, 2.5)", "normal(0, 1, upper=2)") if term == "x" else ()
            prior = model["coefficients"] = d.pick("normal(0, 1)", *others)
        outcome, effect = Outcome("poisson(exp({}))" if family == "poisson" else "bernoulli(logit={})"), 1
    size = effect * outcome.unit
    if term == "(1 | g)":
        added = d.declare("u", prior, size * d.rng.normal(size=count), outcome.unit, factor="g")
    else:
        added = f"{d.declare('b', prior, size * d.rng.uniform(-2, 1), outcome.unit)} * {column}"
    d.observe(outcome, f"a + {added}", outliers=0.2)


@production(2)
def separate_modes(d: Draft) -> None:
    """The three roots of a cubic, beside coefficients that the grid knows to be linear and bayesflow does not."""
    d.rows(14)
    prior, names = f"normal({d.pick(0, 0.5, 1.5)}, {d.pick(1, 3)})", [f"b{j}" for j in range(d.pick(2, 5, 9))]
    d.declare("m", prior, d.rng.uniform(-1.9, 1.9), marks=[np.linspace(-2.5, 2.5, 41)])
    for name in names:
        d.column(f"x_{name}", d.rng.normal(size=d.size))
        d.declare(name, "normal(0, 1)", d.rng.normal())
    distribution = f"normal(m^3 - 3 * m + {{}}, {d.pick(0.05, 0.3)})"
    hidden = distribution.format(" + ".join(f"unchanged({name}) * x_{name}" for name in names))
    d.study.shorthand = {"priors": {p.key: p.prior for p in d.study.parameters}, "likelihood": {"y": hidden}}
    d.observe(Outcome(distribution, noise=0.05), " + ".join(f"{name} * x_{name}" for name in names), outliers=0)


def _at_rows(outcome: Outcome, solution: str) -> list[str | Array]:
    """Under errors with heavy tails or a kink, each row may make a peak of its own, where it is fitted exactly."""
    return (
        [solution]
        if outcome.noise and not outcome.distribution.startswith(("normal", "censored", "logistic", "gumbel"))
        else []
    )
