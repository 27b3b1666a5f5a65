"""Queries at rows that are encoded already."""

from gpost.covariance.query import Query
from gpost.data.rows import Rows
from gpost.posterior.record import Posterior


def whole_query(posterior: Posterior, rows: Rows) -> Query:
    """Of every term."""
    functions = posterior.assembly.layout.functions
    return Query(rows, frozenset(name for function in functions for name in (function.intercept, *function.terms)))
