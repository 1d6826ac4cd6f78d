"""The keys `coefficients` and `model_prior`: first as they were typed, then with their arguments as numbers."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import betaln

from bayesflow.arrays import Array
from bayesflow.compile.formula.families import Family
from bayesflow.distributions import family_of
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Constant, DistributionNode, Node
from bayesflow.model.supports import core
from bayesflow.model.widening import widened
from bayesflow.spec.syntax import Call, Expression, Name, Number, Syntax
from bayesflow.spec.text import suggest_spelling

JZS_SCALES = {"numeric": 2**0.5 / 4, "factors": 0.5, "random": 1.0}  # by the kind of term
RANDOM_SCALE, INTERCEPT_SD, CUT_SD, BASELINE_SD = 1.0, 10.0, 5.0, 1.0  # for a family that has no sigma
DISTRIBUTION, HORSESHOE = "distribution", "horseshoe"

# Each choice's arguments: the default, if there is one, and the open range.
_Arguments = Mapping[str, tuple[Syntax | None, float, float]]
_COEFFICIENTS: Mapping[str, _Arguments] = {
    "jzs": {kind: (Number(scale), 1e-6, 1e6) for kind, scale in JZS_SCALES.items()},
    "g_prior": {"g": (Name("n"), 0, 1e20)},
    "hyper_g": {"a": (Number(3.0), 2, 1000)},
    HORSESHOE: {"scale": (Number(1.0), 1e-9, 1e6)},
}
_MODEL_PRIORS: Mapping[str, _Arguments] = {
    "beta_binomial": {"a": (Number(1.0), 0, 1e8), "b": (Number(1.0), 0, 1e8)},
    "uniform": {},
    "bernoulli": {"p": (None, 0, 1)},
}


@dataclass(frozen=True)
class PriorCall:
    """A prior as it was typed. An argument whose default is a number is among the `arguments` only if it was given."""

    name: str
    arguments: Mapping[str, Expression]
    location: Location

    @property
    def settings(self) -> dict[str, Expression]:
        return {f"{self.name} {key}": expression for key, expression in self.arguments.items()}

    def numbers(self, settings: Mapping[str, Node]) -> list[float]:
        numbers = []
        for key, (default, low, high) in {**_COEFFICIENTS, **_MODEL_PRIORS}[self.name].items():
            node = settings.get(f"{self.name} {key}", default)
            if not isinstance(node, Constant | Number) or not low < node.value < high:
                problem = f"{key} of {self.name} must be a number above {low:g} and below {high:g}"
                raise StudyError.at(self.location, problem, f"Change {key}")
            numbers.append(node.value)
        return numbers

    def for_terms(self, kinds: Set[str], family: Family) -> "PriorCall":
        """What is left of a prior of coefficients in a formula that has only these kinds of term."""
        if self.name == "jzs":
            return replace(self, arguments={kind: given for kind, given in self.arguments.items() if kind in kinds})
        return self if kinds - {"random"} else read_coefficients(None, family, self.location)


@dataclass(frozen=True)
class PriorOnG:
    """In Zellner's prior, normal(0, g σ² (X'X)⁻¹), the mixing density of g (Liang and others, 2008).

    g is `scale` times 1, times an inverse_gamma(1/2, 1/2), or times a hyper-g variable with this `a`.
    """

    kind: Literal["g_prior", "jzs", "hyper_g"]
    scale: float
    a: float = 0.0


@dataclass(frozen=True)
class Coefficients:
    """The prior of a formula's coefficients, at one prior width."""

    name: str
    arguments: Mapping[str, float]  # as the study gives them, before any width
    mixing: PriorOnG | None = None  # for a normal outcome: the g of the numeric terms
    distribution: DistributionNode | None = None  # for other outcomes: each numeric term's prior
    factor_scale: float = JZS_SCALES["factors"]
    random_scale: float = JZS_SCALES["random"]
    global_scale: float | None = None  # of a horseshoe, which has neither `mixing` nor `distribution`

    @property
    def one_block(self) -> bool:
        """Whether factors share the numeric terms' g."""
        return self.mixing is not None and self.mixing.kind != "jzs"


def read_coefficients(expression: Expression | None, family: Family, location: Location) -> PriorCall:
    is_horseshoe = (
        expression and isinstance(expression.tree, Name | Call) and expression.tree.name.casefold() == HORSESHOE
    )
    if family.has_sigma or is_horseshoe:
        return _choice(expression or Expression(Name("jzs"), "jzs", location), _COEFFICIENTS, "a normal outcome")
    expression = expression or Expression(Call("normal", (Number(0.0), Number(1.0))), "normal(0, 1)", location)
    if not isinstance(expression.tree, Call) or expression.tree.name in _COEFFICIENTS:
        raise _not_a_distribution(expression)
    return PriorCall(DISTRIBUTION, {DISTRIBUTION: expression}, expression.location)


def read_model_prior(expression: Expression | None, location: Location) -> PriorCall:
    return _choice(expression or Expression(Name("beta_binomial"), "beta_binomial", location), _MODEL_PRIORS, "a space")


def coefficients_at(choice: PriorCall, settings: Mapping[str, Node], rows: float, width: float) -> Coefficients:
    if choice.name == DISTRIBUTION:
        distribution, scale = _at_width(
            settings[f"{DISTRIBUTION} {DISTRIBUTION}"], width, choice.arguments[DISTRIBUTION]
        )
        return Coefficients(choice.arguments[DISTRIBUTION].text, {}, distribution=distribution, factor_scale=scale)
    name, given = choice.name, dict(zip(_COEFFICIENTS[choice.name], choice.numbers(settings), strict=True))
    if name == HORSESHOE:
        return Coefficients(name, given, global_scale=given["scale"] * width)
    if name == "g_prior":
        return Coefficients(name, given, PriorOnG("g_prior", given["g"] * width**2))
    if name == "hyper_g":
        return Coefficients(name, given, PriorOnG("hyper_g", width**2, given["a"]))
    mixing = PriorOnG("jzs", rows * (given["numeric"] * width) ** 2)
    return Coefficients(name, given, mixing, factor_scale=given["factors"] * width, random_scale=given["random"])


def model_weights(choice: PriorCall, settings: Mapping[str, Node], terms: int) -> tuple[Array, str]:
    """The log weight of one model by its number of terms, and the prior as text."""
    sizes, numbers = np.arange(terms + 1), choice.numbers(settings)
    if choice.name == "uniform":
        return np.zeros(terms + 1), choice.name
    text = f"{choice.name}({', '.join(f'{number:g}' for number in numbers)})"
    if choice.name == "bernoulli":
        return sizes * np.log(numbers[0]) + (terms - sizes) * np.log1p(-numbers[0]), text
    return betaln(numbers[0] + sizes, numbers[1] + terms - sizes) - betaln(*numbers), text


def _choice(expression: Expression, choices: Mapping[str, _Arguments], subject: str) -> PriorCall:
    tree, location = expression.tree, expression.location
    call = Call(tree.name) if isinstance(tree, Name) else tree
    usages = {name: _usage(name, arguments) for name, arguments in choices.items()}
    if not isinstance(call, Call) or call.name.casefold() not in choices:
        remedy = f"Use one of {', '.join(usages.values())}"
        remedy = suggest_spelling(call.name, choices, remedy) if isinstance(call, Call) else remedy
        raise StudyError.at(location, f"{expression.text} is not a prior for {subject}", remedy)
    name = call.name.casefold()
    expected = choices[name]
    given = dict(zip(expected, call.positional, strict=False)) | dict(call.named)
    defaults = {key: default for key, (default, _, _) in expected.items() if default}
    lacking = expected.keys() - given.keys() - (defaults.keys() if name == "jzs" or not given else set())
    is_unclear = len(given) < len(call.positional) + len(call.named) or (name == "jzs" and call.positional[1:])
    if lacking or is_unclear or given.keys() - expected.keys():
        raise StudyError.at(location, f"{expression.text} has the wrong arguments", f"Write {usages[name]}")
    given = {key: default for key, default in defaults.items() if not isinstance(default, Number)} | given
    return PriorCall(name, {key: Expression(tree, expression.text, location) for key, tree in given.items()}, location)


def _usage(name: str, arguments: _Arguments) -> str:
    words = [f"{key}=..." if name == "jzs" else key for key in arguments]
    return f"{name}({', '.join(words)})" if words else name


def _at_width(distribution: Node, width: float, source: Expression) -> tuple[DistributionNode, float]:
    """A real distribution, truncated or not, at this width; and its scale times the width."""
    if not isinstance(distribution, DistributionNode) or (family := family_of(core(distribution))).kind != "real":
        raise _not_a_distribution(source)
    if family.scale_argument is None:
        raise _not_a_distribution(source)
    scale = core(distribution).args[family.scale_argument]
    varied = distribution if width == 1 else widened(distribution, width)
    assert isinstance(scale, Constant) and varied is not None
    return varied, scale.value * width


def _not_a_distribution(expression: Expression) -> StudyError:
    problem = f"{expression.text} is not a prior for the coefficients of an outcome that is not normal"
    return StudyError.at(
        expression.location, problem, "Use a real distribution, such as normal(0, 1) or cauchy(0, 2.5), or horseshoe"
    )
