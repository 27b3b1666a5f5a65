"""What the example scripts share: their arguments, their reference data, and saving figures."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import gpost

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


def parser(description):
    warnings.simplefilter("ignore", gpost.GpostWarning)  # each fit's print-out repeats its warnings
    result = argparse.ArgumentParser(description=description)
    result.add_argument("out", type=Path, help="the folder for figures and tables")
    result.add_argument("--quick", action="store_true", help="short runs, which only show that the script works")
    return result


def read(name):
    """The two inputs and the response of a reference data set."""
    table = np.loadtxt(REFERENCE / f"{name}.csv", delimiter=",", skiprows=1)
    return table[:, :2], table[:, 2]


def parts(names, rows, columns, size):
    """A figure, and a subfigure under each heading."""
    figure = pyplot.figure(figsize=size, layout="constrained")
    cells = dict(zip(names, figure.subfigures(rows, columns, squeeze=False).flat, strict=True))
    for name, cell in cells.items():
        cell.suptitle(name, fontweight="bold")
    return figure, cells


def save(figure, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    pyplot.close(figure)
