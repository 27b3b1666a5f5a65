"""The terms of an additive model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from enum import Enum, auto
from math import inf
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

from gpost.errors import GpostError, unknown
from gpost.spec.approximations import HSGP, Approximation, Automatic, Exact, Inducing, StateSpace, Vecchia
from gpost.spec.automatic import AutoKernel
from gpost.spec.base import Spec, flag, is_sequence, refuse_class
from gpost.spec.kernels import Kernel, amplitude_of, term_columns, with_columns
from gpost.spec.keys import check_column, checked_columns
from gpost.spec.priors import Parameter, Prior, parameter
from gpost.spec.registry import Entry, Registry

MOST_NAMED_INPUTS = 4  # a GP's default name lists so many, and beyond that only the first

APPROXIMATIONS = Registry[Approximation](
    "approx",
    Entry("Exact", Exact, ("exact",)),
    Entry("HSGP", HSGP, ("hsgp",)),
    Entry("Inducing", Inducing, ("inducing",)),
    Entry("StateSpace", StateSpace, ("statespace",)),
    Entry("Vecchia", Vecchia, ("vecchia",)),
)


class Role(Enum):
    """What a term needs a column to be."""

    NUMBERS = auto()
    LEVELS = auto()
    COVARIATE = auto()  # levels if it holds text, and otherwise numbers
    SPLIT = auto()  # levels, with a curve each, if it holds text or flags; otherwise numbers that multiply one curve


class Use(NamedTuple):
    column: str
    role: Role


class Term(Spec, ABC):
    """One additive part of the latent function.

    A term is a description, and holds no data. An implementation says which columns it reads and as what (`inputs`,
    `uses`), takes other names for them (`with_columns`), and offers a name for itself (`default_name`). Where it has
    no field `by` or `amplitude`, that attribute is None. Until the data is seen a column may be given by its position,
    or left out. From then on each is a name.
    """

    _: KW_ONLY
    name: str | None = None

    takes_columns: ClassVar[bool] = True  # whether its positional arguments in a formula are columns
    may_repeat: ClassVar[bool] = True  # whether a formula can mean it twice, as with two GPs of different scales

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise GpostError(f"name must be text, not {self.name!r}.")

    def __add__(self, other: object) -> "Term":
        raise GpostError("Terms add inside a model. List them: Model(first, second).")

    @classmethod
    def from_formula(cls, columns: Sequence[str], options: Mapping[str, Any]) -> Self:
        """The term that a formula writes as kind(columns, options), if it `takes_columns`.

        Parameters
        ----------
        columns : sequence of str
            The positional arguments.
        options : mapping
            The named ones.

        Returns
        -------
        Term
        """
        return cls(**{"on": columns or None, **options})

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """The columns that it is a function of, apart from `by`. Empty while they are left out."""

    @property
    @abstractmethod
    def uses(self) -> tuple[Use, ...]:
        """Each of `inputs`, and then `by`, with what the term needs it to be."""

    @property
    def by(self) -> str | None:
        """The column that splits or multiplies it."""
        return None

    @property
    def amplitude(self) -> Parameter:
        """The stated prior or value of its standard deviation."""
        return None

    @property
    def takes_other_columns(self) -> bool:
        """Whether its inputs are left out, and so are all the columns that are not the response's or its `by`."""
        return self.takes_columns and not self.inputs

    @property
    def pieces(self) -> tuple["Term", ...]:
        """The simpler terms whose sum it is, once it has a name and its priors. Most terms are their one piece."""
        return (self,)

    def _with_inputs(self, names: Sequence[str]) -> Self:
        return self.replace(on=names)

    def with_columns(self, resolve: Callable[[str], str], others: Sequence[str]) -> Self:
        """A copy in which every column is spelt out as a name.

        Parameters
        ----------
        resolve : callable
            Gives the name of a column that is stated by name or position.
        others : sequence of str
            The inputs of a term that `takes_other_columns`.

        Returns
        -------
        Term
        """
        term = self if self.by is None else self.replace(by=resolve(self.by))
        keys = others if self.takes_other_columns else self.inputs
        return term._with_inputs([resolve(key) for key in keys]) if keys else term

    @abstractmethod
    def default_name(self, show: Callable[[str], str]) -> str:
        """What results call the term if it has no `name`.

        Parameters
        ----------
        show : callable
            Gives a column's name as results show it.

        Returns
        -------
        str
        """


def _one_or_each(value: Any, option: str, positive: bool) -> Parameter | tuple[Parameter, ...]:
    if is_sequence(value):
        return tuple(parameter(each, option, positive=positive) for each in value)
    return parameter(value, option, positive=positive)


def _checked_correlation(value: object) -> Parameter:
    checked = parameter(value, "correlation", positive=False)
    low, high = checked.support if isinstance(checked, Prior) else (0, 0)
    if low < -1 or high > 1 or (isinstance(checked, float) and abs(checked) >= 1):
        raise GpostError(f"correlation must lie between -1 and 1, as under LKJ(2) or Uniform(0, 1), not {value!r}.")
    return checked


def _checked_approximation(value: object) -> Approximation | str:
    refuse_class(value, "approx")
    if isinstance(value, Approximation):
        return value
    if value == "auto":
        return "auto"
    kind = APPROXIMATIONS.find(str(value))
    if kind is None:
        raise unknown("approx", value, ["auto", *APPROXIMATIONS.spellings])
    return kind()


class GP(Term):
    """A Gaussian process: a smooth or rough function of some columns. In a formula, ``gp(x1, x2)``.

    Parameters
    ----------
    kernel : kernel or "auto", default "auto"
        Its covariance, such as ``Matern52()`` or ``Periodic("1Y") * Matern32()``. By default the data choose how
        smooth it is, whether it has a second scale or one lengthscale for all inputs, whether it carries a trend, and
        whether a map's axes turn.
    on : str, int or sequence of them, optional
        The inputs, by name or position. By default, all columns but the response, trials, exposure and `by`.
    by : str or int, optional
        A text column, for a curve per level, or a numeric one that multiplies the curve. Whole numbers that
        repeat could be either, so say which: ``by="factor(id)"`` or ``by="numeric(dose)"``.
    growth : float, default 1
        For one input and no `by`: how many times as large its swings are at the last row as at the first. They grow in
        a line, which forecasts continue.
    approx : {"auto", "exact", "hsgp", "inducing", "statespace", "vecchia"} or one of their classes, default "auto"
        How it is computed. "auto" chooses from the data.
    name : str, optional
        What results call it. By default, one such as "gp(x1, x2)".

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(gpost.Matern32(), on="day", by="shop")
    GP(kernel=Matern32(), on=['day'], by='shop')
    """

    kernel: Kernel = AutoKernel()
    _: KW_ONLY
    on: Any = None
    by: Any = None
    growth: float = 1.0
    approx: Any = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_class(self.kernel, "GP")
        if isinstance(self.kernel, str) and self.kernel == "auto":
            self._set("kernel", AutoKernel())
        if not isinstance(self.kernel, Kernel):
            raise GpostError(
                f"GP takes a kernel first, such as Matern52(), not {self.kernel!r}. Name its columns with `on=`."
            )
        self._set("on", term_columns(self.kernel, checked_columns(self.on)))
        if self.by is not None:
            check_column(self.by, "by")
        if not (isinstance(self.growth, Real) and 1 <= float(self.growth) < inf):
            raise GpostError(f"growth must be a number, 1 or more, not {self.growth!r}.")
        if self.growth != 1 and self.by is not None:
            raise GpostError("A GP takes `growth` or `by`, not both. Leave one out.")
        self._set("growth", float(self.growth))
        self._set("approx", _checked_approximation(self.approx))

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.on or ()

    @property
    def uses(self) -> tuple[Use, ...]:
        axes = tuple(Use(name, Role.NUMBERS) for name in self.inputs)
        return axes if self.by is None else (*axes, Use(self.by, Role.SPLIT))

    @property
    def amplitude(self) -> Parameter:
        return amplitude_of(self.kernel)

    def with_columns(self, resolve: Callable[[str], str], others: Sequence[str]) -> Self:
        named = self.replace(
            kernel=with_columns(self.kernel, resolve), on=self.on and [resolve(key) for key in self.on]
        )
        return super(GP, named).with_columns(resolve, others)

    @property
    def approximation(self) -> Approximation:
        """`approx`, as an object even where it is "auto"."""
        return Automatic() if self.approx == "auto" else self.approx

    def default_name(self, show: Callable[[str], str]) -> str:
        arguments = [show(name) for name in self.inputs]
        if len(arguments) > MOST_NAMED_INPUTS:
            arguments = [arguments[0], "..."]
        if self.by:
            arguments.append(f"by={show(self.by)}")
        function = "periodic" if self.kernel.is_periodic else "gp"
        return f"{function}({', '.join(arguments)})"


class Linear(Term):
    """A coefficient for each numeric column, and for each level but the first of a text column.

    Levels are sorted, unless the column's type declares an order. "factor(arm, base='placebo')" chooses the first.
    In a formula, a bare column or ``linear(x1, x2)``.

    Parameters
    ----------
    on : str, int or sequence of them, optional
        The columns, by name or position. By default, all but the response, trials and exposure.
    coefficients : prior, float or sequence of them, optional
        One for all, or one each. A number fixes it. By default, a prior scaled to the data.
    centred : bool, optional
        Whether to subtract each numeric column's mean. It is the default when the model's intercept is left out.
    name : str, optional
        What results call it. By default, the names of its columns.

    Examples
    --------
    >>> import gpost
    >>> gpost.Linear(["age", "dose"], coefficients=gpost.Normal(0, 2))
    Linear(on=['age', 'dose'], coefficients=Normal(0, 2))
    """

    on: Any = None
    _: KW_ONLY
    coefficients: Any = None
    centred: bool | None = None

    may_repeat: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("on", checked_columns(self.on))
        if self.centred is not None:
            self._set("centred", flag(self.centred, "centred"))
        self._set("coefficients", _one_or_each(self.coefficients, "coefficients", positive=False))

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.on or ()

    @property
    def uses(self) -> tuple[Use, ...]:
        return tuple(Use(name, Role.COVARIATE) for name in self.inputs)

    def default_name(self, show: Callable[[str], str]) -> str:
        return ", ".join(map(show, self.inputs))


class Group(Term):
    """An effect ~ Normal(0, amplitude) for each level of a column. In a formula, ``group(site)``.

    A level that the fit never saw is predicted as a new draw from that population.

    Parameters
    ----------
    on : str or int
        The column of labels, by name or position.
    amplitude : prior or float, optional
        The standard deviation of the effects. A number fixes it. By default, a prior scaled to the data.
    by : str or int, optional
        A numeric column that multiplies the effect, which makes it a slope per level.
    slopes : str, int or sequence of them, optional
        Columns in which each level also has a slope of its own, correlated with its effect. The slopes average
        zero, so give the model a `Linear` term in the same columns.
    slope_amplitude : prior, float or sequence of them, optional
        The standard deviation of the slopes: one for all the columns, or one each.
    correlation : LKJ or 0, default LKJ(2)
        The prior of the correlations among a level's effect and slopes, or 0 for none. With one slope it may be any
        number between −1 and 1, or any prior on that range.
    centred : bool, optional
        Whether a level's effect is that at the mean of the slopes' columns, and not at zero. By default it is if
        zero lies far from the values of one of them, as it does for years and dates.
    name : str, optional
        What results call it. By default, the name of its column.

    Examples
    --------
    >>> import gpost
    >>> gpost.Group("subject", slopes="day")
    Group('subject', slopes=['day'])
    """

    on: Any
    _: KW_ONLY
    amplitude: Parameter = None
    by: Any = None
    slopes: Any = None
    slope_amplitude: Any = None
    correlation: Parameter = None
    centred: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_column(self.on, "on")
        if self.by is not None:
            check_column(self.by, "by")
        self._set("amplitude", parameter(self.amplitude, "amplitude"))
        self._set("slopes", checked_columns(self.slopes, "slopes"))
        self._set("slope_amplitude", _one_or_each(self.slope_amplitude, "slope_amplitude", positive=True))
        self._set("correlation", _checked_correlation(self.correlation))
        if self.centred is not None:
            self._set("centred", flag(self.centred, "centred"))
        if self.slopes and self.by is not None:
            raise GpostError("Group takes `slopes`, for an effect and slopes per level, or `by`, for a slope alone.")
        for option in ("slope_amplitude", "correlation", "centred"):
            if not self.slopes and getattr(self, option) is not None:
                raise GpostError(f"Group has `{option}` but no `slopes`. Name their columns, or leave it out.")

    @classmethod
    def from_formula(cls, columns: Sequence[str], options: Mapping[str, Any]) -> Self:
        if len(columns) != 1:
            raise GpostError("group takes one column, as in group(site). For a slope per level, add slopes=x.")
        return cls(columns[0], **options)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.on, *(self.slopes or ()))

    @property
    def uses(self) -> tuple[Use, ...]:
        own = Use(self.on, Role.LEVELS), *(Use(name, Role.COVARIATE) for name in self.slopes or ())
        return own if self.by is None else (*own, Use(self.by, Role.NUMBERS))

    def _with_inputs(self, names: Sequence[str]) -> Self:
        return self.replace(on=names[0], slopes=names[1:] or None)

    def default_name(self, show: Callable[[str], str]) -> str:
        return f"group({show(self.on)}, by={show(self.by)})" if self.by else show(self.on)


class Nugget(Term):
    """An independent effect ~ Normal(0, amplitude) for each row, new rows included. In a formula, ``nugget()``.

    It gives counts and proportions the scatter that their likelihood alone does not allow.

    Parameters
    ----------
    amplitude : prior or float, optional
        The standard deviation of the effects. A number fixes it. By default, a prior scaled to the data.
    name : str, default "nugget"
        What results call it.

    Examples
    --------
    >>> import gpost
    >>> gpost.Nugget(gpost.HalfNormal(0.5))
    Nugget(amplitude=HalfNormal(0.5))
    """

    amplitude: Parameter = None

    takes_columns: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("amplitude", parameter(self.amplitude, "amplitude"))

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    @property
    def uses(self) -> tuple[Use, ...]:
        return ()

    def default_name(self, show: Callable[[str], str]) -> str:
        return "nugget"
