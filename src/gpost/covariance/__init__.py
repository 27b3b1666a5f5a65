"""Terms on given rows as blocks, and the two solvers that condition them on Gaussian sites."""
