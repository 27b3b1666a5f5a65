"""Gaussian conditioning, on which every sampler, prediction and cross-validation is built."""
