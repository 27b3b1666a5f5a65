"""The inference methods that a user may ask for, with their settings."""

from dataclasses import KW_ONLY

from gpost.spec.base import Spec, choice, count, flag, fraction, number


class Method(Spec):
    """A way to draw from the posterior."""


class Auto(Method):
    """gpost's own samplers in turn, from the quickest that suits the model, and NUTS if they all fail."""


class NUTS(Method):
    """The No-U-Turn sampler, which tunes its step size and a diagonal metric in warm-up.

    Parameters
    ----------
    target_accept : float, default 0.8
        The mean chance of acceptance that the step size is tuned to. Raise it if transitions diverge.
    max_depth : int, default 10
        The most times that a trajectory may double, so that a draw takes fewer than 2**max_depth gradients.

    Examples
    --------
    >>> import gpost
    >>> gpost.NUTS(target_accept=0.95).max_depth
    10
    """

    target_accept: float = 0.8
    max_depth: int = 10

    def __post_init__(self) -> None:
        fraction(self.target_accept, "target_accept")
        count(self.max_depth, "max_depth")


class HMC(Method):
    """Hamiltonian Monte Carlo with a fixed step and unit mass, in the non-centred coordinates.

    Parameters
    ----------
    step_size : float, default 0.05
        The length of a leapfrog step. It is never tuned.
    steps : int, default 20
        The leapfrog steps for each draw.

    Examples
    --------
    >>> import gpost
    >>> gpost.HMC(step_size=0.01).steps
    20
    """

    step_size: float = 0.05
    steps: int = 20

    def __post_init__(self) -> None:
        number(self.step_size, "step_size", positive=True)
        count(self.steps, "steps")


class ADVI(Method):
    """A normal approximation in the non-centred coordinates, fitted by Adam.

    Parameters
    ----------
    steps : int, default 2000
        The steps of the optimiser.
    samples : int, default 1
        The draws that estimate the gradient at each step.
    learning_rate : float, default 0.01
        Adam's step size.
    full_rank : bool, default False
        Whether the normal has a full covariance, and not only variances.
    schedule : {"constant", "one-cycle"}, default "constant"
        "one-cycle" climbs to `learning_rate` and then anneals.

    Examples
    --------
    >>> import gpost
    >>> gpost.ADVI(steps=5000, full_rank=True).schedule
    'constant'
    """

    steps: int = 2000
    samples: int = 1
    learning_rate: float = 0.01
    _: KW_ONLY
    full_rank: bool = False
    schedule: str = "constant"

    def __post_init__(self) -> None:
        count(self.steps, "steps")
        count(self.samples, "samples")
        number(self.learning_rate, "learning_rate", positive=True)
        flag(self.full_rank, "full_rank")
        choice(self.schedule, "schedule", ("constant", "one-cycle"))
