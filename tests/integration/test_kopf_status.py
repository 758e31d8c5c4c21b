"""`Operator(kopf_status=True)` on an unchanged kopf operator."""

import os

import pytest

from kopfstand import Model, Operator, Predecessor, Resource, Status
from kopfstand.manifests.yaml import to_stream, to_yaml
from tests.support.audit import WRITES, requests
from tests.support.charts import rendered
from tests.support.process import BIN, ROOT, script
from tests.support.widgets import fresh_group

FREE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
OPERATOR = ROOT / "tests/support/every_handler.py"
RESULTS = {"created", "flaky/inner", "ticked", "served", "seen"}


def crd(group, status=FREE, subresources=True):
    schema = {"type": "object", "properties": {"spec": FREE, "status": status}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    version |= {"subresources": {"status": {}}} if subresources else {}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Note", "plural": "notes"},
        "versions": [version],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"notes.{group}"},
        "spec": spec,
    }


class Notes:
    def __init__(self, box, kopf_run):
        self.box, self.kopf_run, self.group = box, kopf_run, fresh_group()

    async def start(self, **variables):
        self.process = self.kopf_run(
            "--standalone", "-n", self.box.namespace, OPERATOR, KIND=f"notes.{self.group}", **variables
        )

    def calls(self):
        return [line for line in self.process.log.splitlines() if line.startswith("CALL")]

    async def sized(self, size):
        obj = {
            "apiVersion": f"{self.group}/v1",
            "kind": "Note",
            "metadata": {"name": "n"},
            "spec": {"size": size},
        }

        def is_handled(live):
            status, annotations = live.get("status", {}), live["metadata"].get("annotations", {})
            stored = status.get("kopf", {}).get("plain.example.com/last-handled-configuration", "") + str(
                annotations
            )
            is_written = status.get("sized/spec.size") == size and (size != 3 or "last" in status)
            return is_written and status.keys() >= RESULTS and f'"size":{size}}}' in stored.replace(" ", "")

        return await self.box.wait(await self.box.apply(obj), is_handled)

    def writes(self):
        made = requests(self.box.cluster, self.box.namespace, "kopf/")
        return [
            each
            for each in made
            if each["verb"] in WRITES and each["objectRef"].get("apiGroup") == self.group
        ]


def plain(status):
    return {
        name: value
        for name, value in status.items()
        if name not in ("kopf", "conditions", "observedGeneration")
    }


def ready_of(obj):
    return next(
        (each["status"], each["reason"]) for each in obj["status"]["conditions"] if each["type"] == "Ready"
    )


async def test_the_calls_and_the_status_are_the_same_and_only_applies_reach_the_status(box, kopf_run):
    seen = []
    for variables in ({}, {"APPLIED": "1"}):
        await box.install(crd((notes := Notes(box, kopf_run)).group))
        await notes.start(**variables)
        states = [await notes.sized(size) for size in (1, 2, 13, 3)]
        await box.client.delete(states[-1])
        await box.gone(states[-1])
        await notes.process.stop()
        assert "inconsistencies" not in notes.process.log
        seen.append((notes.calls(), [plain(each["status"]) for each in states]))
    for without, with_it in zip(*seen, strict=True):
        for one, other in zip(without, with_it, strict=True):
            assert one == other
    assert "hint" in states[0]["status"] and "hint" not in states[1]["status"]
    assert [ready_of(each) for each in states[1:]] == [
        ("True", "Handled"),
        ("False", "HandlerFailed"),
        ("True", "Handled"),
    ]
    assert states[-1]["status"]["observedGeneration"] == 4 and "hunter2" not in str(states)
    to_main = [
        each
        for each in notes.writes()
        if not each["objectRef"].get("subresource") and each["responseStatus"]["code"] == 200
    ]
    to_status = [each["requestURI"] for each in notes.writes() if each["objectRef"].get("subresource")]
    assert len(to_main) == 2 and "annotations" not in states[-1]["metadata"]
    assert to_status and all("force=true" in each for each in to_status)


async def test_it_can_be_turned_on_for_live_objects_and_off_again(box, kopf_run):
    await box.install(crd((notes := Notes(box, kopf_run)).group))
    calls = []
    for size, variables in enumerate(({}, {"APPLIED": "1"}, {"TURNED_OFF": "1"}), 1):
        await notes.start(**variables)
        obj = await notes.sized(size)
        await notes.process.stop()
        calls += notes.calls()
        assert ("hint" in obj["status"]) == (size == 1)
    assert [sum(f'["{name}"' in each for each in calls) for name in ("created", "updated")] == [1, 2]
    await box.client.patch(obj, {"metadata": {"finalizers": None}})


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"subresources": False}, "subresources: {status: {}}"),
        ({"status": {"type": "object", "properties": {"a": FREE}}}, "kopf: {type"),
    ],
)
async def test_a_crd_that_cannot_hold_it_stops_the_start(box, kopf_run, changes, line):
    await box.install(crd((notes := Notes(box, kopf_run)).group, **changes))
    await notes.start(APPLIED="1")
    assert await notes.process.exit_code() == 1 and line in notes.process.log


def test_generate_makes_a_chart_from_its_own_crds_and_rights(cluster, tmp_path):
    source = """
    del Widget
    app = Operator("plain", kopf_status=True)
    app.allow("secrets", "get")
    """
    (tmp_path / "crds.yaml").write_text(to_yaml(own := crd("own.example.com")))
    command = (
        "generate",
        script(tmp_path, source),
        "--chart",
        tmp_path / "chart",
        "--own-crd",
        tmp_path / "crds.yaml",
    )
    cluster.run("env", f"PYTHONPATH={ROOT}", BIN / "kopfstand", *command)
    objects = {each["kind"]: each for each in rendered(cluster, chart=tmp_path / "chart")}
    assert objects["CustomResourceDefinition"]["spec"] == own["spec"]
    granted = {name for rule in objects["ClusterRole"]["rules"] for name in rule["resources"]}
    assert granted == {"notes", "notes/status", "events", "secrets"}


async def test_dev_runs_it_with_the_crd_among_its_samples_and_the_rights_of_its_chart(spawn, tmp_path):
    note = {
        "apiVersion": "dev.example.com/v1",
        "kind": "Note",
        "metadata": {"name": "n"},
        "spec": {"size": 1},
    }
    (sample := tmp_path / "sample.yaml").write_text(to_stream([crd("dev.example.com"), note]))
    environment = os.environ | {"APPLIED": "1", "KIND": "notes.dev.example.com"}
    dev = spawn([BIN / "kopfstand", "dev", OPERATOR, sample], environment, tmp_path)
    await dev.says("Note/default/n: Ready")


MAKER = """
    import os

    import kopf

    from kopfstand import Operator

    app = Operator(name := os.environ["NAME"], kopf_status=True)

    @kopf.on.startup()
    def configure(settings, **_):
        settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix=f"{name}.example.com")

    @kopf.on.create(os.environ["KIND"], id=name)
    def make(**_):
        return {"id": 4711}
"""


async def made_by(name, box, group, kopf_run, tmp_path):
    process = kopf_run(
        "--standalone", "-n", box.namespace, script(tmp_path, MAKER), KIND=f"notes.{group}", NAME=name
    )
    note = await box.apply({"apiVersion": f"{group}/v1", "kind": "Note", "metadata": {"name": "n"}})
    await box.wait(note, lambda live: name in live.get("status", ()))
    await process.stop()
    return note


async def test_two_operators_of_one_kind_each_handle_it_and_a_reconciler_keeps_their_results(
    box, kopf_run, tmp_path
):
    await box.install(crd(group := fresh_group()))
    for name in ("one", "two"):
        note = await made_by(name, box, group, kopf_run, tmp_path)

    class Note(Resource[Model, Status], api=f"{group}/v1"): ...

    app, seen = Operator("one", replaces=Predecessor.kopf()), []

    @app.reconcile(Note)
    async def reconcile(obj, ctx):
        seen.append(ctx.predecessor_status.get("one"))

    await box.run(app)
    await box.idle()
    await box.restart()
    status = (await box.wait(note))["status"]
    assert len(seen) > 1 and all(each == {"id": 4711} for each in [*seen, status["one"], status["two"]])
