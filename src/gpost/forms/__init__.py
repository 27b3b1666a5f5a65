"""The ways to compute one GP term, each with its own rules for size, cost and error."""
