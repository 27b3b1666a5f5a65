"""A GP term whose kernel the data chose."""

from dataclasses import KW_ONLY

from gpost.spec.terms import GP, Term


class Composite(GP):
    """To the user it is one GP. `beside` has its second scale and its trend, if it has any, with their priors."""

    _: KW_ONLY
    beside: tuple[Term, ...] = ()
    shares_lengthscale: bool = False  # whether it is the data that made it isotropic
    as_stated: GP | None = None  # the term before the choice, from which a refit chooses again

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("beside", tuple(self.beside))

    @property
    def pieces(self) -> tuple[Term, ...]:
        main = GP(self.kernel, on=self.on, by=self.by, growth=self.growth, approx=self.approx, name=self.name)
        return (main, *(piece for term in self.beside for piece in term.pieces))
