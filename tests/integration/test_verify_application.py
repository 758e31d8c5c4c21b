"""`verify` on what an application goes through: its pods, a restore, a second life, and the author's
invariant.
"""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Pod, V1Secret

from kopfstand import Operator
from tests.support.pods import IMAGES, pod
from tests.support.process import BIN, ROOT, script
from tests.support.widgets import Widget, WidgetStatus, widget

NOTES = "--setup=tests/corpus/crd.yaml", "tests/corpus/note.1.yaml", "tests/corpus/note.2.yaml"


def verify(file, variant, *words):
    command = (
        BIN / "kopfstand",
        "verify",
        f"--command=kopf run --standalone -A {file}",
        "--wait=5",
        "--quiet=1.5",
        "-o",
        "json",
    )
    environment = os.environ | {"VARIANT": variant, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*command, *words, *NOTES], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    return done.returncode, json.loads(done.stdout)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("variant", "run", "words"),
    [
        ("loses the password", "recreate", "Secret/password.data.it: was made anew"),
        ("backs up too soon", "none", "beside one that was still ending"),
        ("trusts its status", "restore", "Job/backup-"),
        ("restarts all", "none", "were all down at once"),
        ("sound", "recreate", ""),
        ("sound", "restore", ""),
    ],
)
def test_a_planted_bug_is_found_on_real_pods_and_the_sound_twin_is_not_accused(variant, run, words):
    kept = "--accept=PersistentVolumeClaim/data", "--accept=Secret/password"
    kept = kept[:1] if "password" in variant else kept
    code, report = verify(
        "tests/corpus/with_pods.py",
        variant,
        f"--image=python={IMAGES['python']}",
        f"--only={run}",
        "--first",
        *kept,
    )
    assert code == bool(words) and words in report["finding"], report


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("variant", "words"), [("never repairs", "ConfigMap/memo: is missing"), ("sound", "")]
)
def test_a_deleted_child_must_come_back(variant, words):
    code, report = verify("tests/corpus/plain_kopf.py", variant, "--only=delete-child-1")
    assert code == bool(words) and words in report["finding"], report
    assert "ConfigMap/memo" in report["made"] and "succeeded" in Path(report["log"]).read_text()


@pytest.mark.thorough
@pytest.mark.parametrize("run", ["kill-pod-1", "evict-pod-1"])
@pytest.mark.parametrize("is_sound", [False, True])
async def test_a_pod_that_has_gone_must_come_back(pods, run, is_sound):
    (app := Operator("starter")).allow(V1Pod, "create")

    @app.reconcile(Widget, owns=[V1Pod] * is_sound)
    async def reconcile(obj, ctx):
        wanted = pod(terminationGracePeriodSeconds=1)
        if is_sound:
            await ctx.apply(wanted)
        elif not (obj.status and obj.status.on):
            owner = {"apiVersion": obj.api_version, "kind": obj.kind, "name": "w", "uid": obj.metadata.uid}
            wanted["metadata"] |= {"namespace": obj.metadata.namespace, "ownerReferences": [owner]}
            await ctx.client.create(wanted)
        return WidgetStatus(on=True)

    finding = pytest.raises(AssertionError, match=r"(?s)Pod/p is (killed|evicted).*Pod/p: is missing")
    with contextlib.nullcontext() if is_sound else finding:
        await pods.verify(app, widget(), only=run)


def test_a_kopf_handler_that_fails_on_every_try_verifies_nothing(tmp_path):
    source = (
        "import kopf\n@kopf.on.create('notes')\ndef made(patch, **_):\n    patch.status['a'] = 1\n    "
        "raise KeyError('oops')"
    )
    code, report = verify(script(tmp_path, source), "", "--quiet=3")
    assert code == 2 and "oops" in report["problem"]


async def test_one_go_reports_each_distinct_finding_and_an_invariant_is_one(box):
    @(app := Operator("careless")).reconcile(Widget, owns=[V1Secret, V1ConfigMap])
    async def reconcile(obj, ctx):
        if not (obj.status and obj.status.on):
            await ctx.apply(V1Secret(string_data={"key": secrets.token_hex()}), keep=True)
            await ctx.apply(V1ConfigMap(data={"a": "1"}))
        return WidgetStatus(on=True)

    async def invariant(client):
        assert not await client.list(V1Secret, box.namespace), "there is a Secret"

    with pytest.raises(AssertionError) as raised:
        await box.verify(app, widget(), invariant=invariant, only="crash-3")
    report = str(raised.value)
    assert report.startswith("Undisturbed, the operator made: ") and report.count("To replay it") >= 2
    assert report.count("there is a Secret") == 1 and "ConfigMap/w" in report.partition("crashed")[2]


async def test_a_default_that_the_operator_has_written_into_the_spec_is_no_finding(box):
    app = Operator("defaults")
    app.allow(Widget, "patch")

    @app.reconcile(Widget)
    async def reconcile(obj, ctx):
        if not obj.status:
            await ctx.client.patch(obj, {"spec": {"mode": "usual"}})
        return WidgetStatus(on=True)

    for number in range(1, 9):
        await box.verify(app, widget(size=1), only=f"edit-{number}")


async def test_a_run_goes_on_until_the_application_has_settled(box):
    app, asked = Operator("slow"), []

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap(data={"a": "1"}))

    async def settled(client):
        """The application is at rest some time after it has been told to start, and then says so."""
        [child] = await client.list(V1ConfigMap, box.namespace) or [None]
        asked.append(child and child.metadata.uid)
        return child and asked.count(child.metadata.uid) > 5

    def observe():
        return [uid for uid in set(asked) if uid and asked.count(uid) <= 5]

    await box.verify(app, widget(), settled=settled, observe=observe, only="crash-1")
    assert len(set(asked) - {None}) == 4 and not observe()


async def test_the_invariant_sees_a_state_that_lasts_only_from_one_write_to_the_next(box):
    app, is_between = Operator("hasty"), [False]

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        is_between[0] = True
        await ctx.apply(V1ConfigMap(data={"a": "1"}))
        is_between[0] = False

    async def invariant():
        assert not is_between[0], "it is between"

    with pytest.raises(AssertionError, match=r"(?s)Nothing was disturbed.*it is between"):
        await box.verify(app, widget(), invariant=invariant, first=True)
