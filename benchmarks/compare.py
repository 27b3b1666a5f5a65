"""Run gpost and its peers side by side, one after the other, and print a table for each workload."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import report
from .measure import measure
from .setup import installed
from .workloads import WORKLOADS


def jobs(name, methods, peers, records):
    """The (tool, method) pairs to run on a workload. gpost also runs methods that are asked for by name."""
    workload = WORKLOADS[name]
    for method in methods or ("auto", *workload.extras):
        if method not in ("rewritten", "optimise"):
            yield "gpost", method
    wanted = {"nuts" if method == "auto" else method for method in methods or ("auto", *workload.extras)}
    offered = {method: list(workload.peers) for method in ("nuts", *workload.extras) if method != "threads"}
    if workload.rewrite:  # the report extrapolates the usual way from these two
        offered = dict.fromkeys(("rewritten", "grad"), offered["nuts"])
        wanted |= set(offered) if "nuts" in wanted else set()
    for method, able in offered.items():
        able = {"cold": ["numpyro"], "optimise": ["sklearn"]}.get(method, able)
        chosen = [peer for peer in able if peer in peers or "all" in peers]
        if "best" in peers:
            best = report.best_peer([r for r in records if r["workload"] == name and installed(r["tool"])], method)
            chosen = [best["tool"] if best else able[0]]
        yield from ((peer, method) for peer in chosen if method in wanted)


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="workload", help=f"default: {' '.join(WORKLOADS)}")
    add(
        "--peers",
        nargs="+",
        default=["numpyro"],
        choices=[*list(report.TOOLS)[1:], "best", "all", "none"],
        help="default: numpyro",
    )
    add("--methods", nargs="+", choices=report.METHODS, help="default: those of each workload")
    add("--seeds", type=int, default=5, help="how many for gpost (default 5); 0 runs the peers alone")
    add("--peer-seeds", type=int, default=1, help="how many for each peer (default 1)")
    add("--results", type=Path, default=report.RESULTS, help="the file of measurements")
    add("--report", action="store_true", help="print the recorded tables, and run nothing")
    add("--chart", action="store_true", help="draw docs/figures/comparison.png from the records, and run nothing")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {min(unknown)!r}; choose from {', '.join(WORKLOADS)}")
    return options


def run(name, options):
    """Measure and record one workload. Returns why any job gave no measurement, as {(tool, method): reason}."""
    try:
        WORKLOADS[name].data()
    except FileNotFoundError:
        return {("gpost", "auto"): "skipped: no data (set GPOST_DATA)"}
    missing = {}
    for tool, method in jobs(name, options.methods, options.peers, report.load(options.results)):
        seeds = range(1, 1 + (options.seeds if tool == "gpost" else options.peer_seeds))
        if not installed(tool):
            missing[tool, method] = f"absent (python -m benchmarks.setup {tool})"
        elif seeds:
            print(f"{name}: {tool}, {method}", file=sys.stderr, flush=True)
            try:
                report.upsert(measure(tool, name, method, seeds), options.results)
            except subprocess.CalledProcessError as error:
                print(error.stderr[-3000:], file=sys.stderr)
                missing[tool, method] = "failed"
    return missing


def main():
    options = parse()
    if options.chart:
        return report.chart(report.load(options.results))
    names, failed = options.workloads or list(WORKLOADS), False
    for name in names:
        missing = {} if options.report else run(name, options)
        failed |= "failed" in missing.values()
        print(report.workload_table(name, report.load(options.results), missing), flush=True)
    print(report.summary([record for record in report.load(options.results) if record["workload"] in names]))
    return failed


if __name__ == "__main__":
    sys.exit(main())
