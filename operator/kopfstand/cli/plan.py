"""`kopfstand plan`."""

import asyncio
import contextlib
import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator

import click
import orjson

from kopfstand.cli.diff import diff_lines
from kopfstand.cli.loading import load_source, module_option
from kopfstand.cli.objects import chosen_client, cluster_options, kind_and_name, namespace_option
from kopfstand.client.client import api_of
from kopfstand.client.target import key_in, resolve
from kopfstand.decide.fates import Fate, fate_of, fate_of_child, fate_of_entry, says_delete_data
from kopfstand.decide.gate import Motive
from kopfstand.decide.objects.parent import cluster_called
from kopfstand.decide.problems import held_among
from kopfstand.declarations.operator import Declarations
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.names import KOPF_PREFIX
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import PassResult
from kopfstand.runtime import plan as planning
from kopfstand.status.outcome import State
from kopfstand.status.record import UnreadableRecord, body_without_record, record_of
from kopfstand.telemetry.events import Event


@click.command()
@click.argument("arguments", nargs=-1, required=True, metavar="[FILE]... KIND/NAME")
@module_option
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Let the handler read other namespaces too.")
@cluster_options
def plan(
    arguments: tuple[str, ...], modules: tuple[str, ...], namespace: str | None, all_namespaces: bool
) -> None:
    """Run one pass on a live object, and show what it would change.

    Every write through `ctx` is a server-side dry run. The handler's effects outside the cluster
    still happen, unless it checks `ctx.dry_run`. No step of a workflow is taken, and of an `External` only
    `find` and `differs` are called. The data of Secrets is masked.
    """
    kind, name = kind_and_name(arguments[-1])
    operator = load_source(arguments[:-1], modules).operator()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    plans = asyncio.run(_plan(operator, kind, name, namespace, all_namespaces))
    for each in plans:
        _show(*each)
    if any(result.outcome and result.outcome.state is State.FAILED for result, _, _ in plans):
        raise click.ClickException("the pass failed")


async def _plan(
    operator: Declarations, spelled: str, name: str, namespace: str | None, everywhere: bool
) -> list[planning.Plan]:
    async with chosen_client() as client:
        api = api_of(client)
        served = await resolve(api, spelled)
        kinds = [handler.kind for handler in operator.handlers if handler.kind.resource == served.resource]
        if not kinds:
            raise UsageError(f"{operator.name} has no handler for {served.resource}")
        key = key_in(api, kinds[0], namespace, name)
        namespaces = [] if everywhere or not key.namespace else [key.namespace]
        return await planning.plan(operator, api, kinds[0], key, namespaces)


def _show(plan: PassResult, events: list[Event], own_writes: list[str]) -> None:
    outcome = plan.outcome
    ending = ": ".join(filter(None, (outcome.reason, outcome.message))) if outcome else "no status to report"
    click.secho(f"{plan.handler.status_manager}: {ending}", bold=True)
    if outcome and outcome.raised:
        click.echo("".join(traceback.format_exception(outcome.raised)), err=True)
    changed = bool(plan.step or own_writes)
    for title, old, new in _sections(plan):
        if lines := list(diff_lines(old, new)):
            changed = True
            click.secho(title, bold=True)
            click.echo("\n".join(f"    {line}" for line in lines[1:]))
    for write in own_writes:
        click.secho(f"> {write} (through a client)", bold=True)
    if plan.step:
        workflow, _, step = plan.step.rpartition("/")
        click.secho(f"> Next step of {workflow}: {step} (not taken)", bold=True)
    deleted = {change.before.uid for change in plan.children if change.before and not change.after}
    for decision in (each for each in held_among(plan.problems) if each.candidate.uid not in deleted):
        click.secho(f"= {decision.candidate.name} (held, since {decision.reason})", bold=True)
    for fate, names in _fates_in(plan).items():
        click.echo(
            f"A deletion of the owner would {'keep' if fate == 'stays' else 'take'}: {', '.join(names)}"
        )
    for event in events:
        click.echo(f"Event {event.reason}: {event.message}")
    if plan.run_again is not None:
        click.echo(f"Runs again in {plan.run_again:.0f} s.")
    if not changed:
        click.echo("No changes.")


def _sections(plan: PassResult) -> Iterator[tuple[str, Json | None, Json | None]]:
    """For the owner, each child and each `External`: a title, and the state before and after the pass."""
    yield f"~ {plan.handler.kind.describe(plan.first.key)}", _own(plan.first), _own(plan.latest)
    for change in plan.children:
        name, before, after = change.kind.describe(change.key), change.before, change.after
        if change.cluster:
            name += f" in {cluster_called(change.cluster)}"
        if not after:
            title = _removal(name, change.motive)
        elif not before:
            title = f"+ {name} (create)"
        elif before.uid != after.uid:
            title = f"! {name} (delete, and create anew)"
        else:
            title = f"~ {name}"
        yield title, before.parse() if before else None, after.parse() if after else None
    for entry, fields, wanted, motive in plan.externals:
        if not wanted:
            title = _removal(str(entry), motive)
        elif not fields:
            title = f"+ {entry} (create)"
        else:
            title = f"~ {entry} (update)"
        old, new = ({"fields": orjson.loads(text)} if text else None for text in (fields, wanted))
        # An update that repairs a resource changes no field.
        yield title, None if old == new else old, new


def _fates_in(plan: PassResult) -> dict[Fate, list[str]]:
    """The owner's children after the pass, by what a deletion of the owner would do to them."""
    is_said, fates = says_delete_data(plan.first.parse()), defaultdict[Fate, list[str]](list)
    for change in (each for each in plan.children if each.after):
        fate = fate_of_child(change.kind, change.stored.parse(), is_said)
        fates[fate].append(change.kind.describe(change.key))
    with contextlib.suppress(UnreadableRecord):
        record = record_of(plan.latest)
        for held in (each for each in record.data if each.held):
            fates[fate_of(True, False, held.goes, is_said)].append(str(held))
        for claims in record.claims:
            fate = fate_of(True, claims.orphan or claims.copied, claims.goes, is_said)
            fates[fate].append(f"the claims {claims.prefix}N")
        for entry in record.externals:
            fates[fate_of_entry(entry, is_said)].append(str(entry))
    return fates


def _removal(name: str, motive: Motive | None) -> str:
    return f"- {name} (delete)" if motive in (Motive.ASKED, Motive.OWNER_DELETED) else f"- {name} (prune)"


def _own(obj: Snapshot) -> Json | None:
    """The parts of an object that a pass writes."""
    parts = {
        "annotations": [
            name for name in obj.parse()["metadata"].get("annotations", ()) if name.startswith(KOPF_PREFIX)
        ],
        "finalizers": list(obj.finalizers),
        "status": orjson.loads(body_without_record(obj)).get("status"),
    }
    return {name: part for name, part in parts.items() if part} or None
