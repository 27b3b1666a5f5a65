"""What pictures need of a `Fit`, which lives in the package above this one."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Protocol, runtime_checkable

from gpost.errors import GpostError
from gpost.posterior.prediction import Prediction
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array, Foreign

type Names = str | Iterable[str]

SEED = 0x6770_6F73  # not one that simulated data are likely to share, which would put a pattern in the jitter

# With more hyperparameters than this, predictions can seldom be interpolated between draws.
MOST_INTERPOLATED = 4
PICTURE_DRAWS = 256
GRID_DRAWS = 1000  # or more. So many independent draws would give a mean to 0.03 sd.


@runtime_checkable
class Fitted(Protocol):
    """The part of `Fit` that pictures use."""

    posterior: Posterior
    info: Info

    def __init__(self, posterior: Posterior, info: Info) -> None: ...

    def predict(
        self,
        X: Foreign,
        kind: str = ...,
        level: float = ...,
        *,
        terms: Foreign = ...,
        derivative: Foreign = ...,
        draws: int | None = ...,
        original: bool = ...,
        **known: Foreign,
    ) -> Prediction: ...

    def sample(
        self,
        X: Foreign,
        n: int = ...,
        kind: str = ...,
        *,
        terms: Foreign = ...,
        derivative: Foreign = ...,
        seed: int | None = ...,
        **known: Foreign,
    ) -> Array: ...

    def contrast(
        self, X1: Foreign, X0: Foreign, *, kind: str = ..., terms: Foreign = ..., draws: int | None = ...
    ) -> Foreign: ...

    def description(self) -> list[tuple[str, str]]: ...


type Fits = Fitted | Mapping[str, Fitted]


def predictor(fit: Fitted) -> Callable[..., Prediction]:
    """`predict`, from no more draws than a picture can show the difference of, where each is computed in full."""
    return partial(fit.predict, draws=PICTURE_DRAWS if _has_many_parameters(fit) else None)


def _has_many_parameters(fit: Fitted) -> bool:
    return fit.posterior.assembly.parameters.size > MOST_INTERPOLATED


def grid_predictor(fit: Fitted) -> Callable[..., Prediction]:
    """`predictor` for thousands of cells. Where f was sampled each draw has its own means, so those are thinned."""
    posterior = fit.posterior
    thinning = len(posterior.values) // GRID_DRAWS
    if posterior.model.conjugate or thinning < 2 or _has_many_parameters(fit):
        return predictor(fit)
    thinned = posterior.with_results(posterior.statistics, posterior.information, posterior.trace.thinned(thinning))
    return predictor(type(fit)(thinned, fit.info))


def one_fit(fit: Fits) -> Fitted:
    """The argument of a picture that cannot overlay fits."""
    if not isinstance(fit, Fitted):
        raise GpostError(f"This picture takes one fit, not a {type(fit).__name__}.")
    return fit


def by_name(fits: Fits) -> dict[str, Fitted]:
    """Fits to overlay. One alone has the empty name."""
    named = {str(name): fit for name, fit in fits.items()} if isinstance(fits, Mapping) else {"": fits}
    if not named or not all(isinstance(fit, Fitted) for fit in named.values()):
        raise GpostError("Pass a fit, or a dict of fits to overlay, as in {'a': fit_a, 'b': fit_b}.")
    return named


def as_list(names: Names) -> list[str]:
    """An option that takes one name or several."""
    return [names] if isinstance(names, str) else list(names)
