"""Formulas, such as "y ~ gp(x1, x2) + z + group(site)", as model descriptions."""

from gpost.api.distributed import as_source
from gpost.api.response import likelihood_for
from gpost.api.semantics import build, column_name, likelihood_from, model_from
from gpost.api.syntax import Node, parse
from gpost.data.dataset import Source, in_use, name_columns
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.spec.catalogue import METHODS, as_likelihood
from gpost.spec.likelihoods import Likelihood
from gpost.spec.methods import Method
from gpost.spec.model import ModelSpec, weighted


def parse_formula(
    formula: str, data: object, likelihood: object = None, weights: object = None
) -> tuple[ModelSpec, str]:
    """The model that `formula` states for `data`, and the name of its response.

    `likelihood` is an object, a name, or text such as "binomial(trials=n)". Left out, two labels mean Bernoulli,
    more labels Ordinal or Categorical, and numbers Gaussian. Two numbers are labels if they are 0 and 1, −1 and 1, or
    1 and 2.
    """
    model, response = read_formula(formula, likelihood, weights)
    data = as_source(data)
    if isinstance(data, Source):
        data = in_use(data, model, response)
    table = Table(data.head() if isinstance(data, Source) else data)
    if not table.named:
        raise GpostError("A formula needs named columns. Pass a dataframe or a dict, or use gpost.Model with arrays.")
    name_columns(model, table, response)  # names the nearest column if one is misspelt
    if likelihood is None:
        model = weighted(model.replace(likelihood=likelihood_for(response, table, data)), weights)
    return model, response


def read_formula(formula: str, likelihood: object = None, weights: object = None) -> tuple[ModelSpec, str]:
    """What a formula says before any data is seen. The likelihood, if left out, is Gaussian."""
    if not isinstance(formula, str):
        raise GpostError(f"The formula comes first, as text such as 'y ~ gp(x)', not a {type(formula).__name__}.")
    sides = parse(formula)
    if len(sides) != 2:
        raise GpostError(f"A formula has one ~, with the response on its left, as in 'y ~ gp(x)'. Got {formula!r}.")
    response, terms = sides
    model = model_from(terms).replace(likelihood=_likelihood(likelihood))
    return weighted(model, weights), column_name(response)


def read_method(text: str) -> Method:
    """A method from text such as "nuts" or "hmc(step_size=0.05, steps=20)"."""
    return build(_one_tree(text), METHODS)


def _one_tree(text: str) -> Node:
    sides = parse(text)
    if len(sides) != 1:
        raise GpostError(f"{text!r} cannot hold a ~. Write a name with its options, as in gaussian(noise=gp(x)).")
    return sides[0]


def _likelihood(value: object) -> Likelihood:
    if isinstance(value, str) and "(" in value:
        return likelihood_from(_one_tree(value))
    return as_likelihood("gaussian" if value is None else value)
