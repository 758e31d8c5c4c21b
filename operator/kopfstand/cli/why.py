"""`kopfstand why`."""

import asyncio
import json

import click
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from kopfstand.cli.diagnosis import diagnose
from kopfstand.cli.objects import cluster_options, kind_and_name, namespace_option
from kopfstand.cli.recorded import external_line, workflow_lines
from kopfstand.decide.fates import FATES
from kopfstand.model.json import Json
from kopfstand.telemetry.logs import on_one_line

_NO_LEASE = "No Lease was found. That is usual without leader election, as under a local `kopf run`."


@click.command()
@click.argument("target", metavar="KIND/NAME")
@namespace_option
@click.option("-o", "--output", type=click.Choice(["tree", "json"]), default="tree", show_default=True)
@cluster_options
def why(target: str, namespace: str | None, output: str) -> None:
    """Show why an object is, or is not, ready.

    It shows the conditions, the workflows with their steps, the children and theirs, the finalizers, recent
    Events, and whether the operator holds its Lease. All of that comes from the API server, so the operator
    need not be running.
    """
    report = asyncio.run(diagnose(*kind_and_name(target), namespace))
    if output == "json":
        click.echo(json.dumps(report, indent=2))
        return
    tree = Tree(_headline(report, report["namespace"]))
    _add_section(tree, "Conditions", [_condition(condition) for condition in report["conditions"]])
    if report["workflows"]:
        branch = tree.add(Text("Workflows", style="bold"))
        for workflow in report["workflows"]:
            headline, *steps = (Text(on_one_line(line)) for line in workflow_lines(workflow))
            branch.add(headline).children.extend(map(Tree, steps))
    if report["children"]:
        _grow(tree.add(Text("Children", style="bold")), report)
    sections = {
        "Claims of StatefulSets": [
            f"Each {each['prefix']}N {FATES[each['onDeletion']]}" for each in report["claims"]
        ],
        "Outside the cluster": [external_line(external) for external in report["externals"]],
        "In other clusters": [
            f"{child}, through the Secret {cluster['secret']}"
            for cluster in report["clusters"]
            for child in cluster["children"]
        ],
        "Record": [report["recordProblem"]] if report["recordProblem"] else [],
        "Finalizers": [_finalizer(each, report["deleting"]) for each in report["finalizerHolders"]],
        "Events": [
            f"{e['time']} {e['type']} {e['reason']} (x{e['count']}): {e['message']}" for e in report["events"]
        ],
        "Operator": [_lease(lease) for lease in report["leases"]] or [_NO_LEASE],
        "Could not look at": report["unreadable"],
    }
    for title, lines in sections.items():
        _add_section(tree, title, lines)
    console = Console()
    # A pipe has no width, and whoever reads it wants each line whole.
    Console(width=None if console.is_terminal else 100_000).print(tree)


def _add_section(tree: Tree, title: str, lines: list[str]) -> None:
    if lines:
        branch = tree.add(Text(title, style="bold"))
        for line in lines:
            branch.add(Text(on_one_line(line)))


def _headline(node: Json, beside: str) -> Text:
    """An object's line. It has the namespace only if that differs from `beside`, which is the owner's."""
    name = node["name"]
    if node["namespace"] and beside not in ("", node["namespace"]):
        name = f"{node['namespace']}/{name}"
    verdict, colour = ("ready", "green") if node["ready"] else (f"not ready: {node['why']}", "red")
    data = f"  (may hold data: {node['data']})" if node["data"] else ""
    if node["data"] or node["onDeletion"] == "stays":
        data += f"  ({FATES[node['onDeletion']]})"
    return Text.assemble(
        (on_one_line(f"{node['kind']} {name}"), "bold"), "  ", (on_one_line(verdict), colour), data
    )


def _grow(tree: Tree, owner: Json) -> None:
    for child in owner["children"]:
        _grow(tree.add(_headline(child, owner["namespace"])), child)


def _condition(condition: Json) -> str:
    words = ": ".join(str(condition[member]) for member in ("reason", "message") if condition.get(member))
    stale = f" (about generation {condition['observedGeneration']})" if condition["stale"] else ""
    return f"{condition['type']}={condition.get('status')}{stale} {words}".rstrip()


def _finalizer(finalizer: Json, is_deleting: bool) -> str:
    held = f"{finalizer['name']} is held by {finalizer['holder'] or 'a controller that has left no name'}."
    return f"{held} {finalizer['wayOut']}" if is_deleting else held


def _lease(lease: Json) -> str:
    name = f"the Lease {lease['namespace']}/{lease['name']}"
    consequence = "the operator is not running"
    if "shard" in lease:
        name += f" of this object's shard ({lease['shard']}, among {lease['shards']})"
        consequence = "no replica is working on it"
    if lease["held"]:
        return f"{lease['holder']} holds {name}."
    renewed = f"It was last renewed at {lease['renewed']}." if lease["renewed"] else "It was never held."
    return f"Nobody holds {name}, so {consequence}. {renewed}"
