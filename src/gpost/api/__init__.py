"""`Model` and `Fit`, and formulas."""
