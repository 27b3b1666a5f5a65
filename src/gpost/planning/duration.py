"""How long a fit will take, to within a factor of about three, and what would be faster."""

from math import inf

from gpost.data.dataset import Dataset
from gpost.forms.exact import MOST_DENSE_ROWS
from gpost.forms.waves import MOST_AXES
from gpost.inference.guided import MOST_GUIDED
from gpost.inference.interpolated import interpolates
from gpost.inference.margins import MANY_CLASSES
from gpost.inference.problem import Problem
from gpost.inference.progress import OPERATIONS_PER_SECOND, Progress
from gpost.inference.strategies import MOST_INDEPENDENT
from gpost.solvers.whitened import factor_operations
from gpost.spec.model import ModelSpec
from gpost.spec.terms import GP

SECONDS_PER_ROW = {True: 2e-4, False: 2e-3}  # with and without a Gaussian likelihood, before the forms are known
FACTORISATIONS = {MOST_INDEPENDENT: 2000, MOST_GUIDED: 5000, inf: 60_000}  # of a fit of up to so many hyperparameters
LATENT_COST = 4.0  # of an iteration that samples f, in factorisations
PAIR_OPERATIONS = 5  # for each pair of rows and each input
COMPUTED_SHARE = 0.12  # of the θ, where the evidence is interpolated
SECONDS_PER_CLASS = 0.07  # and row, where many classes are coupled


def _seconds(cost: float, hyperparameters: int, is_conjugate: bool) -> float:
    """From the `cost` of one θ."""
    factorisations = next(count for most, count in FACTORISATIONS.items() if hyperparameters <= most)
    return cost * factorisations * (1 if is_conjugate else LATENT_COST) / OPERATIONS_PER_SECOND


def foresee(progress: Progress, model: ModelSpec, data: Dataset) -> None:
    """From the sizes alone. It is a mere guess unless a GP has too many inputs for any form but its kernel matrix."""
    inputs = [len(term.on) for term in model.all_terms if isinstance(term, GP)]
    classes = len(data.encoding.labels)
    functions = sum(each.copies for each in model.likelihood.computed.latent_functions(classes))
    cost = functions * factor_operations(data.size) + PAIR_OPERATIONS * sum(inputs) * data.size**2
    dense = _seconds(cost, sum(inputs) + len(model.all_terms), model.conjugate)
    widest = max(inputs, default=0)
    ways = ["fewer rows", *["a smooth kernel such as kernel=se"] * (0 < widest <= MOST_AXES)]
    ways += ["one lengthscale for all the inputs (isotropic=True)"] * (widest > MOST_AXES)
    ways += ["fewer classes"] * (functions >= MANY_CLASSES - 1)
    progress.what_is_faster = f"It would be faster with {', or '.join(ways)}. `time_limit` stops it sooner."
    if widest > MOST_AXES and data.size <= MOST_DENSE_ROWS:
        progress.expect(dense)
    elif functions >= MANY_CLASSES - 1:
        progress.expect(SECONDS_PER_CLASS * classes * data.size)
    else:
        progress.guess(min(dense, 10 + functions * data.size * SECONDS_PER_ROW[model.conjugate]))


def foresee_sampling(problem: Problem) -> None:
    """Once the cost of one θ is known."""
    seconds = _seconds(problem.cost, problem.parameters.size, not problem.is_latent)
    if interpolates(problem) and not problem.is_latent:
        seconds *= COMPUTED_SHARE
    problem.workers.progress.expect(seconds)
