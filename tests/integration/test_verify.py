"""`verify` finds planted bugs, and nothing in a sound operator."""

import shlex
import subprocess

import pytest

from kopfstand import Operator, UsageError
from kopfstand.testing import Cluster, Sandbox
from tests.support.planted import Site, operator, site
from tests.support.process import BIN, ROOT
from tests.support.widgets import Widget, widget
from tests.support.workloads import job, workload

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
    "stamps": ("none", "writes on a restart"),
    "restless": ("none", "never goes quiet"),
}


@pytest.mark.parametrize("bug", BUGS)
async def test_a_planted_bug_is_found(sandbox, bug):
    run, words = BUGS[bug]
    tickets, steps = [], STEPS if bug in ("frozen", "edge", "rotates on edit", "swallows") else STEPS[:1]
    # Of the bugs that many runs find, the one run is asked for, which also tests a replay.
    only = run if run[-1:].isdigit() else None
    with pytest.raises(AssertionError, match=f"(?s){words}.*only='{run}"):
        await sandbox.verify(operator(bug, tickets), *steps, observe=lambda: tickets, only=only, budget=600)


async def test_the_same_operator_without_a_bug_passes_and_leaves_nothing(sandbox):
    tickets = []
    result = await sandbox.verify(operator(None, tickets), *STEPS[:2], observe=lambda: tickets, budget=600)
    assert {name.partition("-")[0] for name in result.explored} == {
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

    found = verify("examples/vault_with_a_bug.py", "examples/vault.yaml")
    assert found.returncode == 1
    story = found.stdout.partition("\n\nOne finding")[0]
    assert story in (ROOT / "docs" / "verify.md").read_text()
    replayed = verify(*shlex.split(found.stdout.partition("kopfstand verify ")[2]))
    assert (replayed.returncode, replayed.stdout.startswith(story)) == (1, True)
    (tmp_path / "bad.yaml").write_text("- 1")
    assert verify("examples/greeter.py", tmp_path / "bad.yaml").returncode == 2
