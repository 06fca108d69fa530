"""Runs the suites, prints their medians, and exits with 1 if a target is missed."""

import argparse
import compileall
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks import chart, suites
from benchmarks.measure import ROOT, describe


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, metavar="SVG", help=f"draw {', '.join(chart.PANELS)}")
    arguments = parser.parse_args()
    names = arguments.suites or known
    if not set(chart.PANELS if arguments.chart else ()) <= set(names) <= set(known):
        parser.error(f"the suites are {', '.join(known)}, and a chart needs {', '.join(chart.PANELS)}")
    compileall.compile_dir(ROOT / "src", quiet=1)  # As installing does, and has done for the peers.
    reports = {}
    for name in names:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        print(f"\n{name}: {suite.__doc__}", flush=True)
        report = reports[name] = suite.run(arguments.repeats)
        for program, figures in report.figures.items():
            print(f"{program}: {describe(figures)}")
        for target in report.targets:
            print(f"{'met' if target.met else 'MISSED'}: {target.claim} ({target.value:,.2f})", flush=True)
    if arguments.chart:
        chart.draw(reports, arguments.chart)
    sys.exit(not all(target.met for report in reports.values() for target in report.targets))


main()
