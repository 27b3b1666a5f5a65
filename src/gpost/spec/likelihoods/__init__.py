"""How a response depends on its latent functions: the interface in `base`, and a module for each family."""

from gpost.spec.likelihoods.base import Likelihood

__all__ = ["Likelihood"]
