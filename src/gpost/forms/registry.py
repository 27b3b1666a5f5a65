"""Every form, by its name in saved files, in the order in which the planner asks them."""

from gpost.forms.base import Form
from gpost.forms.blockdiagonal import BlockDiagonal
from gpost.forms.dense import Dense
from gpost.forms.distinct import DistinctInputs
from gpost.forms.harmonics import Harmonics
from gpost.forms.hilbert import Hilbert
from gpost.forms.inducing import InducingPoints
from gpost.forms.lowrank import LowRank
from gpost.forms.statespace import States
from gpost.forms.vecchia import FieldNeighbours, NoisyNeighbours
from gpost.spec.registry import Entry, Registry

FORMS = Registry[Form](
    "form",
    Entry("DistinctInputs", DistinctInputs, public=False),
    Entry("Dense", Dense, public=False),
    Entry("LowRank", LowRank, public=False),
    Entry("Harmonics", Harmonics, public=False),
    Entry("Hilbert", Hilbert, public=False),
    Entry("InducingPoints", InducingPoints, public=False),
    Entry("States", States, public=False),
    Entry("BlockDiagonal", BlockDiagonal, public=False),
    Entry("NoisyNeighbours", NoisyNeighbours, public=False),
    Entry("FieldNeighbours", FieldNeighbours, public=False),
)

PLAIN: Form = Dense()
"""For a nugget that no other form has claimed, and for drawing from the prior: it needs no size."""
