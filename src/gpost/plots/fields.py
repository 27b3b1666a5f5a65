"""Maps of the posterior mean and sd over two inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpost.plots import canvas, responses
from gpost.plots.canvas import INK, Drawn, Size, Style, Target, colour
from gpost.plots.fitted import Fitted, UserData
from gpost.plots.inputs import Inputs
from gpost.plots.planes import DIVERGING, ColourScale, Layer, Plane
from gpost.posterior.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAP = Size(4.9, 3.8)  # about square, beside its colour bar
PROBABILITY_SCALE = ColourScale(DIVERGING, 0, 1)  # white at even odds


def maps(
    fit: Fitted,
    ax: Target = None,
    *,
    inputs: Sequence[str] | None = None,
    by: str | None = "auto",
    quantity: str = "mean",
    limits: UserData = None,
    points: int | None = None,
    at: Mapping[str, object] | None = None,
    data: bool = True,
) -> Drawn:
    """Draw maps of the posterior mean and sd over two inputs. For classes, the first shows the most probable one.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        Two axes for each level of `by`, or a figure to fill. One axes gets the mean alone. By default, a new figure.
    inputs : (str, str), optional
        Two numeric inputs. By default, the first two.
    by : str or None, default "auto"
        A column whose four commonest levels each get a row of maps. "auto" chooses as `curve` does.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.
    limits : (low, high), or one such pair for each input, optional
        The ends of the axes, which may reach beyond the data.
    points : int, optional
        The grid's points along each input. By default 40 to 80, to suit the lengthscale.
    at : dict, optional
        Values for the columns that are held still. By default, their medians and commonest levels, and no `Group`'s
        effect.
    data : bool, default True
        Whether to show the training rows.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The mean's and then the sd's, for each level of `by`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x, z = rng.uniform(0, 6, (2, 40))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + np.cos(z) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x, z)", data, seed=1)
    >>> mean, sd = gpost.plots.maps(fit, points=20)
    >>> mean.get_title(), sd.get_title()
    ('mean of y', 'sd of y')
    """
    table = Inputs(fit, at)
    plane = Plane.over(table, inputs, limits, points)
    by = table.split_by(by)
    mean_alone = canvas.is_one_axes(ax)
    layers = plane.layers(by)[:1] if mean_alone else plane.layers(by)
    terms = table.terms(*plane.names, by)
    predictions = [fit.predict(table.frame(layer.varied), quantity, terms=terms) for layer in layers]

    # All layers share their scales, so that their colours compare.
    means = np.ma.masked_invalid([each.mean for each in predictions])  # one that a few draws would decide is blank
    is_probability = responses.has_labels(fit.posterior) and quantity != "latent"
    mean_scale = PROBABILITY_SCALE if is_probability else ColourScale("viridis", means.min(), means.max())
    sd_scale = ColourScale("Purples", 0, np.nan_to_num([each.sd for each in predictions]).max())

    axes = canvas.panels(ax, 1 if mean_alone else 2 * len(layers), MAP, columns=2)
    for place, (layer, prediction) in enumerate(zip(layers, predictions, strict=True)):
        field = _Field(plane, layer, prediction)
        marks = field.paint_mean(axes[2 * place], mean_scale, table.held(*plane.names, by))
        if data:
            field.scatter(axes[2 * place], marks)
        if mean_alone:
            break
        field.paint_sd(axes[2 * place + 1], sd_scale)
        if data:
            # Doubt about a label depends on the labels nearby, and doubt about a number only on where the rows lie.
            plain_dots = canvas.dots(len(layer.rows)) | {"color": INK}
            field.scatter(axes[2 * place + 1], marks if is_probability else plain_dots)
    return canvas.returned(axes)


@dataclass(frozen=True)
class _Field:
    """A prediction over one layer."""

    plane: Plane
    layer: Layer
    prediction: Prediction

    @property
    def per_class(self) -> bool:
        return self.prediction.mean.ndim == 2

    @property
    def label(self) -> str:
        return responses.quantity_label(self.plane.inputs.posterior, self.prediction.kind)

    def paint_mean(self, ax: Axes, scale: ColourScale, subtitle: str) -> Style:
        """Returns the style that shows each training row's response in the map's own colours."""
        posterior = self.plane.inputs.posterior
        rows = self.layer.rows
        style = _ringed_dots(len(rows))
        if self.per_class:
            self.plane.paint_classes(ax, self.prediction.mean)
            canvas.title(ax, f"most probable {posterior.encoding.response}{self.layer.suffix}", subtitle)
            return style | {"c": [colour(int(code)) for code in rows.y]}
        bar = self.plane.paint(ax, self.prediction.mean, scale)
        canvas.title(ax, f"mean of {self.label}{self.layer.suffix}", subtitle)
        observed = responses.observed(posterior, rows, self.prediction.kind)
        if observed is None:
            return style | {"color": INK}
        return style | {"c": observed, "cmap": bar.mappable.cmap, "norm": bar.mappable.norm}

    def paint_sd(self, ax: Axes, scale: ColourScale) -> None:
        """With classes, the sd is that of the most probable one."""
        sd = self.prediction.sd
        if self.per_class:
            sd = sd[np.arange(len(sd)), self.prediction.mean.argmax(axis=1)]
        self.plane.paint(ax, sd, scale)
        subject = "its probability" if self.per_class else self.label
        canvas.title(ax, f"sd of {subject}{self.layer.suffix}")

    def scatter(self, ax: Axes, style: Style) -> None:
        ax.scatter(*self.plane.places(self.layer.rows), **style)


def _ringed_dots(rows: int) -> Style:
    """Large, solid and ringed in white, to be seen against their own colour."""
    style = canvas.dots(rows)
    area = style["s"]
    return style | {"s": 2 * area, "alpha": 1, "linewidths": area / 20, "edgecolors": "white"}
