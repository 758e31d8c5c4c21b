"""`make bench`: run the work in alternating rounds, and hold the medians against the targets."""

import argparse
import asyncio
import compileall
import functools
import statistics
import sys
from pathlib import Path

from tests.benchmarks import work
from tests.benchmarks.chart import PEERS, chart
from tests.support.process import ROOT

WORK = {peer: functools.partial(work.compare, peer) for peer in PEERS}
WORK |= {
    "many": work.many,
    "children": work.children,
    "idle": work.backlog_then_idle,
    "secrets": work.secrets,
    "verify": work.verify,
}


def ratio(figure, peer):
    return lambda m: m["ours"][figure] / m[peer][figure]


def further_kilobytes(m):
    return 1000 * (m["many"]["rss"] - m["ours"]["rss"]) / (work.MANY - work.COUNT)


# Each must be at most its limit.
TARGETS = [
    ("Cold start: CPU, of plain kopf's", ratio("cpu", "plain_kopf"), 0.14),
    ("Cold start: wall, of plain kopf's", ratio("wall", "plain_kopf"), 0.35),
    ("Cold start: peak RSS, of plain kopf's", ratio("rss", "plain_kopf"), 0.5),
    ("Cold start: writes an object", lambda m: m["ours"]["writes"], 1),
    ("Restart: writes", lambda m: m["ours"]["restart writes"], 0),
    ("Restart with two children an object: writes", lambda m: m["children"]["restart writes"], 0),
    ("Restart: CPU, of the floor's", ratio("restart cpu", "floor"), 2),
    ("Edit to status: median, of the floor's", ratio("edit median", "floor"), 1.5),
    ("Edit to status: p99, of the floor's", ratio("edit p99", "floor"), 1.5),
    (
        "Edit during a cold start: % of the backlog ahead of it",
        lambda m: 100 * m["idle"]["passes ahead"] / m["idle"]["backlog"],
        2,
    ),
    (
        "50,000 objects: CPU an object, of that at 5,000",
        lambda m: m["many"]["cpu"] / m["ours"]["cpu"] / 10,
        1.2,
    ),
    ("50,000 objects: KB of RSS for each further one", further_kilobytes, 6),
    ("2,000 unrelated Secrets of 100 KB: MB more RSS", lambda m: m["secrets"]["more rss"], 20),
    ("Idle: requests but watches and the Lease", lambda m: m["idle"]["idle requests"], 0),
    ("Verifying the greeter: seconds", lambda m: m["verify"]["wall"], 60),
    ("Idle: % of a core", lambda m: m["idle"]["idle cpu"], 1),
]


def shown(figures):
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()

    # pip has compiled the peers' libraries, and would compile ours but for the editable install.
    compileall.compile_dir(ROOT / "operator", quiet=1)
    rounds = {name: [] for name in options.only}
    for number in range(1, options.rounds + 1):
        for name, results in rounds.items():
            results.append(asyncio.run(WORK[name]()))
            print(f"round {number}, {name}: {shown(results[-1])}", flush=True)
    medians = {name: {f: statistics.median(r[f] for r in rs) for f in rs[0]} for name, rs in rounds.items()}
    print(*(f"median, {name}: {shown(figures)}" for name, figures in medians.items()), sep="\n")
    if options.chart:
        options.chart.write_text(chart(medians))

    missed = False
    print("\n| Figure | Measured | At most | |\n|---|---|---|---|")
    for title, measure, limit in TARGETS:
        try:
            value = measure(medians)
        except KeyError:
            print(f"| {title} | not run | {limit} | |")
        else:
            missed |= value > limit
            print(f"| {title} | {value:.3g} | {limit} | {'missed' if value > limit else 'met'} |")
    sys.exit(missed)


if __name__ == "__main__":
    main()
