"""`make bench`: run the work in alternating rounds, and hold the medians against the targets."""

import argparse
import asyncio
import compileall
import functools
import json
import statistics
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import failover, interfaces, scale, work
from tests.benchmarks.chart import PEERS, chart
from tests.support.process import ROOT, source_at

WORK = {peer: functools.partial(work.compare, peer) for peer in PEERS}
WORK |= {
    "many": work.many,
    "children": work.children,
    "idle": work.backlog_then_idle,
    "secrets": work.secrets,
    "readers": work.edit_among_readers,
    "one_replica": functools.partial(work.computing, 1),
    "two_replicas": functools.partial(work.computing, 2),
    "verify": functools.partial(work.verify, "examples/greeter.py", "examples/greeting.yaml"),
    "verify_kopf": functools.partial(
        work.verify,
        "--command=VARIANT=sound kopf run --standalone -A tests/corpus/plain_kopf.py",
        "--setup=tests/corpus/crd.yaml",
        "tests/corpus/note.1.yaml",
    ),
    "pods": work.first_process,
    "failover": failover.failover,
    "starts": interfaces.starts,
    "mutation": interfaces.mutation,
    "why": interfaces.why_among_others,
    "growth": interfaces.growth,
    "kopf_status": interfaces.kopf_with_and_without,
    "dev": work.save_to_effect,
    "among_300": functools.partial(scale.pod_event, 300),
    "among_3000": functools.partial(scale.pod_event, 3000),
    "joining": scale.joining,
    "other_pods": work.other_pods,
    "externals": work.externals,
    "clusters": work.remote_clusters,
}
# These are measured both on the working tree and, as "NAME before", on the revision of `--against`.
COMPARED = {
    "status": functools.partial(work.cold_and_restart, "ours", work.COUNT),
    "workload": work.workload,
    "idle_shards": work.idle_shards,
}
# This one runs both at once, and is given the revision's source.
WORK["latency"] = work.latency_beside
WORK |= {name: functools.partial(run, ROOT / "operator") for name, run in COMPARED.items()}
# These take minutes each, mostly to fill a server or to watch an idle operator, so only `--all` has them.
SLOW = (
    "plain_kopf", "many", "children", "idle", "secrets", "readers", "one_replica", "two_replicas",
    "among_300", "among_3000", "joining", "other_pods", "clusters", "idle_shards",
)  # fmt: skip


def ratio(figure, peer):
    return lambda m: m["ours"][figure] / m[peer][figure]


def of_before(name, figure):
    return lambda m: m[name][figure] / m[f"{name} before"][figure]


def further_kilobytes(m):
    return 1000 * (m["many"]["rss"] - m["ours"]["rss"]) / (work.MANY - work.COUNT)


# Each must be at most its limit. "The revision" is the one of `--against`, by default the last release.
TARGETS = [
    ("Cold start: CPU, of tuned kopf's", ratio("cpu", "tuned_kopf"), 0.4),
    ("Cold start: wall, of tuned kopf's", ratio("wall", "tuned_kopf"), 0.5),
    ("Cold start: peak RSS, of tuned kopf's", ratio("rss", "tuned_kopf"), 1),
    ("Cold start: writes an object", lambda m: m["ours"]["writes"], 1),
    ("Restart: writes", lambda m: m["ours"]["restart writes"], 0),
    ("Restart with two children an object: writes", lambda m: m["children"]["restart writes"], 0),
    ("Restart: CPU, of tuned kopf's", ratio("restart cpu", "tuned_kopf"), 0.75),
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
    ("Status alone, cold start: CPU, of the revision's", of_before("status", "cpu"), 0.9),
    ("Status alone, restart: CPU, of the revision's", of_before("status", "restart cpu"), 1.05),
    (
        "Status alone: median from an edit to its status, of the revision's",
        lambda m: m["latency"]["edit median"],
        1.05,
    ),
    ("Status alone: peak RSS, of the revision's", of_before("status", "rss"), 1.05),
    *(
        (
            f"Three children, {phase or 'cold start'}: {title}, of the revision's",
            of_before("workload", f"{phase} {figure}".strip()),
            0.9 if (figure, phase) == ("cpu", "") else 1.05,
        )
        for title, figure in (("CPU", "cpu"), ("peak RSS", "rss"))
        for phase in ("", "restart", "rollout", "periodic")
    ),
    ("Three children, cold start: writes, of the revision's", of_before("workload", "writes"), 1),
    (
        "Three children: writes in a restart, a rollout and periodic passes",
        lambda m: sum(m["workload"][f"{phase} writes"] for phase in ("restart", "rollout", "periodic")),
        0,
    ),
    ("`kopfstand dev`: s from a save to its effect, at the longest", lambda m: m["dev"]["longest"], 3),
    (
        "A handler of 20 ms on two replicas: time to all Ready, of one replica's",
        lambda m: m["two_replicas"]["wall"] / m["one_replica"]["wall"],
        0.65,
    ),
    (
        "Edit while a Secret has woken 2,000: % of them ahead of it",
        lambda m: 100 * m["readers"]["passes ahead"] / work.READERS,
        2,
    ),
    (
        "A Pod's event among 3,000 owners: CPU, of that among 300",
        lambda m: m["among_3000"]["microseconds"] / m["among_300"]["microseconds"],
        1.3,
    ),
    (
        "A replica joins at 100,000 objects: s for the longest turn",
        lambda m: m["joining"]["longest turn"],
        0.25,
    ),
    ("Shards move: passes beyond one for each of their objects", lambda m: m["joining"]["further passes"], 0),
    (
        "Two idle replicas, 128 shards: Lease requests, of the revision's",
        of_before("idle_shards", "lease requests"),
        1.05,
    ),
    ("`Only` beside 20,000 other Pods: MB more RSS", lambda m: m["other_pods"]["more rss"], 5),
    ("1,000 `External`s, restart: finds for each", lambda m: m["externals"]["finds"], 1),
    ("1,000 `External`s, restart: writes", lambda m: m["externals"]["restart writes"], 0),
    ("A blocking `find`: of 16 workers, those not in one", lambda m: 16 - m["externals"]["at once"], 4),
    ("100 other clusters: MB of RSS for each", lambda m: m["clusters"]["rss each"], 1),
    ("100 other clusters, idle: requests but watches", lambda m: m["clusters"]["idle requests"], 0),
    ("`kopfstand cluster --pods`: s to a first ready process", lambda m: m["pods"]["wall"], 15),
    ("Valkey: s from a dead primary to a write", lambda m: m["failover"]["wall"], 5),
    ("Verifying the greeter: seconds", lambda m: m["verify"]["wall"], 15),
    ("Verifying a plain kopf operator with three writes: seconds", lambda m: m["verify_kopf"]["wall"], 90),
    ("`kopfstand --help`: seconds", lambda m: m["starts"]["help"], 0.25),
    ("The pytest plugin, in a test that does not use it: seconds", lambda m: m["starts"]["plugin"], 0.1),
    ("`kopfstand why` beside 60,000 other objects: seconds", lambda m: m["why"]["wall"], 2),
    ("Mutating 183 KB: ms", lambda m: m["mutation"]["milliseconds"], 30),
    ("A roll of 100 members: CPU, of that of 10", lambda m: m["growth"]["roll"], 12),
    ("One pass over 100 members: CPU, of that over 10", lambda m: m["growth"]["roll, one pass"], 12),
    ("One pass over 200 `External`s: CPU, of that over 20", lambda m: m["growth"]["externals, one pass"], 12),
    ("200 `External`s of one owner: CPU, of that of 20", lambda m: m["growth"]["externals"], 12),
    ("`kopfstand kept` with 10,000 claims: CPU, of that with 1,000", lambda m: m["growth"]["kept"], 12),
    ("`kopf_status=True`: CPU, of tuned kopf's", lambda m: m["kopf_status"]["cpu"], 1.2),
    ("`kopf_status=True`: writes, of tuned kopf's", lambda m: m["kopf_status"]["writes"], 1),
    ("Idle: % of a core", lambda m: m["idle"]["idle cpu"], 1),
]


def shown(figures):
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


def measured(options, folder):
    """The figures of each round, by work. `folder` is for the other revision's source."""
    works = {}
    earlier = options.against and source_at(options.against, folder)
    for name in options.only or [name for name in WORK if options.all or name not in SLOW]:
        if name != "latency":
            works[name] = WORK[name]
        elif options.against:
            works[name] = functools.partial(WORK[name], earlier)
        if options.against and name in COMPARED:
            works[f"{name} before"] = functools.partial(COMPARED[name], earlier)
    # pip has compiled the peers' libraries, and would compile ours but for the editable install.
    for source in (ROOT / "operator", folder):
        compileall.compile_dir(source, quiet=1)

    saved = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    for number in range(1, (options.rounds or 3) + 1):
        # Whichever of two comes first must gain nothing by that.
        for name, run in works.items() if number % 2 else reversed(works.items()):
            is_due = number == 1 or options.rounds or name.split()[0] in COMPARED
            if is_due and len(results := saved.setdefault(name, [])) < number:
                results.append(asyncio.run(run()))
                print(f"round {number}, {name}: {shown(results[-1])}", flush=True)
                if options.results:
                    options.results.write_text(json.dumps(saved))
    return {name: saved[name] for name in works}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORK)
    parser.add_argument("--all", action="store_true", help="with the slow work too")
    parser.add_argument("--rounds", type=int, help="by default 3 beside the revision, and otherwise 1")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument(
        "--against", metavar="REVISION", default="86d0ecd", help="the git revision to compare with"
    )
    parser.add_argument("--results", type=Path, help="save each result here, and go on from what is there")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        rounds = measured(options, Path(folder))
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
