"""The automatic choices: default priors, the form and size of each term, and fitting again when one falls short."""
