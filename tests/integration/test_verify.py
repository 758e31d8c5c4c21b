"""`verify` finds planted bugs, and nothing in a sound operator."""

import contextlib
import hashlib
import shlex
import subprocess
from typing import Literal

import pytest
from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Model, Operator, Resource, Settings, UsageError
from kopfstand.testing import Cluster, Sandbox, call
from tests.support.planted import Site, operator, site
from tests.support.process import BIN, ROOT, kopfstand, script
from tests.support.spokes import spreading
from tests.support.verifying import verify_first
from tests.support.widgets import Widget, WidgetStatus, widget
from tests.support.workloads import claim, job, workload

STEPS = site(text="a"), site(text="b"), site(text="c")
# Each bug, with the run that must find it and what that says.
BUGS = {
    "duplicate": ("crash-2", r"observed\[1\]: is 's', and not absent"),
    "regenerates": ("crash-2", "Secret/s.data.password: held a random value"),
    "rotates on edit": ("none", "Secret/s.data.password: held a random value"),
    "frozen": ("fresh", "ConfigMap/note.data.text: is 'c', and not 'a'"),
    "edge": ("down-2", "ConfigMap/note.data.text: is 'a', and not 'c'"),
    "never prunes": ("edit-", "ConfigMap/cache: should not exist"),
    "swallows": ("fail-9", "ConfigMap/note.data.text: is 'b', and not 'c'"),
    "gives up": ("fail-3", r"conditions\[Ready\].status: is 'False'"),
    "leaks": ("delete-", "(left behind|not as it was)"),
    "stuck": ("", "Site/s: is never done being deleted"),
    "stamps": ("none", "writes on a restart.*Site/s.status.stamp"),
    "restless": ("none", "never goes quiet"),
}


SLOW = "never prunes", "restless"


@pytest.mark.parametrize(
    "bug", [pytest.param(bug, marks=pytest.mark.thorough) if bug in SLOW else bug for bug in BUGS]
)
async def test_a_planted_bug_is_found(sandbox, bug):
    run, words = BUGS[bug]
    tickets, steps = (
        [],
        STEPS if bug in ("frozen", "edge", "rotates on edit", "swallows", "gives up") else STEPS[:1],
    )
    # Of the bugs that many runs find, the one run is asked for, which also tests a replay.
    only = run if run[-1:].isdigit() else None
    with pytest.raises(AssertionError, match=f"(?s){words}.*only='{run}"):
        await sandbox.verify(
            operator(bug, tickets), *steps, observe=lambda: tickets, only=only, budget=600, first=True
        )


async def test_the_same_operator_without_a_bug_passes_and_leaves_nothing(sandbox):
    tickets = []
    result = await sandbox.verify(operator(None, tickets), *STEPS[:2], observe=lambda: tickets, budget=600)
    assert {name.rstrip("-0123456789") for name in result.explored} == {
        "crash-delete",
        "recreate",
        "restore",
        "delete-child",
        "break",
        "stale",
        "crash",
        "fail",
        "lose",
        "delete",
        "down",
        "fresh",
        "edit",
    }
    assert (result.unexplored, result.remark) == ((), "")
    assert await sandbox.client.list(Site, sandbox.namespace) == []


async def test_a_difference_can_be_accepted_and_a_short_budget_says_what_is_left(sandbox):
    app, accept = operator("frozen", []), ["*.text"]
    assert (await sandbox.verify(app, *STEPS[:2], accept=accept, only="fresh")).explored == ("fresh",)
    with pytest.warns(UserWarning, match="left unexplored: .*crash-1"):
        await sandbox.verify(app, STEPS[0], budget=0)


async def test_it_refuses_a_cluster_that_is_not_its_own(sandbox, tmp_path):
    theirs = Sandbox(Cluster(sandbox.cluster.kubeconfig), sandbox.client, sandbox.namespace, tmp_path)
    with pytest.raises(UsageError, match="embedded control plane"):
        await theirs.verify(operator(None, []), site())


@pytest.mark.parametrize(
    "child",
    [*map(workload, ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")), job()],
    ids=lambda c: c["kind"],
)
async def test_the_stand_in_makes_a_workload_ready(box, child):
    app = Operator("waiting")

    @app.reconcile(Widget, owns=[f"{child['apiVersion']}/{child['kind']}"])
    async def reconcile(obj, ctx):
        ctx.require_ready(await ctx.apply(child))

    await box.run(app)
    await box.not_ready(await box.apply(widget()))
    await box.make_workloads_ready()
    await box.ready(widget())


def test_the_command_tells_a_story_that_can_be_replayed(tmp_path):
    def verify(*words):
        return subprocess.run(
            [BIN / "kopfstand", "verify", *words], cwd=ROOT, capture_output=True, text=True, timeout=300
        )

    found = verify("examples/vault_with_a_bug.py", "examples/vault.yaml", "--first")
    assert found.returncode == 1
    story = found.stdout.partition("\n\nOne finding")[0]
    assert story in (ROOT / "docs" / "verify.md").read_text()
    replayed = verify(*shlex.split(found.stdout.partition("kopfstand verify ")[2]))
    assert (replayed.returncode, replayed.stdout.startswith(story)) == (1, True)
    (tmp_path / "bad.yaml").write_text("- 1")
    assert verify("examples/greeter.py", tmp_path / "bad.yaml").returncode == 2


def handling(function, **options):
    (app := Operator("verified")).reconcile(Widget, **options)(function)
    return app


async def test_what_was_made_just_before_a_crash_and_a_deletion_is_a_leak(box):
    def note(obj):
        return V1ConfigMap(metadata={"name": "note", "namespace": obj.metadata.namespace})

    async def reconcile(obj, ctx):
        await ctx.client.apply(note(obj), manager="notes")
        return WidgetStatus(size=1)

    async def cleanup(obj, ctx):
        if obj.status and obj.status.size:
            await ctx.client.delete(note(obj))

    (app := handling(reconcile)).cleanup(Widget)(cleanup)
    app.allow(V1ConfigMap, "create", "patch", "delete")
    with pytest.raises(AssertionError, match="ConfigMap/note: is left behind"):
        await box.verify(app, widget(), only="crash-delete-2", accept=["restart"])


@pytest.mark.thorough
async def test_a_volume_that_is_deleted_and_made_anew_is_a_finding(box):
    async def forgetful(obj, ctx):
        if obj.status and obj.status.size not in (None, obj.spec.size):
            ctx.run_again(after=0)
        else:
            await ctx.apply(claim())
        return WidgetStatus(size=obj.spec.size)

    app = Operator("verified", settings=Settings(protect_data=False))
    app.reconcile(Widget, owns=["persistentvolumeclaims"])(forgetful)
    with pytest.raises(AssertionError, match="PersistentVolumeClaim/w: was deleted and made anew"):
        await box.verify(app, widget(size=1), widget(size=2), first=True)


@pytest.mark.parametrize("child", [job(), workload()], ids=["Job", "Deployment"])
@pytest.mark.parametrize("is_sound", [False, True])
async def test_a_pass_that_dies_when_a_workload_fails_is_a_finding(box, child, is_sound):
    async def reconcile(obj, ctx):
        live = await ctx.apply(child)
        if not ctx.require_ready(live) and "conditions" in live.get("status", {}) and not is_sound:
            ctx.log.info(live["status"]["why"])

    app = handling(reconcile, owns=[f"{child['apiVersion']}/{child['kind']}"])
    with contextlib.nullcontext() if is_sound else pytest.raises(AssertionError, match="dies of KeyError"):
        assert (await box.verify(app, widget(), only="break-1")).explored == ("break-1",)


async def test_a_refusal_of_a_generated_edit_is_a_note(box):
    class Spec(Model):
        label: Literal["fine", "not fine"] = "fine"

    class Tag(Resource[Spec], api="verified.example.com/v1"): ...

    @(app := Operator("tags")).reconcile(Tag, owns=["configmaps"])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(metadata={"labels": {"a": obj.spec.label}}))

    [note] = (await box.verify(app, Tag(metadata={"name": "t"}, spec={"label": "fine"}), only="edit-1")).notes
    assert "'not fine'" in note and "ConfigMap/t: 422" in note


async def test_nothing_is_verified_if_every_pass_is_refused(box):
    async def reconcile(obj, ctx):
        await ctx.client.list("secrets", obj.metadata.namespace)

    with pytest.raises(AssertionError, match=r"(?s)Nothing was verified.*Forbidden"):
        await box.verify(handling(reconcile), widget())


@pytest.mark.parametrize("run", ["fresh", "down-2", "edit-1"])
async def test_what_is_kept_or_held_from_earlier_steps_is_no_finding(box, run):
    async def reconcile(obj, ctx):
        name = f"n{hashlib.sha256(obj.spec.model_dump_json().encode()).hexdigest()[:8]}"
        await ctx.apply(job() | {"metadata": {"name": name}}, keep=True)
        await ctx.apply(claim(name))

    app = Operator("verified")
    app.reconcile(Widget, owns=["jobs.batch", "persistentvolumeclaims"])(reconcile)
    assert (await box.verify(app, *(widget(size=size) for size in (1, 2, 3)), only=run)).explored == (run,)


async def test_strict_fails_when_the_budget_leaves_runs_unmade(sandbox):
    with pytest.raises(AssertionError, match="left unexplored"):
        await sandbox.verify(operator(None, []), site(), budget=0, strict=True)


async def test_children_in_other_clusters_go_to_throwaway_ones(box, spoke):
    await verify_first(5, box, spreading(), widget(names=["spoke/a"]), widget(names=["spoke/b"]), budget=8)


async def test_plan_shows_a_write_through_the_client(box, tmp_path):
    source = """
    app = Operator("writer")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        await ctx.client.create(V1ConfigMap(metadata=dict(name="note", namespace=obj.metadata.namespace)))
    """
    await box.apply(widget())
    plan = await kopfstand(
        box, "plan", script(tmp_path, source), "widgets.test.example.com/w", "-n", box.namespace
    )
    assert f"POST ConfigMap {box.namespace}/note (through a client)" in plan


@pytest.mark.parametrize(("replicas", "outcome"), [(1, "ready"), (0, "not_ready")])
async def test_in_a_call_a_given_child_that_is_changed_is_not_ready(replicas, outcome):
    async def reconcile(obj, ctx):
        ctx.require_ready(await ctx.apply(workload(replicas=replicas)))

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    status = counts | {"conditions": [{"type": "Available", "status": "True"}]}
    given = workload(replicas=1) | {"metadata": {"name": "w"}, "status": status}
    result = await call(handling(reconcile, owns=["deployments.apps"]), reconcile, widget(), [given])
    assert result.outcome == outcome


@pytest.mark.parametrize(("args", "outcome"), [("ab", "ready"), ("abc", "not_ready"), ("a", "not_ready")])
async def test_in_a_call_a_list_that_grows_or_shrinks_is_a_change(args, outcome):
    async def reconcile(obj, ctx):
        ctx.require_ready(await ctx.apply(workload(container={"args": [*args]})))

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    status = counts | {"conditions": [{"type": "Available", "status": "True"}]}
    given = workload(container={"args": [*"ab"]}) | {"metadata": {"name": "w"}, "status": status}
    result = await call(handling(reconcile, owns=["deployments.apps"]), reconcile, widget(), [given])
    assert result.outcome == outcome


async def test_nothing_is_verified_if_the_sample_is_never_handled(box):
    async def reconcile(obj, ctx): ...

    with pytest.raises(AssertionError, match=r"Nothing was verified.*never handled Widget/w"):
        await box.verify(handling(reconcile, labels={"mine": "yes"}), widget())


async def test_nothing_is_verified_if_the_passes_of_a_child_fail(box):
    async def reconcile(obj, ctx):
        await ctx.apply(site())

    @(app := handling(reconcile, owns=[Site])).reconcile(Site)
    async def dies(obj, ctx):
        raise KeyError

    with pytest.raises(AssertionError, match=r"(?s)Nothing was verified.*Site/s.*KeyError"):
        await box.verify(app, widget(), only="none")


async def test_the_webhooks_of_an_earlier_run_are_not_left_pointing_nowhere(box):
    async def reconcile(obj, ctx): ...

    @(app := handling(reconcile)).validate(Widget)
    async def check(obj, admission): ...

    await box.run(app)
    assert (await box.verify(app, widget(), only="crash-1")).explored == ("crash-1",)
