"""A methods paragraph that describes this study as it was run."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesflow.comparison.records import StudyFacts
from bayesflow.comparison.results import Comparison
from bayesflow.inference import EXACT, STEP_DESCRIPTIONS, STEP_DETAILS
from bayesflow.inference.marginalise.plan import DESCRIPTIONS
from bayesflow.model.formula_facts import FormulaFacts
from bayesflow.report import one_line_words
from bayesflow.report.design import design_method
from bayesflow.report.loo import loo_method
from bayesflow.report.parts import formulas_of
from bayesflow.report.post_hoc import post_hoc_method
from bayesflow.report.ranking import count_models
from bayesflow.report.rounding import number
from bayesflow.report.sensitivity import sensitivity_method
from bayesflow.words import counted, listed, quoted

# The works that may be cited, by the words that cite them, in the order of a reference list.
_REFERENCES = {
    "Carvalho et al., 2010": "Carvalho, C. M., Polson, N. G. and Scott, J. G. (2010). The horseshoe estimator for "
    "sparse signals. Biometrika, 97(2), 465–480.",
    "Del Moral et al., 2006": "Del Moral, P., Doucet, A. and Jasra, A. (2006). Sequential Monte Carlo samplers. "
    "Journal of the Royal Statistical Society, Series B, 68(3), 411–436.",
    "Gelman et al., 1996": "Gelman, A., Meng, X.-L. and Stern, H. (1996). Posterior predictive assessment of model "
    "fitness via realized discrepancies. Statistica Sinica, 6(4), 733–760.",
    "Gronau et al., 2021": "Gronau, Q. F., Heck, D. W., Berkhout, S. W., Haaf, J. M. and Wagenmakers, E.-J. (2021). A "
    "primer on Bayesian model-averaged meta-analysis. Advances in Methods and Practices in Psychological Science, "
    "4(3), 1–19.",
    "Gunel and Dickey, 1974": "Gunel, E. and Dickey, J. (1974). Bayes factors for independence in contingency tables. "
    "Biometrika, 61, 545–557.",
    "Jeffreys (1961)": "Jeffreys, H. (1961). Theory of Probability (3rd ed.). Oxford University Press.",
    "Kass and Raftery (1995)": "Kass, R. E. and Raftery, A. E. (1995). Bayes factors. Journal of the American "
    "Statistical Association, 90(430), 773–795.",
    "Liang et al., 2008": "Liang, F., Paulo, R., Molina, G., Clyde, M. A. and Berger, J. O. (2008). Mixtures of g "
    "priors for Bayesian variable selection. Journal of the American Statistical Association, 103(481), 410–423.",
    "Liu and Pierce, 1994": "Liu, Q. and Pierce, D. A. (1994). A note on Gauss–Hermite quadrature. Biometrika, "
    "81(3), 624–629.",
    "Ly et al., 2016": "Ly, A., Verhagen, J. and Wagenmakers, E.-J. (2016). Harold Jeffreys’s default Bayes factor "
    "hypothesis tests: explanation, extension, and application in psychology. Journal of Mathematical Psychology, 72, "
    "19–32.",
    "Meng and Wong, 1996": "Meng, X.-L. and Wong, W. H. (1996). Simulating ratios of normalizing constants via a "
    "simple identity: a theoretical exploration. Statistica Sinica, 6(4), 831–860.",
    "Rigoux et al., 2014": "Rigoux, L., Stephan, K. E., Friston, K. J. and Daunizeau, J. (2014). Bayesian model "
    "selection for group studies – revisited. NeuroImage, 84, 971–985.",
    "Rouder et al., 2009": "Rouder, J. N., Speckman, P. L., Sun, D., Morey, R. D. and Iverson, G. (2009). Bayesian t "
    "tests for accepting and rejecting the null hypothesis. Psychonomic Bulletin & Review, 16, 225–237.",
    "Rouder et al., 2012": "Rouder, J. N., Morey, R. D., Speckman, P. L. and Province, J. M. (2012). Default Bayes "
    "factors for ANOVA designs. Journal of Mathematical Psychology, 56(5), 356–374.",
    "Schönbrodt and Wagenmakers, 2018": "Schönbrodt, F. D. and Wagenmakers, E.-J. (2018). Bayes factor design "
    "analysis: planning for compelling evidence. Psychonomic Bulletin & Review, 25(1), 128–142.",
    "Sobol’, 1967": "Sobol’, I. M. (1967). On the distribution of points in a cube and the approximate evaluation of "
    "integrals. USSR Computational Mathematics and Mathematical Physics, 7(4), 86–112.",
    "Vehtari et al., 2024": "Vehtari, A., Simpson, D., Gelman, A., Yao, Y. and Gabry, J. (2024). Pareto smoothed "
    "importance sampling. Journal of Machine Learning Research, 25(72), 1–58.",
    "Westfall et al., 1997": "Westfall, P. H., Johnson, W. O. and Utts, J. M. (1997). A Bayesian perspective on the "
    "Bonferroni adjustment. Biometrika, 84(2), 419–427.",
    "Yao et al. (2018)": "Yao, Y., Vehtari, A., Simpson, D. and Gelman, A. (2018). Using stacking to average Bayesian "
    "predictive distributions. Bayesian Analysis, 13(3), 917–1007.",
    "Zanella and Roberts, 2019": "Zanella, G. and Roberts, G. (2019). Scalable importance tempering and Bayesian "
    "variable selection. Journal of the Royal Statistical Society, Series B, 81(3), 489–517.",
}
_ADDRESSES = {
    "Carvalho et al., 2010": "https://doi.org/10.1093/biomet/asq017",
    "Del Moral et al., 2006": "https://doi.org/10.1111/j.1467-9868.2006.00553.x",
    "Gronau et al., 2021": "https://doi.org/10.1177/25152459211031256",
    "Kass and Raftery (1995)": "https://doi.org/10.1080/01621459.1995.10476572",
    "Liang et al., 2008": "https://doi.org/10.1198/016214507000001337",
    "Liu and Pierce, 1994": "https://doi.org/10.1093/biomet/81.3.624",
    "Ly et al., 2016": "https://doi.org/10.1016/j.jmp.2015.06.004",
    "Rouder et al., 2012": "https://doi.org/10.1016/j.jmp.2012.08.001",
    "Sobol’, 1967": "https://doi.org/10.1016/0041-5553(67)90144-9",
    "Vehtari et al., 2024": "https://jmlr.org/papers/v25/19-556.html",
    "Zanella and Roberts, 2019": "https://doi.org/10.1111/rssb.12316",
}


_STEPS = DESCRIPTIONS | STEP_DESCRIPTIONS  # in these, {} is "the" in a first step, and "the remaining" in a later one
_COEFFICIENTS = {
    "jzs": "Jeffreys–Zellner–Siow priors (Liang et al., 2008; Rouder et al., 2012)",
    "g_prior": "Zellner’s g prior (see Liang et al., 2008)",
    "hyper_g": "the hyper-g prior (Liang et al., 2008)",
    "horseshoe": "the horseshoe prior (Carvalho et al., 2010)",
}
_SCALED = {"numeric": "numeric predictors", "factors": "factors", "random": "random terms"}


class Reference(NamedTuple):
    text: str
    address: str  # its DOI as a link or, if it has none, its journal's page of it, or nothing


class Methods(NamedTuple):
    paragraph: str
    references: list[Reference]


def methods(comparison: Comparison) -> Methods:
    parts = [_design, _priors, _computation, _precision, _reading] if comparison.facts.has_data else [_design]
    parts += [post_hoc_method, design_method]
    paragraph = " ".join(sentence for part in parts for sentence in part(comparison))
    cited = [Reference(text, _ADDRESSES.get(key, "")) for key, text in _REFERENCES.items() if key in paragraph]
    return Methods(paragraph, cited)


def _design(comparison: Comparison) -> Iterator[str]:
    facts, count = comparison.facts, count_models(comparison)
    program = f"bayesflow {facts.versions.get('bayesflow', '')}".strip()
    if not facts.has_data:
        yield f"We derived what the priors of {counted(count, 'model')} imply, without data, using {program}."
        if facts.test:
            yield one_line_words.method(facts.test)
        return
    done = (
        f"compared {count:,} models by their marginal likelihoods"
        if count > 1
        else "computed one model’s marginal likelihood"
    )
    apart = f", separately for each {facts.by}," if facts.by else ""
    yield f"We {done}{apart} on {_amount(facts)}, using {program}."
    if facts.has_log_likelihood and facts.rows_used:
        yield "We added a further term of our own to each log likelihood."
    elif facts.own_likelihoods and not facts.has_log_likelihood and not facts.test:
        yield f"We wrote the density of the data ourselves in {listed(list(map(quoted, facts.own_likelihoods)), 4)}."
    if facts.own_likelihoods and not facts.test:
        yield "What we wrote was taken to hold all of its constants, and was not simulated for predictive checks."
    if facts.where:
        yield f"We used only rows that met the condition {facts.where}."
    if facts.frequency:
        yield f"Each row counted as the number of observations given by {facts.frequency}."
    if facts.rows_dropped:
        yield f"We left {counted(facts.rows_dropped, 'further row')} with missing values out of every model."
    if counts := [f"{counted(own.rows_used, 'row')} from {own.name}" for own in facts.tables if own.rows_used]:
        yield f"The models were fitted jointly to {listed(counts, 12)}." if counts[1:] else f"We used {counts[0]}."
    if any(rows < own.rows_used for own in facts.tables or [facts] for rows in own.outcome_rows.values()):
        each = listed([f"{counted(rows, 'row')} for {name}" for name, rows in facts.outcome_rows.items()], 12)
        yield f"Each outcome used the rows that had all the values it needed: {each}."
    if comparison.failed:
        yield f"The models could not be fitted to {counted(len(comparison.failed), 'group')}."
    if comparison.population is not None:
        weights = listed([number(weight) for weight in facts.frequencies_prior], 12)
        prior = "a flat prior" if set(facts.frequencies_prior) == {1} else f"a Dirichlet prior with weights {weights}"
        yield (
            f"To pool the groups, we took each one’s model to be drawn from unknown frequencies with {prior}, and "
            "integrated over them numerically (Rigoux et al., 2014)."
        )


def _amount(facts: StudyFacts) -> str:
    if not facts.rows_used and facts.has_log_likelihood:
        return "the data behind a log likelihood that we supplied"
    if facts.test and facts.test.published:
        return "a summary statistic"
    rows = f"{counted(facts.rows_used, 'row')} of data"
    if facts.trials > max(facts.observations, facts.rows_used):
        return f"{counted(facts.trials, 'trial')}, given as {rows}"
    if facts.frequency and facts.observations:
        return f"{counted(facts.observations, 'observation')}, given as {rows}"
    return rows


def _priors(comparison: Comparison) -> Iterator[str]:
    results = list(comparison.results.values())
    if comparison.space:
        yield f"The prior over the models was {comparison.space.model_prior}."
    elif len({result.prior_probability for result in results}) > 1:
        given = [f"{number(result.prior_probability)} for {quoted(result.name)}" for result in results]
        yield f"The prior probabilities were {listed(given) if len(given) <= 6 else 'those in the table of models'}."
    elif len(results) > 1:
        yield "The models had equal prior probabilities."
    if comparison.facts.test:
        yield one_line_words.method(comparison.facts.test)
    formulas = formulas_of(comparison)
    yield from _coefficient_priors(formulas)
    yield from dict.fromkeys(note[0].upper() + note[1:] for formula in formulas for note in formula.notes)
    if comparison.facts.up_to_constant:
        cancels = ", which the models share and which cancels in Bayes factors" if len(results) > 1 else ""
        yield f"Improper priors define a marginal likelihood only up to a constant{cancels}."


def _coefficient_priors(formulas: list[FormulaFacts]) -> Iterator[str]:
    priors = dict.fromkeys(formula.prior for formula in formulas if formula.prior)
    if kinds := [_COEFFICIENTS.get(prior, f"{prior} priors on standardised predictors") for prior in priors]:
        yield f"Regression coefficients had {' or '.join(kinds)}."
    if scales := dict.fromkeys(pair for formula in formulas for pair in formula.scales.items()):
        yield f"The Cauchy scale was {listed([f'{scale:g} for {_SCALED[kind]}' for kind, scale in scales])}."


def _computation(comparison: Comparison) -> Iterator[str]:
    space, models = comparison.space, comparison.models
    if space and space.searched and "chains" not in space.diagnostics:
        yield (
            f"We evaluated {space.diagnostics['models']:,.0f} models of the space. Those that a search for probable "
            "models had met were summed, and the rest of the space was estimated by importance sampling over models."
        )
    elif space and space.searched:
        yield (
            "The space was searched with independent chains of weighted tempered Gibbs sampling (Zanella and Roberts, "
            "2019), whose spread gave the standard errors, and probabilities were normalised over the whole space by "
            "bridge sampling (Meng and Wong, 1996)."
        )
    elif space:
        yield "Every model of the space was evaluated."
    used = models.groupby("method", sort=False).model.unique()
    for method, names in used.items():
        steps = _described(comparison.steps[str(method)])
        if len(used) > 1:
            partly = models.model.isin(names).sum() > (models.method == method).sum()
            yield f"For {listed([quoted(name) for name in names], 4)}{' in some groups' if partly else ''}, {steps}."
        else:
            yield f"For each model, {steps}." if len(comparison.results) > 1 else f"{steps[0].upper()}{steps[1:]}."
    every = (step for method in used.index for step in comparison.steps[method])
    yield from dict.fromkeys(STEP_DETAILS[step] for step in every if step in STEP_DETAILS)
    results = comparison.results.values()
    if solved := [quoted(one.name) for one in results if "solver_error" in one.estimate.diagnostics]:
        yield (
            f"The differential equations of {listed(solved, 4)} were solved by a matrix exponential if linear, and "
            "otherwise with adaptive steps; their difference from a second solver is part of the standard error."
        )
    if constrained := [quoted(one.name) for one in results if "constraint_mass" in one.estimate.diagnostics]:
        yield f"Under the constraints of {listed(constrained, 4)}, the prior was restricted and renormalised."
    if comparison.loo is not None:
        yield loo_method(comparison)


def _described(steps: tuple[str, ...]) -> str:
    *earlier, last = (
        _STEPS[step].replace("{}", "the remaining" if place else "the") for place, step in enumerate(steps)
    )
    return f"{', '.join(earlier)}, and {last}" if earlier else last


def _precision(comparison: Comparison) -> Iterator[str]:
    models = comparison.models
    doubtful = int((models.status == "unreliable").sum())
    if (largest := models.log_evidence_se[models.status == "ok"].max()) > EXACT:
        which = "a reliable" if doubtful else "a"
        yield f"The largest numerical standard error of {which} log marginal likelihood was {number(largest, 2)}."
    if doubtful:
        them = "it" if doubtful == 1 else "them"
        yield f"We could not make {counted(doubtful, 'estimate')} reliable, and gave no label to what rests on {them}."


def _reading(comparison: Comparison) -> Iterator[str]:
    if len(comparison.results) > 1:
        scales = "the scales of Jeffreys (1961) and of Kass and Raftery (1995)"
        if comparison.facts.labels == "lecture":
            scales += (
                f", whose bands we call {listed([quoted(word.lower()) for word in comparison.scales.jeffreys.words])}"
            )
        yield f"Bayes factors were labelled on {scales}."
    yield from sensitivity_method(comparison)
    if (checks := comparison.checks) is not None:
        fit = "The fit of the most probable model" if comparison.space else "Fit"
        kinds = "prior and posterior" if checks.prior_p.notna().any() else "posterior"
        yield f"{fit} was assessed with {kinds} predictive checks (Gelman et al., 1996)."
