"""The file of measurements, and the tables and the chart made from it."""

import json
import math
from pathlib import Path

from .workloads import FULL, REFERENCE, ROOT, WORKLOADS

RESULTS = Path(__file__).with_name("results.jsonl")
TOOLS = {
    "gpost": "gpost",
    "stan": "Stan",
    "numpyro": "NumPyro",
    "pymc": "PyMC",
    "pyro": "Pyro",
    "tfp": "TFP",
    "sklearn": "scikit-learn",
}
# method: (its label, the figure that ranks it)
METHODS = {
    "auto": ("auto", "ess_per_s"),
    "nuts": ("NUTS", "ess_per_s"),
    "rewritten": ("NUTS, rewritten", "ess_per_s"),
    "hmc": ("HMC", "run_s"),
    "advi": ("ADVI", "run_s"),
    "grad": ("gradient", "gradient_ms"),
    "cold": ("new process: import and fit", "run_s"),
    "threads": ("auto, default threads and cores", "run_s"),
    "optimise": ("point estimate", "run_s"),
}
TURING = (
    "Turing is not measured. Lui (2020) published, as run + compile seconds on an AWS c5.xlarge, for one chain of "
    "500+500: ADVI 13.2 + 15.3, HMC 64.4 + 20.2, NUTS 102.8 + 11.7."
)
AGREEMENT = 4  # Monte Carlo standard errors


def key(record):
    orders = {"workload": WORKLOADS, "method": METHODS, "tool": TOOLS}
    return tuple(list(order).index(record[field]) for field, order in orders.items())


def load(path=RESULTS):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def upsert(record, path=RESULTS):
    records = {key(r): r for r in [*load(path), record]}
    path.write_text("".join(json.dumps(records[k]) + "\n" for k in sorted(records)))


def find(rows, tool, method):
    return next((row for row in rows if (row["tool"], row["method"]) == (tool, method)), None)


def rows_of(name, records):
    """A workload's records, and NUTS written the usual way: the rewritten run's gradients at the usual way's price."""
    rows = [record for record in records if record["workload"] == name]
    for tool in TOOLS:
        if (chain := find(rows, tool, "rewritten")) and (grad := find(rows, tool, "grad")):
            run_s = chain["gradients"] * grad["gradient_ms"] / 1e3
            times = {"run_s": run_s, "gradient_ms": grad["gradient_ms"], "run_cpu_s": None, "compile_s": None}
            speed = chain["ess"] and chain["ess"] / run_s
            rows.append(chain | times | {"method": "nuts", "ess_per_s": speed, "extrapolated": True})
    return sorted(rows, key=key)


def speed(row, figure):
    return (row[figure] or 0) if figure == "ess_per_s" else 1 / row[figure]


def best_peer(rows, method):
    peers = [row for row in rows if row["method"] == method and row["tool"] != "gpost"]
    return max(peers, key=lambda row: speed(row, METHODS[method][1]), default=None)


def reference_means(name):
    """{label: (mean, Monte Carlo error)} of the long-run posterior, if the workload has one."""
    path = REFERENCE / f"{name}.json"
    if not path.exists():
        return None
    reference = json.loads(path.read_text())
    renamed = {"log_alpha": "log_amplitude", "log_rho": "log_lengthscale", "beta": "intercept"}
    hyperparameters = reference.get("quadrature", reference["hyperparameters"])
    means = {renamed.get(k, k): (v["mean"], v.get("mcse_mean", 0)) for k, v in hyperparameters.items()}
    if WORKLOADS[name].basis:  # its amplitude is a variance
        means["log_amplitude"] = (means["log_amplitude"][0] / 2, 0)
    f = reference.get("f", {"mean": [], "mcse_mean": []})
    return means | {f"f[{i}]": pair for i, pair in enumerate(zip(f["mean"], f["mcse_mean"], strict=True))}


def agreement(row, target):
    """Whether every posterior mean is the target's within Monte Carlo error, and the largest gap in such errors."""
    pairs = [(row["means"][label], target[label]) for label in row["means"] if label in target]
    if not pairs or row["means"] is target:
        return ""
    if any(None in (*a, *b) for a, b in pairs):
        return "no (stuck)"
    z = max(abs(a[0] - b[0]) / math.hypot(a[1], b[1]) for a, b in pairs)
    return f"{'yes' if z < AGREEMENT else 'no'} ({z:.1f})"


def number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(ours, theirs, figure):
    if not (ours and theirs and speed(theirs, figure)):
        return ""
    return f"{number(speed(ours, figure) / speed(theirs, figure))}×" + " (another CPU)" * (ours["cpu"] != theirs["cpu"])


def lead(row, rows):
    """How many times faster one of gpost's rows is than the best peer's, or than gpost on one thread."""
    method = "nuts" if row["method"] == "auto" else row["method"]
    rival = find(rows, "gpost", "auto") if method == "threads" else best_peer(rows, method)
    text = ratio(row, rival, METHODS[method][1]) if row["tool"] == "gpost" else ""
    return text and f"{text} {'one thread' if method == 'threads' else TOOLS[rival['tool']]}"


def label(row):
    text = METHODS[row["method"]][0]
    if row["method"] == "rewritten":
        text = f"NUTS, {WORKLOADS[row['workload']].rewrite}"
    return text + ", extrapolated" * ("extrapolated" in row)


def notes(row, ours):
    items = ["on another CPU"] if ours and ours["cpu"] != row["cpu"] else []
    if "chains" in row and row["method"] != "cold":
        shortened = row["method"] != "hmc" and (row["chains"], row["length"]) != FULL
        items.append(f"{row['chains']:g} × ({row['length']:g}+{row['length']:g})" + ", shortened" * shortened)
    if row["method"] in ("advi", "optimise"):
        items.append(f"amplitude {number(row.get('amplitude'))}")
    if row["seeds"] > 1:
        items.append(f"{row['seeds']} seeds")
    if row.get("divergences"):
        items.append(f"{row['divergences']:g} divergent")
    if row.get("unconverged") and row["method"] not in ("hmc", "advi"):
        items.append(f"{row['unconverged']} not converged")
    return "; ".join(items)


def markdown(columns, lines):
    """A table of dicts. A column whose name starts with ">" is aligned to the right."""
    names = [column.lstrip(">") for column in columns]
    rule = ["--:" if column[0] == ">" else "---" for column in columns]
    body = [[line.get(name, "") for name in names] for line in lines]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [names, rule, *body])


def workload_table(name, records, missing):
    rows, lines = rows_of(name, records), []
    reference, ours = reference_means(name), find(rows, "gpost", "auto")
    target = reference or (ours["means"] if ours else {})
    agrees = f"agrees with {'reference' if reference else 'gpost'}"
    figures = {"run s": "run_s", "CPU s": "run_cpu_s", "compile s": "compile_s", "ESS": "ess", "ESS/s": "ess_per_s"}
    figures["ms/gradient"] = "gradient_ms"
    for row in rows:
        line = {column: number(row.get(field)) for column, field in figures.items()}
        line |= {"tool": TOOLS[row["tool"]], "method": label(row), "notes": notes(row, ours)}
        line |= {"R-hat": f"{row['rhat'] or math.nan:.3f}" if "rhat" in row else "", agrees: agreement(row, target)}
        lines.append(line | {"lead over the best": lead(row, rows)})
    lines += [
        {"tool": TOOLS[tool], "method": METHODS[method][0], "notes": why} for (tool, method), why in missing.items()
    ]
    columns = [
        "tool",
        "method",
        *(f">{column}" for column in [*figures, "R-hat"]),
        agrees,
        "lead over the best",
        "notes",
    ]
    return f"### {name}\n\n{markdown(columns, lines)}" + f"\n{TURING}\n" * (name == "moons50")


def contests(records):
    """(title, gpost's default fit, the best peer's NUTS) for each workload, and for each rewritten form."""
    for name, workload in WORKLOADS.items():
        rows = rows_of(name, records)
        for method, title in (("nuts", name), ("rewritten", f"{name}, {workload.rewrite}")):
            if peer := best_peer(rows, method):
                yield title + " (peer extrapolated)" * ("extrapolated" in peer), find(rows, "gpost", "auto"), peer


def summary(records):
    lines = [
        {
            "workload": title,
            "gpost s": number(ours and ours["run_s"]),
            "gpost ESS/s": number(ours and ours["ess_per_s"]),
            "best peer": TOOLS[peer["tool"]],
            "its ESS/s": number(peer["ess_per_s"]),
            "ratio": ratio(ours, peer, "ess_per_s"),
        }
        for title, ours, peer in contests(records)
    ]
    table = markdown(["workload", ">gpost s", ">gpost ESS/s", "best peer", ">its ESS/s", ">ratio"], lines)
    dates, cpus = (", ".join(sorted({record[field] for record in records})) for field in ("date", "cpu"))
    versions = ", ".join(sorted({" ".join(item) for record in records for item in record["versions"].items()}))
    return f"### Summary\n\n{table}" + f"\nMeasured on {cpus}; {dates}. Versions: {versions}." * bool(records)


def chart(records, path=ROOT / "docs" / "figures" / "comparison.png"):
    """Draw gpost's effective draws per second beside the best peer's."""
    from matplotlib.figure import Figure

    pairs = [(title, a, b) for title, a, b in contests(records) if a and a["ess_per_s"] and b["ess_per_s"]]
    if not pairs:
        raise SystemExit("No workload has a record of both gpost and a peer: run python -m benchmarks.compare first.")
    titles, ours, peers = zip(*pairs, strict=True)
    figure = Figure(figsize=(9, 1.2 + 0.42 * len(pairs)), layout="constrained")
    axes = figure.subplots()
    bars = [
        ("gpost, whole fit", ours, "#1f6fb2", -0.2, [ratio(a, b, "ess_per_s") for _, a, b in pairs]),
        ("best peer's NUTS, without compiling", peers, "#b0b0b0", 0.2, [TOOLS[peer["tool"]] for peer in peers]),
    ]
    for name, rows, colour, shift, texts in bars:
        places, widths = [i + shift for i in range(len(rows))], [row["ess_per_s"] for row in rows]
        axes.bar_label(axes.barh(places, widths, 0.4, color=colour, label=name, log=True), texts, padding=3, size=8)
    axes.set(yticks=range(len(titles)), yticklabels=titles, xlabel="effective draws per second, one core")
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
