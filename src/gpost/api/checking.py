"""`Fit.residuals`."""

import numpy as np

from gpost.covariance.resources import numerics
from gpost.posterior import residuals
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, count


class Checking:
    """The part of `Fit` that looks for what the model missed."""

    posterior: Posterior

    def residuals(self, seed: int | None = None) -> Array:
        """Randomised quantile residuals, which are standard normal under a right model, whatever the likelihood.

        Each is the normal score of a response's place in its prediction from the other rows. A count, a label or a
        censored value takes a random place within its own probability. `plot("residuals")` draws them.

        Parameters
        ----------
        seed : int, optional
            For other random places. By default they are the same each time.

        Returns
        -------
        ndarray of shape (row,)
            For the rows that were fitted, in order. None is beyond ±8.2.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "y": [0.1, 0.8, 2.2, 5.9, 4.1, 4.8, 6.1, 7.0]}
        >>> int(gpost.fit("y ~ x", data, seed=1).residuals().argmax())
        3
        """
        rng = np.random.default_rng(residuals.SEED if seed is None else [residuals.SEED, count(seed, "seed", 0)])
        with numerics():
            return residuals.residuals(self.posterior, np.arange(self.posterior.data.size), rng).values
