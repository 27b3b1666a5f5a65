"""What the user states: priors, kernels, likelihoods and terms. No data and no sampler."""
