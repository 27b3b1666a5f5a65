"""What the forms that leave nothing out have in common."""

from typing import ClassVar

from gpost.forms.base import Form
from gpost.forms.setting import Need, Setting
from gpost.spec.approximations import Exact

MOST_DENSE_ROWS = 3000  # up to here the kernel matrix is affordable


class ExactForm(Form):
    is_exact: ClassVar[bool] = True
    holds_everywhere: ClassVar[bool] = True

    @classmethod
    def may_serve(cls, setting: Setting) -> bool:
        """In place of the kernel matrix. Where that is affordable, it is what `Exact()` asks for."""
        return setting.is_automatic or (isinstance(setting.term.approx, Exact) and setting.rows > MOST_DENSE_ROWS)

    def shortfall(self, need: Need, slack: float) -> float:
        return 0.0

    def variance_left_out(self, need: Need) -> float:
        return 0.0
