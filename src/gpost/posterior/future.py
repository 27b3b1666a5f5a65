"""The rows at which a fit is forecast."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from gpost.data.ahead import Timeline, as_frame, rows_ahead, time_input
from gpost.data.encoding import Encoding
from gpost.errors import GpostError
from gpost.posterior.record import Posterior
from gpost.spec.base import Foreign


def time_of(posterior: Posterior, along: str | None = None, given: Collection[str] = ()) -> str:
    """The input that a forecast continues."""
    curves = {name for process in posterior.assembly.layout.processes.values() for name in process.columns}
    return time_input(posterior.encoding, along, curves, given)


def _without(posterior: Posterior, exclude: Foreign) -> Encoding:
    """The encoding less the inputs that only excluded terms read."""
    encoding = posterior.encoding
    excluded = [exclude] if isinstance(exclude, str) else exclude or []
    read = {use.column for term in posterior.model.all_terms if term.name not in excluded for use in term.uses}
    columns = {name: each for name, each in encoding.columns.items() if name in read}
    return replace(
        encoding, columns=columns, levels={name: each for name, each in encoding.levels.items() if name in read}
    )


def future_rows(
    posterior: Posterior,
    ahead: Foreign,
    future: Foreign = None,
    step: Foreign = None,
    along: str | None = None,
    exclude: Foreign = None,
) -> pd.DataFrame:
    """The steps `ahead`, with the other inputs from `future`, which may also come in place of `ahead`."""
    if future is None and (isinstance(ahead, Mapping) or hasattr(ahead, "columns")):
        ahead, future = None, ahead
    encoding = _without(posterior, exclude)
    given = as_frame(future)
    timeline = Timeline.of(posterior.encoding, posterior.sample, time_of(posterior, along, list(given)), step)
    rows = rows_ahead(encoding, posterior.sample, timeline, ahead, given)
    if absent := [name for name in dict.fromkeys(map(encoding.source, encoding.columns)) if name not in rows]:
        raise GpostError(
            f"A forecast needs the future values of {', '.join(map(repr, absent))}. Give them in X, or on the command "
            "line in a file of new rows."
        )
    return rows
