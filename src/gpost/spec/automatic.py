"""The kernel that is left to the data."""

from functools import reduce
from operator import mul

from gpost.spec.kernels import Kernel, SquaredExponential


class AutoKernel(SquaredExponential):
    """What `GP()` has. A fit puts the kernel that the data choose in its place.

    Beside a periodic factor, it says that the season may drift.
    """

    def __repr__(self) -> str:
        return super().__repr__().replace("AutoKernel", "auto", 1).removesuffix("()")


def unchosen(kernel: Kernel) -> Kernel:
    """Where nothing is chosen, the kernel is the squared exponential, and a season does not drift."""
    parts = []
    for part in kernel.parts:
        if not isinstance(part, AutoKernel):
            parts.append(part)
        elif not kernel.is_periodic or part != AutoKernel():
            parts.append(SquaredExponential(**part._options()))  # type: ignore[arg-type]
    return reduce(mul, parts)
