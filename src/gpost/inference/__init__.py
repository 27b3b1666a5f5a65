"""Sites, proposals and samplers. They see a solver and a likelihood, never a kernel or a column name."""
