"""Default priors scaled to the data, so that a change of units changes nothing but the units."""

from collections.abc import Mapping
from math import hypot, log, sqrt

from gpost.covariance.geometry import on_sphere
from gpost.covariance.layout import linear_covariates, slope_covariates
from gpost.data.dataset import Dataset
from gpost.data.encoding import Encoding
from gpost.data.spacing import Spacing
from gpost.errors import GpostError
from gpost.planning.coefficients import (
    INTERCEPT,
    Margin,
    added_sds,
    coded,
    margin_of_coefficient,
    offsets_of,
    without_offsets,
)
from gpost.planning.names import term_name
from gpost.planning.periods import check_durations, default_period
from gpost.planning.spatial import check_geometry, default_angle
from gpost.posterior.assembly import latent_scales
from gpost.spec.automatic import unchosen
from gpost.spec.kernels import Kernel, Periodic, Product, Stationary, amplitude_of
from gpost.spec.likelihoods.records import Latent, Scale
from gpost.spec.model import ModelSpec
from gpost.spec.priors import LKJ, LogNormal, Normal, Pooled, Prior
from gpost.spec.terms import GP, Group, Linear
from gpost.spec.trend import Trend

EVEN_ENOUGH = 3.0  # clustering up to this, as of skewed inputs, leaves the prior of a lengthscale as it is
MOST_CLUSTERED_INPUTS = 3  # with more, clusters along one input say little about the distances between rows
FEWEST_POOLED = 6  # inputs, from which their lengthscales have a hierarchical prior
POOLED_SDS = 1.0, 1.0  # of each log lengthscale about the others, and of the shift that they share
PERIODIC_LENGTHSCALE = LogNormal(0, 0.7)  # it has no unit: from a few harmonics to little more than a sine
DRIFT_STRETCH = 2  # beside a periodic factor, as a season's shape drifts slowly
COEFFICIENT_REACH = 2  # the prior sd of a covariate's effect over one of its sds, in spreads of f
RESERVED_NAMES = ("intercept", "amplitude", "lengthscale", "period", "weights")  # no term may take one


def fill_in(model: ModelSpec, data: Dataset) -> ModelSpec:
    """The model with a name for every term and a prior for every parameter that was left out."""
    latents = model.likelihood.computed.latent_functions(len(data.encoding.labels))
    scales = latent_scales(model, without_offsets(model, data.sample))
    model = with_names(model, data)
    functions = {
        latent.name: _fill_function(model.functions[latent.name], data, latent, scale)
        for latent, scale in zip(latents, scales, strict=True)
    }
    filled = model.with_functions(functions)
    likelihood = filled.likelihood
    missing = [name for name, stated in likelihood.stated_arguments.items() if stated is None]
    defaults = {name: likelihood.default_at(name, scales[0]) for name in missing}
    return filled.replace(likelihood=likelihood.with_arguments(defaults))


def with_names(model: ModelSpec, data: Dataset) -> ModelSpec:
    """The model with a name for every term."""
    taken = {*RESERVED_NAMES, *model.likelihood.arguments, *_shape_names(model)}
    functions = {}
    for latent in model.likelihood.computed.latent_functions(len(data.encoding.labels)):
        function = model.functions[latent.name]
        terms = [term.replace(name=term_name(term, latent.prefix, taken)) for term in function.terms]
        functions[latent.name] = function.replace(terms=terms)
    return model.with_functions(functions)


def _shape_names(model: ModelSpec) -> set[str]:
    """Those of kernels' own parameters that are keys of the draws as they stand, as for a lone GP term."""
    gps = [term for term in model.terms if isinstance(term, GP)]
    names = set(gps[0].kernel.parts[0].shape_names) if len(gps) == 1 else set()
    if len(gps) == 1 and gps[0].kernel.parts[0].rotated:
        names.add("angle")
    if shared := names.intersection(model.likelihood.arguments):
        raise GpostError(f"The kernel and the likelihood both have a parameter {min(shared)!r}. Rename one of them.")
    return names


def _fill_function(model: ModelSpec, data: Dataset, latent: Latent, scale: Scale) -> ModelSpec:
    offsets = offsets_of(model, data.sample)
    centre = scale.centre - (float(offsets.mean()) if len(offsets) else 0.0)
    # With a fixed intercept, the terms must also reach from it to the data.
    distance = centre - model.intercept if isinstance(model.intercept, float) else 0.0
    reach = hypot(scale.spread, distance)
    encoding = data.encoding
    stated = [coded(term, model.terms, encoding, not isinstance(model.intercept, float)) for term in model.terms]
    added = added_sds(stated, encoding, COEFFICIENT_REACH * reach)
    terms = []
    for term in stated:
        by = encoding.columns.get(term.by or "")
        multiplier = hypot(by.mean, by.sd) if by else 1.0  # its root mean square
        amplitude = scale.amplitude(reach, multiplier or 1.0)
        if isinstance(term, GP):
            term = term.replace(kernel=_fill_kernel(term, data, amplitude))
        elif isinstance(term, Linear):
            term = _fill_linear(term, encoding, reach, model.intercept is None, added)
        elif isinstance(term, Trend):
            term = _fill_trend(term, encoding, scale, reach)
        elif term.amplitude is None:
            term = term.replace(amplitude=amplitude)
        if isinstance(term, Group) and term.slopes:
            term = _fill_slopes(term, encoding, scale, reach)
        terms.append(term)
    intercept_sd = hypot(scale.spread, added.get(INTERCEPT, 0.0))
    default_intercept = Normal(centre, intercept_sd) if latent.has_intercept else 0.0
    return model.replace(terms=terms, intercept=default_intercept if model.intercept is None else model.intercept)


def _fill_kernel(term: GP, data: Dataset, amplitude: Prior) -> Kernel:
    term = term.replace(kernel=unchosen(term.kernel))
    parts = [_fill_part(term, part, data) for part in term.kernel.parts]
    if amplitude_of(term.kernel) is None:
        parts[0] = parts[0].replace(amplitude=amplitude)
    return parts[0] if len(parts) == 1 else Product(tuple(parts))


def _fill_part(term: GP, part: Stationary, data: Dataset) -> Stationary:
    names = part.inputs_among(term.on)
    check_geometry(str(term.name), part, names, data)
    if isinstance(part.lengthscale, tuple) and len(part.lengthscale) != len(names):
        raise GpostError(
            f"{term.name} has {len(names)} input(s) but {len(part.lengthscale)} lengthscales. "
            "Give one for each input, or one for all."
        )
    check_durations(term, part, data)
    x = on_sphere(data.sample.matrix(names)) if part.sphere else data.sample.matrix(names)
    spacings = [Spacing.of(each) for each in x]
    whole_sds = x.std(1) if part.sphere else [data.encoding.columns[name].sd for name in names]
    sds = [(each.sd if each.has_far_values else sd) or 1.0 for each, sd in zip(spacings, whole_sds, strict=True)]
    if isinstance(part, Periodic):
        part = part.replace(period=part.period or default_period(x[0], max(sds)))
        defaults: list[Prior] = [PERIODIC_LENGTHSCALE] * len(names)
    else:
        seasons = [each for each in term.kernel.parts if each.is_periodic]
        drifts = any(set(each.inputs_among(term.on)) & set(names) for each in seasons)
        stretch = DRIFT_STRETCH if drifts else 1
        defaults = _default_lengthscales(
            [stretch * sd for sd in sds], spacings, part.has_one_lengthscale or part.rotated
        )
    if isinstance(part.lengthscale, tuple) and part.rotated:
        defaults *= 2
    stated = part.lengthscale if isinstance(part.lengthscale, tuple) else [part.lengthscale] * len(defaults)
    lengths = [default if own is None else own for own, default in zip(stated, defaults, strict=True)]
    filled = part.replace(lengthscale=lengths[0] if len(set(lengths)) == 1 else lengths)
    return filled.replace(angle=default_angle(filled, names, data)) if part.rotated and part.angle is None else filled


def _default_lengthscales(sds: list[float], spacings: list[Spacing], isotropic: bool) -> list[Prior]:
    """Log-normal about the typical distance between rows, which grows as the root of the number of inputs.

    Clustered inputs have a second scale, that within a cluster. The prior then spans both.
    """
    few = len(sds) <= MOST_CLUSTERED_INPUTS
    clustering = [spacing.clustering if few else 1.0 for spacing in spacings]
    medians = [sd * sqrt(len(sds)) for sd in sds]
    if len(sds) >= FEWEST_POOLED and not isotropic:
        return [Pooled(log(median), *POOLED_SDS) for median in medians]
    if isotropic:
        medians = [hypot(*sds)]
        clustering = [min(clustering)]
    shifts = [log(max(each / EVEN_ENOUGH, 1)) / 2 for each in clustering]
    return [LogNormal(log(median) - shift, hypot(1, shift)) for median, shift in zip(medians, shifts, strict=True)]


def _fill_trend(term: Trend, encoding: Encoding, scale: Scale, reach: float) -> Trend:
    """Over the span of the rows, each way of wandering could move f as far as any other term."""
    column = encoding.columns[term.on]
    span = column.high - column.low or 1.0
    defaults = {
        "level": scale.amplitude(reach, sqrt(span)),
        "slope": scale.amplitude(reach, sqrt(span**3 / 3)),
        "drift": Normal(0, COEFFICIENT_REACH * reach / (column.sd or 1.0)),
    }
    return term.replace(**{name: prior for name, prior in defaults.items() if getattr(term, name) is None})


def _fill_slopes(term: Group, encoding: Encoding, scale: Scale, reach: float) -> Group:
    if term.centred is None:
        columns = [encoding.columns[name] for name in term.slopes if name in encoding.columns]
        is_far = (max(each.low, -each.high) > each.high - each.low or "date" in each.kind for each in columns)
        term = term.replace(centred=any(is_far))
    slopes = slope_covariates(term, encoding)
    stated = term.slope_amplitude if isinstance(term.slope_amplitude, tuple) else [term.slope_amplitude] * len(slopes)
    if len(stated) != len(slopes):
        labels = [label for label, _ in slopes]
        raise GpostError(f"{term.name} has slopes in {labels}, but {len(stated)} amplitudes. Give one for each.")
    priors = [own or scale.amplitude(reach, slope.sd) for own, (_, slope) in zip(stated, slopes, strict=True)]
    correlation = LKJ() if term.correlation is None else term.correlation
    return term.replace(slope_amplitude=priors[0] if len(set(priors)) == 1 else priors or None, correlation=correlation)


def _fill_linear(
    term: Linear, encoding: Encoding, spread: float, centred: bool, added: Mapping[Margin, float]
) -> Linear:
    term = term.replace(centred=centred if term.centred is None else term.centred)
    covariates = linear_covariates(term, encoding)
    stated = term.coefficients if isinstance(term.coefficients, tuple) else [term.coefficients] * len(covariates)
    if len(stated) != len(covariates):
        labels = [label for label, _ in covariates]
        raise GpostError(f"{term.name} has coefficients for {labels}, but {len(stated)} were given. Give one for each.")
    defaults = [
        Normal(0, hypot(COEFFICIENT_REACH * spread / each.sd, added.get(margin_of_coefficient(term, each), 0.0)))
        for _, each in covariates
    ]
    priors = [default if own is None else own for own, default in zip(stated, defaults, strict=True)]
    return term.replace(coefficients=priors[0] if len(set(priors)) == 1 else priors)
