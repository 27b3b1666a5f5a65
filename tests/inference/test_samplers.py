"""The contract of every `Sampler`, the rules of the driver, and NUTS on densities with known moments."""

import pickle
from dataclasses import astuple, is_dataclass, replace
from functools import cache, partial

import numpy as np
import pytest
from scipy import special, stats
from support import assert_mean, assert_moments, isotropic

import gpost
from gpost.covariance.layout import Layout
from gpost.covariance.resources import numerics
from gpost.data.dataset import prepare
from gpost.inference import sampling, strategies
from gpost.inference.adaptation import DualAveraging, estimate_scales
from gpost.inference.byfunction import TransportByFunction
from gpost.inference.collapsed import CollapsedTransport
from gpost.inference.guided import GuidedMarginal, GuidedTransport
from gpost.inference.hamiltonian import FixedStep, NoUTurn, SplitHamiltonian
from gpost.inference.independence import JointIndependence, MarginalIndependence
from gpost.inference.interpolated import InterpolatedIndependence
from gpost.inference.problem import Problem
from gpost.inference.sampler import Round, Sampler, State
from gpost.inference.strategies import Strategy
from gpost.inference.swarm import SwarmMarginal
from gpost.inference.trace import Trace
from gpost.inference.trajectories import Point, fixed_steps, no_u_turn, split_steps
from gpost.inference.transport import FrozenTransport, LocalTransport, Transport
from gpost.inference.variational import Variational
from gpost.inference.workers import Workers
from gpost.planning.closer import plan
from gpost.planning.defaults import fill_in
from gpost.planning.planner import Planner
from gpost.spec.catalogue import METHODS
from gpost.spec.options import Options

# Two levels whose effects f have sd exp(θ). They are independent given θ, so the posterior can be summed on a grid.
RESPONSES = {
    "gaussian": np.array([[1.2, 2.9, 1.7], [0.3, -0.8, 0.1]]),
    "varying noise": np.array([[1.2, 3.9, 1.7], [0.3, -0.4, 0.1]]),  # whose log has such effects too
    "few counts": np.array([[2, 5, 3], [1, 0, 2]]),
    "many counts": np.tile([[2, 5, 3], [1, 0, 2]], 200),
}
PRIOR_SD = 0.5

SAMPLERS = {
    "independence": (MarginalIndependence(), "gaussian"),
    "interpolated independence": (InterpolatedIndependence(), "gaussian"),
    "independence of θ and f": (JointIndependence(), "many counts"),
    "transport": (Transport(), "few counts"),
    "frozen transport": (FrozenTransport(), "many counts"),
    "local transport": (LocalTransport(), "few counts"),
    "thinned transport": (LocalTransport(thinning=2), "few counts"),
    "transport by function": (TransportByFunction(), "varying noise"),
    "collapsed transport": (CollapsedTransport(), "varying noise"),
    "guided": (GuidedMarginal(), "gaussian"),
    "swarm": (SwarmMarginal(), "gaussian"),
    "guided transport": (GuidedTransport(), "few counts"),
    "NUTS of θ": (NoUTurn(gpost.NUTS()), "gaussian"),
    "NUTS of θ and z": (NoUTurn(gpost.NUTS()), "few counts"),
    "HMC": (FixedStep(gpost.HMC(step_size=0.3, steps=3)), "gaussian"),
    "HMC of a stack of chains": (FixedStep(gpost.HMC(step_size=0.1, steps=12)), "few counts"),
    "split HMC": (SplitHamiltonian(), "few counts"),
    "ADVI": (Variational(gpost.ADVI(steps=200)), "few counts"),
}


def make_problem(name, seed=0, **options):
    y = RESPONSES[name].ravel()
    term = gpost.Group("level", amplitude=gpost.LogNormal(0, PRIOR_SD))
    noises = {"gaussian": 1.0, "varying noise": gpost.Model(term, intercept=0)}
    likelihood = gpost.Gaussian(noises[name]) if name in noises else gpost.Poisson()
    model, data = prepare(
        gpost.Model(term, intercept=0, likelihood=likelihood), {"level": np.repeat(["a", "b"], len(y) // 2)}, y
    )
    rng = np.random.default_rng(seed)
    trial = plan(Planner(Layout(fill_in(model, data), data.encoding), data, rng, Workers())).trial
    return Problem(trial.evidence, trial.modes, Options(**options), rng, Workers())


def exact_moments_with_noise():
    """Those of the two θ, and of the first level's f."""
    theta = np.linspace(-3, 3, 61)
    f = np.linspace(-7, 7, 1401)  # and the log of the noise
    prior = stats.norm.pdf(f, 0, np.exp(theta)[:, None])
    first, second = (
        np.prod([stats.norm.pdf(each, f[:, None], np.exp(f)) for each in y], axis=0) for y in RESPONSES["varying noise"]
    )
    of_theta = stats.norm.pdf(theta, 0, PRIOR_SD)
    rest = np.outer(of_theta, of_theta) * (prior @ second @ prior.T)
    weights = [rest * (prior * f**power @ first @ prior.T) for power in range(3)]
    sums = [
        [weights[0].sum(1) @ theta**power, weights[0].sum(0) @ theta**power, weights[power].sum()] for power in (1, 2)
    ]
    means, squares = np.divide(sums, weights[0].sum())
    return means, np.sqrt(squares - means**2)


@cache
def exact_moments(name):
    """The posterior means and sds of θ and of the first level's f."""
    if name == "varying noise":
        return exact_moments_with_noise()
    theta, f = np.meshgrid(np.linspace(-3, 3, 121), np.linspace(-4, 6, 1001), sparse=True)

    def joint(y):
        values, repeats = np.unique(y, return_counts=True)
        terms = stats.norm.logpdf(values, f) if name == "gaussian" else stats.poisson.logpmf(values, np.exp(f))
        return stats.norm.logpdf(f, 0, np.exp(theta)) + (terms @ repeats)[:, None]

    first, second = map(joint, RESPONSES[name])
    weights = special.softmax(stats.norm.logpdf(theta, 0, PRIOR_SD) + first + special.logsumexp(second, axis=0))
    means = [(weights * each).sum() for each in (theta, f)]
    return means, [np.sqrt((weights * (each - mean) ** 2).sum()) for each, mean in zip((theta, f), means, strict=True)]


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with numerics():
        yield


@pytest.fixture(autouse=True)
def _as_if_costly_and_approximate(request, monkeypatch):
    if "interpolated" in request.node.name:
        monkeypatch.setattr("gpost.inference.interpolated.WORTH_INTERPOLATING", 0)
        monkeypatch.setattr("gpost.solvers.base.Solver.is_approximate", True)


def tuned_values(state):
    """As bytes, so that a change made in place shows."""
    names = ("proposal", "local", "kernel", "step", "steps", "scales", "guide")
    parts = [getattr(state.tuning, name, None) for name in names]
    return pickle.dumps([astuple(part) if is_dataclass(part) else part for part in parts])


def test_the_contract_covers_every_sampler():
    methods = METHODS.stored.values()
    in_use = {type(strategy.sampler) for method in methods for strategy in strategies.strategies(method())}
    assert in_use == {type(sampler) for sampler, _ in SAMPLERS.values()}


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_contract(name):
    sampler, data = SAMPLERS[name]

    def two_rounds(seed, length):
        problem = make_problem(data, seed, chains=3, warmup=40)
        assert sampler.applies(problem)
        state = sampler.warm_up(problem)
        assert state.warmup == (40 if sampler.exact else 0)
        frozen = tuned_values(state)
        first = sampler.draw(problem, state, 5)
        second = sampler.draw(problem, first.state, length)
        assert second.state.tuning is first.state.tuning is state.tuning
        assert tuned_values(second.state) == frozen
        return Trace.join([first.trace, second.trace], axis=1)

    np.testing.assert_equal(two_rounds(0, 3), two_rounds(0, 3))
    trace = two_rounds(1, 400)
    functions = 2 if data == "varying noise" else 1
    assert (trace.theta.shape, trace.weights.shape) == ((3, 405, functions), (3, 405, 2 * functions))
    assert np.isfinite(trace.named_statistics["lp"]).all()
    assert not np.array_equal(trace.theta[0], trace.theta[1])
    if sampler.exact:
        f = np.exp(trace.theta[..., :1]) * trace.weights[..., :1]
        assert_moments(np.concatenate([trace.theta, f], axis=2), *exact_moments(data))


@pytest.mark.parametrize("name", [name for name, (sampler, _) in SAMPLERS.items() if sampler.exact])
def test_a_round_goes_on_from_where_the_last_ended(name):
    """A chain in rounds of one draw stays put as often as its chances of rejection say, and a restart would not."""
    sampler, data = SAMPLERS[name]
    problem = make_problem(data, chains=2, warmup=20)
    state = sampler.warm_up(problem)
    rounds = []
    for _ in range(100):
        trace, state = sampler.draw(problem, state, 1)
        rounds.append(trace)
    trace = Trace.join(rounds, axis=1)
    if isinstance(sampler, NoUTurn):  # whose acceptance rate is no chance of moving
        np.testing.assert_array_equal([point.log_density for point in state.position], trace.statistics[:, -1, 0])
    elif name not in ("thinned transport", "swarm"):  # which move several times a draw
        chances = trace.named_statistics["acceptance_rate"][:, 1:]
        moves = np.count_nonzero(np.diff(trace.theta, axis=1)) / trace.theta.shape[2]
        assert abs(moves - chances.sum()) <= 4.5 * np.sqrt((chances * (1 - chances)).sum()) + 1


def test_samplers_decline_what_they_cannot_sample():
    gaussian, counts = make_problem("gaussian"), make_problem("few counts")
    assert not any(each.applies(gaussian) for each in (JointIndependence(), Transport(), FrozenTransport()))
    assert not any(each.applies(counts) for each in (MarginalIndependence(), JointIndependence(), FrozenTransport()))


class Scripted(Sampler):
    """Normal draws about θ = 0.5, each held for `stay` iterations. Its `lp` is the mark that it was given."""

    name = "scripted"

    def __init__(self, mark, stay):
        self.mark = mark
        self.stay = stay
        self.drawn = 0

    def applies(self, problem):
        return True

    def warm_up(self, problem):
        return State(tuning=None, position=None, warmup=10, first_round=200)

    def draw(self, problem, state, n):
        self.drawn += n
        theta = 0.5 + 0.3 * problem.rng.standard_normal((4, n, 1))[:, np.arange(n) // self.stay]
        trace = Trace(theta, theta, theta[..., :0]).with_statistics(lp=self.mark, acceptance_rate=1 / self.stay)
        return Round(trace, state)


def drive(*plan, **options):
    return sampling.sample(make_problem("gaussian", **options), np.empty(0, int), plan)


def test_the_driver_draws_in_rounds_until_the_checks_pass():
    sampler = Scripted(1, stay=5)
    run = drive(Strategy("only", sampler))
    assert run.diagnostics.passed
    assert run.draws == sampler.drawn > 200


def test_draws_that_were_learnt_from_become_warm_up():
    poor, good = Scripted(1, stay=100), Scripted(2, stay=1)
    run = drive(Strategy("poor", poor, least_efficiency=0.04), Strategy("good", good))
    assert (run.trace.named_statistics["lp"] == 2).all()
    assert run.warmup == 10 + poor.drawn + 10


def test_a_slow_run_that_is_half_way_there_goes_on():
    slow, quick = Scripted(1, stay=3), Scripted(2, stay=1)
    run = drive(Strategy("slow", slow, least_efficiency=0.9), Strategy("quick", quick))
    assert run.diagnostics.passed
    assert (slow.drawn > 200, quick.drawn) == (True, 0)


def test_a_run_that_was_given_up_is_not_returned_even_if_it_was_the_best():
    better, worse = Scripted(1, stay=20), Scripted(2, stay=10_000)
    run = drive(Strategy("better", better, least_efficiency=0.5), Strategy("worse", worse))
    assert not run.diagnostics.passed
    assert (run.trace.named_statistics["lp"] == 2).all()


@pytest.mark.parametrize(("stay", "tries"), [(200, 2), (8, 4)], ids=["never accepted", "unlucky"])
def test_a_proposal_that_is_hardly_ever_accepted_goes_straight_to_nuts(stay, tries):
    failing = Scripted(1, stay)
    plan = [
        Strategy(each.name, failing, each.when, 1.0)
        if isinstance(each.sampler, MarginalIndependence | GuidedMarginal | SwarmMarginal)
        else each
        for each in strategies.AUTOMATIC
    ]
    run = drive(*plan, chains=2)
    assert (run.method, failing.drawn) == ("NUTS", 200 * tries)


SDS = np.array([0.2, 1.0, 5.0])


def normal(x):
    return -((x / SDS) ** 2).sum() / 2, -x / SDS**2


def log_gamma(x):
    """The log of Gamma(2) variables: skewed, with a wall on one side."""
    return (2 * x - np.exp(x)).sum(), 2 - np.exp(x)


def chain(kernel, density, step, scales, length):
    rng = np.random.default_rng(0)
    transitions = [(Point(np.zeros(len(scales)), *density(np.zeros(len(scales)))), None)]
    for _ in range(length):
        transitions.append(kernel(density, transitions[-1][0], step, scales, rng))
    points, records = zip(*transitions[1:], strict=True)
    statistics = {name: np.array([record[name] for record in records]) for name in records[0]}
    return np.array([[point.position for point in points]]), statistics


@pytest.mark.parametrize("step", [0.3, 1.0], ids=["deep trees", "large errors in energy"])
@pytest.mark.parametrize(
    "kernel",
    [partial(no_u_turn, max_depth=10), partial(no_u_turn, max_depth=2), partial(fixed_steps, steps=3), split_steps],
    ids=["nuts", "shallow nuts", "hmc", "split hmc"],
)
def test_hamiltonian_transitions_keep_a_skewed_density(kernel, step):
    draws, statistics = chain(kernel, log_gamma, step, np.array([1.0, 0.6]), 6000)
    assert_moments(draws, special.digamma(2), np.sqrt(special.polygamma(1, 2)))
    assert_mean(statistics["energy"][None], 1 + 2 * (2 - 2 * special.digamma(2)))


def test_split_steps_lose_nothing_on_a_normal_of_any_size_and_centre():
    scales = np.geomspace(0.1, 10, 500)
    statistics = chain(
        split_steps, lambda x: (-np.square(x / scales - 1).sum() / 2, (1 - x / scales) / scales), 0.9, scales, 20
    )[1]
    np.testing.assert_allclose(statistics["acceptance_rate"], 1)


def test_nuts_stops_at_a_u_turn_or_at_its_depth():
    steps = chain(partial(no_u_turn, max_depth=10), normal, 0.1, SDS, 200)[1]["n_steps"]
    assert steps.max() == 63  # half an orbit is 31.4 steps
    statistics = chain(partial(no_u_turn, max_depth=3), normal, 0.001, SDS, 20)[1]
    assert set(statistics["n_steps"]) == {7} and set(statistics["tree_depth"]) == {3}


def test_nuts_counts_divergences_and_never_leaves_the_support():
    def walled(x):
        return normal(x) if x[1] > -0.5 else (-np.inf, np.zeros(3))

    draws, statistics = chain(partial(no_u_turn, max_depth=10), walled, 0.4, SDS, 3000)
    assert statistics["diverging"].any()
    assert_moments(draws[..., 1], stats.truncnorm.mean(-0.5, np.inf), stats.truncnorm.std(-0.5, np.inf))


def test_the_scales_of_a_normal_come_from_a_few_draws_and_gradients():
    positions = np.random.default_rng(0).uniform(size=(300, 3))  # not even from the posterior
    positions[:, 1] = 0  # a coordinate that never moved keeps its scale
    np.testing.assert_allclose(estimate_scales(positions, -positions / SDS**2, np.ones(3)), SDS, rtol=0.02)


@pytest.mark.parametrize("start", [0.01, 10])
def test_dual_averaging_finds_the_step_of_the_target_acceptance(start):
    averaging = DualAveraging(start, target=0.8)
    for _ in range(2000):
        averaging.update(np.exp(-averaging.step))
    assert np.exp(-averaging.settled_step) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("target", [0.6, 0.95])
def test_nuts_meets_its_target_acceptance(target):
    x = np.linspace(-2, 2, 15)
    y = np.sin(2 * x) + 0.5 * np.random.default_rng(0).standard_normal(15)
    model = gpost.Model(isotropic(gpost.LogNormal(0, 0.5), gpost.LogNormal(0, 0.3)))
    with pytest.warns(gpost.ConvergenceWarning):
        fit = model.fit(x, y, method=gpost.NUTS(target_accept=target), draws=50, seed=1, cores=1)
    assert fit.info.acceptance == pytest.approx(target, abs=(1 - target) / 2)


def test_an_interpolated_run_that_failed_is_mended_from_what_it_computed():
    sampler = InterpolatedIndependence()
    problem = make_problem("gaussian")
    failed = sampler.draw(problem, sampler.warm_up(problem), 100).trace
    computed = problem.computed.thetas
    failed.theta[0] = 1.4  # as if a chain had stuck in the tail
    problem.learn_from_failure(failed)
    assert [each.name for each in strategies.AUTOMATIC if each.when(problem)][:2] == [
        "interpolated independence, mended",
        "swarm",
    ]
    trace = sampler.draw(problem, sampler.warm_up(problem), 2000).trace
    assert set(problem.computed.thetas.ravel()) >= {1.4, *computed.ravel()}
    means, sds = exact_moments("gaussian")
    assert_moments(trace.theta[..., 0], means[0], sds[0])


def test_local_transport_can_follow_a_run_that_fitted_no_proposal():
    problem = make_problem("few counts")
    guided, local = GuidedTransport(), LocalTransport()
    problem.learn_from_failure(guided.draw(problem, guided.warm_up(problem), 20).trace)
    means, sds = exact_moments("few counts")
    assert_moments(local.draw(problem, local.warm_up(problem), 300).trace.theta[..., 0], means[0], sds[0])


def test_draws_of_f_share_their_passes_over_many_rows():
    sampler = JointIndependence()
    problem = make_problem("many counts")
    state = sampler.warm_up(problem)
    sizes = []

    def weigh(thetas, rng):
        sizes.append(len(thetas))
        return state.tuning.weigh(thetas, rng)

    sampler.draw(problem, replace(state, tuning=replace(state.tuning, weigh=weigh, cost=3e9)), state.stride)
    assert sizes == [100] * 4
