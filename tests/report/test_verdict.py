"""The verdict and the console, on studies whose answers are plain arithmetic."""

import re

import numpy as np
import pytest

import bayesflow
from bayesflow.comparison.combine import combine
from bayesflow.comparison.records import ModelResult, StudyFacts
from bayesflow.posterior.records import Estimate
from bayesflow.report.console import console_text, warning_text
from bayesflow.report.page import notebook_html
from bayesflow.report.rounding import factor
from bayesflow.report.verdict import finding, fragility, is_fragile, key_facts, remarks, verdict
from tests.report.reading import decimal
from tests.report.studies import STUDIES, result


def one_toss(a, b, weights=(1, 1), **more):
    """A head, to which two models give these chances."""
    models = {
        name: {"prior_probability": weight, "likelihood": {"head": f"bernoulli({p})"}}
        for name, p, weight in zip("ab", (a, b), weights, strict=True)
    }
    return bayesflow.compare({"data": {"head": 1}, "models": models} | more)


def test_the_verdict_has_the_probability_the_factor_and_its_label():
    assert verdict(one_toss(0.1, 0.4)) == (
        "The most probable model is “b” (80.0%): the data are 4.00 times as likely under it as under “a”, "
        "which is substantial evidence."
    )


@pytest.mark.parametrize(
    ("study", "words"),
    [
        ((0.6, 0.05), "strong evidence on Jeffreys’s scale and substantial evidence on Kass and Raftery’s"),
        ((0.6, 0.4), "“a” (60.0%), but the data hardly tell it from the runner-up"),
        ((0.5, 0.5), "“a” and “b” are equally probable (50.0% each)"),
        (
            (0.1, 0.4, (16, 1)),
            "“a” (80.0%), but only by its prior probability: the data are 4.00 times as likely under “b”",
        ),
        ((0.5, 0.5, (3, 1)), "only by its prior probability: the data are just as likely under “b”"),
    ],
)
def test_the_verdict_claims_no_more_than_the_data_say(study, words):
    assert words in verdict(one_toss(*study))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unreliable", "No verdict can be trusted yet"),
        ("impossible", "“large” (100%): the data are impossible under the runner-up, “small”"),
        ("huge_factor", "(>99.99%): the data are 4.9 × 10⁴⁰⁰⁰ times"),  # 49 to the power 2367
        ("one_model", "nothing is compared"),
        ("no_data", "This study has no data"),
        ("space", "Of 128 models"),
        ("few_groups", "“poisson” in 4 of the 6 groups with a result: they favour “geometric” in 1;"),
        ("few_groups", "1 group could not be fitted"),
        ("one_model_by_group", "nothing is compared"),
    ],
)
def test_each_kind_of_study_has_its_own_verdict(name, words):
    assert words in verdict(result(name))


@pytest.mark.slow
def test_an_unreliable_result_gets_no_label_anywhere(results):
    page = (results("unreliable") / "report.html").read_text(encoding="utf-8")
    opening = page[page.index('id="verdict"') : page.index("How to read this")]
    assert "No label" in opening
    assert "is unreliable" in opening
    assert "mention" not in opening + console_text(result("unreliable"))


@pytest.mark.slow
def test_the_reader_is_told_whether_other_priors_change_the_verdict():
    leads = [next(remarks(result(name))).lead for name in ("hostile", "ordinary", "sweep")]
    assert leads == [
        "The verdict holds up.",
        "The best model holds up, but the strength of the evidence varies.",
        "The verdict is fragile.",
    ]


@pytest.mark.slow
def test_the_index_names_the_fragile_groups():
    found = result("fragile_groups")
    assert is_fragile(found)
    assert found.groups.query("sensitivity == 'fragile'").group.iloc[0] in fragility(found)


def test_two_close_leaders_do_not_hide_that_a_third_model_is_ruled_out():
    models = {name: {"likelihood": {"head": f"bernoulli({p})"}} for name, p in {"a": 0.6, "b": 0.5, "c": 0.005}.items()}
    first = next(remarks(bayesflow.compare({"data": {"head": 1}, "models": models})))
    assert first == ("All but ruled out:", "“c”, by a Bayes factor above 100.")


def tossed(chances, weights=None, **more):
    """A head, to which models called a, b, c and so on give these chances."""
    models = {
        name: {"prior_probability": weight, "likelihood": {"head": f"bernoulli({p})"}}
        for name, p, weight in zip("abcde", chances, weights or [1] * len(chances), strict=False)
    }
    return bayesflow.compare({"data": {"head": 1}, "models": models} | more)


def test_two_close_leaders_are_set_against_the_model_that_both_beat():
    assert verdict(tossed([0.66, 0.6, 0.02])) == (
        "The most probable model is “a” (51.6%), with “b” close behind: the data are at least 30.0 times as likely "
        "under each of “a” and “b” as under “c”, which is strong evidence; between “a” and “b” the factor is only 1.10."
    )


@pytest.mark.parametrize(
    ("chances", "weights", "words"),
    [
        (
            [0.02, 0.004, 0.8],
            [900, 900, 1],
            "ahead of “c” only by its prior probability: the data are 40.0 times as likely under “c”",
        ),
        ([0.5, 0.01, 0.4], [100, 100, 1], "with “c” close behind"),
        ([0.5, 0.4, 0.3], None, "but the data hardly tell it from “b” and “c”"),
        ([0.5, 0.5, 0.5], None, "The models “a”, “b” and “c” are equally probable (33.3% each)"),
        ([0.5, 0.5, 0.01], None, "each): the data are at least 50.0 times as likely under each of “a” and “b”"),
        ([0.1, 0.4], [4, 1], "are equally probable (50.0% each): the data are 4.00 times as likely under “b”"),
    ],
)
def test_the_headline_looks_at_every_model(chances, weights, words):
    assert words in verdict(tossed(chances, weights))


def test_the_key_figures_name_the_model_that_the_data_favour():
    _, strength, label, _ = key_facts(tossed([0.02, 0.004, 0.8], [900, 900, 1]))
    assert (strength.value, strength.remark, label.value, label.remark) == ("40.0", "for “c”", "Strong", "for “c”")


def test_the_headline_gives_each_factor_against_the_reference():
    found = tossed([0.6, 0.5, 0.02], reference="c")
    assert "30.0 times as likely under it as under the reference, “c”, which is strong evidence" in verdict(found)
    assert verdict(found).endswith("against “c”, the Bayes factor is 25.0 for “b”.")
    assert list(key_facts(found))[1][1:3] == ("30.0", "over the reference")
    assert "against “a”, the Bayes factor is 0.250 for “b”" in verdict(tossed([0.4, 0.1], reference="a"))


@pytest.mark.slow
def test_the_plain_ratio_is_a_last_column_and_blank_where_no_float_holds_it():
    pairs = tossed([0.6, 0.02]).bayes_factors
    assert pairs.bf.tolist() == pytest.approx([30, 1 / 30])
    assert result("huge_factor").bayes_factors.bf.isna().all()
    assert list(result("few_groups").bayes_factors.columns[-3:]) == ["reliable", "group", "bf"]


def test_only_the_scale_whose_cut_is_near_is_borderline():
    models = [ModelResult(name, 0.5, Estimate(value, 0.01, "ok", "")) for name, value in {"a": 2.31, "b": 0.0}.items()]
    found = combine(StudyFacts(rows_used=1), {None: models})
    assert "strong evidence (borderline) on Jeffreys’s scale and substantial evidence on Kass" in verdict(found)
    assert [fact.remark for fact in key_facts(found)][2:] == ["borderline", ""]


@pytest.mark.slow
def test_the_empty_model_of_a_space_is_said_to_have_no_terms():
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    found = bayesflow.compare({"space": {"formula": "y ~ x"}, "sensitivity": False}, {"x": x, "y": y})
    assert "the most probable is the model with no terms" in verdict(found)


@pytest.mark.slow
def test_a_space_without_a_probable_model_leads_with_its_terms():
    found = result("diffuse_space")
    first, second = map(factor, found.inclusion.set_index("term").log_bf[["x1", "x2"]])
    assert verdict(found).startswith(
        f"Of 256 models none stands out, but the data speak for the terms “x1” (Bayes factor {first}) and "
        f"“x2” (Bayes factor {second}): the most probable model is"
    )


@pytest.mark.slow
def test_so_does_one_whose_best_model_is_hardly_ahead():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 40))
    study = {"space": {"formula": "y ~ x + z", "coefficients": "g_prior(4)"}, "sensitivity": False}
    found = bayesflow.compare(study, {"x": x, "z": z, "y": x + noise})
    strength = factor(found.inclusion.set_index("term").log_bf["x"])
    assert found.verdict.probability > 0.25
    assert finding(found).claim == (
        f"Of 4 models none is clearly the best, but the data speak for the term “x” (Bayes factor {strength})"
    )
    assert "hardly tell it from the runner-up" in finding(found).grounds


@pytest.mark.slow
@pytest.mark.parametrize("as_space", [False, True])
def test_main_effects_that_only_their_interaction_supports_are_given_once(as_space):
    study, data = STUDIES["crossover"]()
    if not as_space:
        models = {text: {"formula": f"y ~ {text}"} for text in ("1", "A", "B", "A + B", "A * B")}
        study = {"models": models, "sensitivity": False}
    found = bayesflow.compare(study, data)
    terms = found.inclusion.set_index("term").loc[["A", "B"]]
    a, b = map(factor, terms.matched_log_bf, terms.matched_log_bf_se)
    assert verdict(found).endswith(f"the data do not speak for “A” or “B” (Bayes factors {a} and {b}).")
    assert not any(a in remark.text or b in remark.text for remark in remarks(found))


@pytest.mark.slow
@pytest.mark.parametrize("as_space", [False, True])
def test_a_main_effect_of_its_own_has_its_bayes_factor_beneath_the_verdict(as_space):
    _, data = STUDIES["crossover"]()
    data["y"] += 3 * (data["A"] == "a1")
    models = {text: {"formula": f"y ~ {text}"} for text in ("1", "A", "B", "A + B", "A * B")}
    study = {"space": {"formula": "y ~ A * B"}} if as_space else {"models": models}
    found = bayesflow.compare(study | {"sensitivity": False}, data)
    lead, text = next(remarks(found))
    assert (lead, "“A”" in text, "“B”" in text) == ("Apart from their interactions,", True, False)
    assert "do not speak for “B” (" in verdict(found)


@pytest.mark.parametrize("more", [{}, {"reference": "a"}, {"reference": "b"}, {"reference": "c"}])
def test_a_model_that_the_data_raised_is_not_said_to_lead_by_its_prior_alone(more):
    said = verdict(tossed([0.6, 0.02, 0.9], [9, 90, 1], **more))
    assert "“a” (66.7%), though it is ahead of “c” only by its prior probability: the data are 30.0 times" in said
    assert "which is strong evidence" in said
    assert (said.count("30.0"), said.count("1.50"), said.count("0.667")) == (1, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("heads", [2, 3, 4, 16, 18, 19, 20])
def test_a_bayes_factor_lies_within_its_own_printed_range(heads):
    """With few heads or many, the prior as given is often the best of the three, and so at an end of the range."""
    models = {"any": {"priors": {"b": "normal(0, 2)"}}, "fair": {"priors": {"b": 0}}}
    study = {"likelihood": {"k": "binomial(20, logit=b)"}, "models": models, "checks": False}
    found = bayesflow.compare(study, {"k": heads})
    low, high = re.search(r"ranges from (\S+) to (\S+)\.", found.verdict.sensitivity).groups()
    assert decimal(low) <= decimal(list(key_facts(found))[1].value) <= decimal(high)


@pytest.mark.slow
def test_the_console_says_that_a_verdict_is_fragile():
    assert "\nThe verdict is fragile. " in console_text(result("sweep"))
    assert "\nThe verdict is fragile in 1 group. " in console_text(result("fragile_groups"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "words"), [("ordinary", "1 row was left out"), ("misfit", "does not fit the data")])
def test_cautions_stand_beside_the_verdict_and_on_the_console(name, words, results):
    page = (results(name) / "report.html").read_text(encoding="utf-8")
    assert words in page[page.index('id="cautions"') : page.index("<nav")]
    assert words in warning_text(result(name))


def test_the_console_ranks_the_models():
    assert console_text(one_toss(0.1, 0.4, title="A toss")).splitlines()[:5] == [
        "A toss",
        "",
        "Model  Prior  Posterior  Log evidence  BF for best  Status",
        "b        50%      80.0%        −0.916               exact",
        "a        50%      20.0%        −2.303         4.00  exact",
    ]


@pytest.mark.slow
def test_the_console_is_short_and_obeys_no_escape_sequence():
    assert "… and 40 more in models.csv" in console_text(result("fifty_models"))
    assert "\x1b" not in console_text(one_toss(0.1, 0.4, title="\x1b[2J"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hostile", "no_data", "one_model", "space", "few_groups", "one_model_by_group"])
def test_a_notebook_gets_a_table_and_nothing_that_could_change_it(name):
    shown = notebook_html(result(name))
    assert "<table>" in shown
    assert not any(tag in shown for tag in ("<style", "<script", "<img"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chance", "words"), [(0.5, "the same model with “noise” added"), (0.99, "the same model without “noise”")]
)
def test_a_long_runner_up_is_given_by_how_it_differs(chance, words):
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=200) for name in ("temperature", "precipitation", "elevation", "noise")}
    data["y"] = data["temperature"] + data["precipitation"] + data["elevation"] + rng.normal(size=200)
    comparison = bayesflow.compare({"space": {"formula": "y ~ .", "model_prior": f"bernoulli({chance})"}}, data)
    assert words in verdict(comparison)
    *_, last = (remark for remark in remarks(comparison) if remark.text)
    assert last.lead.startswith("The same model stays first") == (chance > 0.5)
