"""Draw the README's picture: a default forecast of a real series, and a default map of a real survey."""

from matplotlib.figure import Figure

from .analyses import ANALYSES, fitted
from .workloads import ROOT


def main():
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    options = {"seed": 1}

    co2 = ANALYSES["co2"]
    past, future = co2.load()
    fitted(co2.formula, past, options)[0].plot("forecast", left, test=future, history=144)
    left.set(title=co2.formula, xlabel="", ylabel="CO₂ at Mauna Loa (ppm)")

    rain = ANALYSES["sic100"]
    fitted(rain.formula, rain.load()[0], options)[0].plot("maps", right)
    right.set(title=rain.formula, xlabel="Rain in Switzerland", ylabel="", xticks=[], yticks=[])
    figure.savefig(ROOT / "docs" / "figures" / "real.png", dpi=100)


if __name__ == "__main__":
    main()
