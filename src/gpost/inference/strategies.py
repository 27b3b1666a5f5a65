"""The samplers that each method tries, in order."""

from collections.abc import Callable
from dataclasses import dataclass

from gpost.inference.byfunction import TransportByFunction
from gpost.inference.collapsed import CollapsedTransport
from gpost.inference.guided import MOST_GUIDED, GuidedMarginal, GuidedTransport
from gpost.inference.hamiltonian import FixedStep, NoUTurn, SplitHamiltonian
from gpost.inference.independence import JointIndependence, MarginalIndependence
from gpost.inference.interpolated import InterpolatedIndependence
from gpost.inference.problem import SEVERAL, Problem
from gpost.inference.sampler import Sampler
from gpost.inference.swarm import SwarmMarginal
from gpost.inference.transport import FrozenTransport, LocalTransport, Transport
from gpost.inference.variational import Variational
from gpost.spec.methods import ADVI, HMC, NUTS, Method

MOST_INDEPENDENT = 12  # hyperparameters: with more, too few independent proposals are accepted
MOST_EMULATED = 8  # up to which an emulator of the density, where it pays, does better than a guide
CHEAP_OPERATIONS = 4e6  # for one θ, as of some 140 rows: a swarm then costs less than a guide or a mended proposal
CAUTIOUS_ACCEPTANCE = 0.9  # NUTS's target on a posterior that has already defeated another sampler

# In effective draws per draw.
POOR = 0.04  # below this, starting again with what the run has shown is quicker than going on
TOO_SLOW = 0.02  # below this, four chains would reach the most draws before they passed the checks
PATIENT = 0.005  # where all that follows is slower, and one chain's long stay may be all that is wrong

HOPELESS_ACCEPTANCE = 0.05  # a run that moved θ less often did not fail by one stuck chain, which another try mends
LOW_ACCEPTANCE = 0.2  # below which local moves would fail too, unless they were thinned
GUIDED_THINNING = 2  # few of its moves are accepted, and every kept draw costs each prediction a factorisation
THINNING = 4  # for the last try: NUTS takes some fifty gradients of z a draw, so even slow transport is quicker


def _always(problem: Problem) -> bool:
    return True


@dataclass(frozen=True)
class Strategy:
    name: str
    sampler: Sampler
    when: Callable[[Problem], bool] = _always  # whether it is worth trying, given the failures so far
    least_efficiency: float = 0.0  # below this its run is given up for the next strategy


def _few_hyperparameters(problem: Problem) -> bool:
    return problem.parameters.size <= MOST_INDEPENDENT


def _many_hyperparameters(problem: Problem) -> bool:
    return not _few_hyperparameters(problem)


def _first_try(problem: Problem) -> bool:
    """Nothing has failed, or the last failure found a new mode, which makes this a new problem."""
    return _few_hyperparameters(problem) and not problem.failures


def _first_try_or_after_frozen(problem: Problem) -> bool:
    """Frozen sites are tried without moves of z, then with them, and then set free. Each costs far more."""
    return _few_hyperparameters(problem) and (not problem.failures or problem.suits_frozen_sites)


def _first_try_of_many(problem: Problem) -> bool:
    """Several hyperparameters seldom lack a plateau or a bent ridge, where independent proposals are too thin."""
    is_suited = problem.parameters.size > MOST_EMULATED and len(problem.modes) == 1 and not problem.is_latent
    return (is_suited or not _few_hyperparameters(problem)) and not problem.failures


def _second_try(problem: Problem) -> bool:
    """Trajectories follow one mode wherever it leads, but cannot weigh several."""
    if problem.is_latent and problem.parameters.size < SEVERAL:  # it was the sites that failed
        return False
    most_failures = 2 if _has_interpolated(problem) else 1
    is_next = 1 <= len(problem.failures) <= most_failures
    return is_next and (len(problem.modes) == 1 or not _few_hyperparameters(problem))


def _has_interpolated(problem: Problem) -> bool:
    """Every other sampler would compute each costly θ in full, so this one gets a second try first."""
    return problem.computed is not None and problem.computed.has_passed


def _another_try(problem: Problem) -> bool:
    hopeless = problem.failures and problem.failures[-1].acceptance < HOPELESS_ACCEPTANCE
    return _few_hyperparameters(problem) and not hopeless


def _is_cheap(problem: Problem) -> bool:
    return _few_hyperparameters(problem) and problem.cost < CHEAP_OPERATIONS


def _is_not_cheap(problem: Problem) -> bool:
    return _few_hyperparameters(problem) and not _is_cheap(problem)


def _needs_no_thinning(problem: Problem) -> bool:
    return _another_try(problem) and all(each.acceptance > LOW_ACCEPTANCE for each in problem.failures)


def _lacks_pullback(problem: Problem) -> bool:
    """Differences would then make NUTS slower than the slowest transport."""
    return not problem.solver.has_pullback


AUTOMATIC = (
    Strategy("interpolated independence", InterpolatedIndependence(), _first_try, POOR),
    Strategy("interpolated independence, mended", InterpolatedIndependence(), _has_interpolated, TOO_SLOW),
    Strategy("guided", GuidedMarginal(), _first_try_of_many, TOO_SLOW),
    Strategy("independence", MarginalIndependence(), _first_try, POOR),
    Strategy("swarm", SwarmMarginal(), _is_cheap, TOO_SLOW),
    Strategy("guided, after a failure", GuidedMarginal(), _second_try, TOO_SLOW),
    Strategy("independence, mended", MarginalIndependence(), _another_try, TOO_SLOW),
    Strategy("independence, mended twice", MarginalIndependence(), _another_try, TOO_SLOW),
    Strategy("swarm, at greater cost", SwarmMarginal(), _is_not_cheap, PATIENT),
    Strategy("independence of θ and f", JointIndependence(), _first_try, POOR),
    Strategy("transport with frozen sites", FrozenTransport(), _first_try_or_after_frozen, POOR),
    Strategy("collapsed transport", CollapsedTransport(), _first_try, POOR),
    Strategy("transport by function", TransportByFunction(), _first_try, POOR),
    Strategy("transport", Transport(), _first_try_or_after_frozen, POOR),
    Strategy("guided transport", GuidedTransport(GUIDED_THINNING), _first_try_of_many, PATIENT),
    Strategy("guided transport, after a failure", GuidedTransport(GUIDED_THINNING), _second_try, PATIENT),
    Strategy("transport with local moves", LocalTransport(), _needs_no_thinning, TOO_SLOW),
    Strategy("thinned transport with local moves", LocalTransport(THINNING), _another_try, TOO_SLOW),
    Strategy("last transport", LocalTransport(THINNING), _lacks_pullback),
    Strategy("split HMC", SplitHamiltonian(), _many_hyperparameters, TOO_SLOW),
    Strategy("cautious NUTS", NoUTurn(NUTS(target_accept=CAUTIOUS_ACCEPTANCE)), _few_hyperparameters),
    Strategy("NUTS", NoUTurn(NUTS())),
)

# A Gaussian model with every hyperparameter fixed leaves a Hamiltonian method nothing to move. These draws are exact.
DIRECT = Strategy("direct draws", MarginalIndependence())


def follows_gradients(method: Method, hyperparameters: int) -> bool:
    """Whether the samplers that are likely to run include one that moves θ and z along a gradient."""
    return isinstance(method, NUTS | HMC | ADVI) or hyperparameters > MOST_INDEPENDENT


def moves_by_transport(method: Method, hyperparameters: int) -> bool:
    """Whether a transport sampler will run, if f must be sampled."""
    return not isinstance(method, NUTS | HMC | ADVI) and hyperparameters <= MOST_GUIDED


def strategies(method: Method) -> tuple[Strategy, ...]:
    """One with no `least_efficiency` is never given up, so it is the last to run."""
    match method:
        case NUTS():
            return Strategy("NUTS", NoUTurn(method)), DIRECT
        case HMC():
            return Strategy("HMC", FixedStep(method)), DIRECT
        case ADVI():
            return (Strategy("ADVI", Variational(method)),)
    return (*AUTOMATIC, DIRECT)
