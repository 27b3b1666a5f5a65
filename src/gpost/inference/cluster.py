"""Jobs on the workers of a Dask client."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from gpost.covariance.resources import numerics

if TYPE_CHECKING:
    from distributed import Client


def current_client() -> "Client | None":
    """The default client, if its workers have this version of gpost. Whoever made one has imported its module.

    A fit that itself runs as a task has none, as it would wait for workers that may all be waiting too.
    """
    module = sys.modules.get("distributed")
    if module is None or getattr(module.worker.thread_state, "key", None) is not None:
        return None
    try:
        client = module.Client.current()
    except ValueError:
        return None
    if client.status != "running" or client.asynchronous:
        return None
    found = client.run(_version_finder())
    return client if set(found.values()) == {sys.modules["gpost"].__version__} else None


def _version_finder() -> Callable[[], str | None]:
    def version() -> str | None:  # a local function is sent whole, so it runs where gpost is not installed
        try:
            return __import__("gpost").__version__
        except ImportError:
            return None

    return version


def _run(pickled: bytes) -> object:
    import cloudpickle

    with numerics():
        return cloudpickle.loads(pickled)()


def on_cluster[T](client: "Client", jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """The results, in order. Each run of a job unpickles it anew, so one that is repeated gives the same result."""
    import cloudpickle

    sent = client.scatter([cloudpickle.dumps(job) for job in jobs], hash=False)  # as data, it stays out of the graph
    futures = client.map(_run, sent, pure=False)
    try:
        for future in futures:
            yield cast(T, future.result())
    finally:
        client.cancel([*futures, *sent])
