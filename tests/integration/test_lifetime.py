"""Data and its record outlive the owner."""

import asyncio
import json
import secrets

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1PersistentVolumeClaim, V1Secret, V1StatefulSet

from kopfstand import Anywhere, NotFound, NotReady, Operator, Paused, Remote, UsageError
from kopfstand.host.operator import declarations_of
from kopfstand.testing import until
from kopfstand.testing.sandbox import opened
from tests.support import databases
from tests.support.audit import events
from tests.support.backups import DELETE_DATA, annotated, back_up, copies_in, restore, wipe
from tests.support.cloud import Cloud, stating
from tests.support.databases import Database, database
from tests.support.process import kopfstand
from tests.support.widgets import Widget, conditions, saying, verdict, widget
from tests.support.workloads import claim, workload

WIDGETS = "widgets.test.example.com"


def keeping(cloud, **options):
    """An operator with a password, and a claim and a bucket for each name. The mode "paused" pauses it."""
    app, thing = Operator("keeper"), cloud.external()

    @app.reconcile(Widget, owns=[V1Secret, V1PersistentVolumeClaim, V1ConfigMap, thing])
    async def reconcile(obj, ctx):
        if obj.spec.mode == "paused":
            raise Paused
        await ctx.apply(
            V1Secret(string_data={"password": secrets.token_hex()}), initial=["data.password"], **options
        )
        await ctx.apply(V1ConfigMap(data={"plain": "1"}))
        for name in obj.spec.names:
            await ctx.apply(claim(name), **options)
            await ctx.apply(thing(name=name), **options)

    return app


@pytest.fixture
def cloud():
    return Cloud()


async def data_in(box, cloud):
    claims = [each["metadata"] for each in await box.client.list("pvc", box.namespace)]
    passwords = [each["data"] for each in await box.client.list("secrets", box.namespace)]
    return (
        [each["name"] for each in claims if "deletionTimestamp" not in each],
        passwords,
        sorted(cloud.things),
    )


async def deleted(box, obj, **options):
    await box.client.delete(obj, **options)
    await box.gone(obj)


async def test_data_stays_is_listed_and_comes_back_even_if_it_is_not_stated(collected, cloud):
    await (box := collected).run(keeping(cloud))
    obj = await box.assert_converges(await box.apply(widget(names=["a", "b"])))
    before = await data_in(box, cloud)
    await deleted(box, obj, propagation="Foreground")
    assert await data_in(box, cloud) == before
    listed = await kopfstand(box, "kept", "-n", box.namespace)
    assert all(
        words in listed
        for words in ("Thing a", "Thing b", "Secret", "kubectl delete persistentvolumeclaims b")
    )

    obj = await box.ready(await box.apply(widget(names=["a"])))
    assert await data_in(box, cloud) == before
    assert all(words in obj.status.condition("DeletionHeld").message for words in ("Thing b", "/b "))
    held = json.loads(await kopfstand(box, "kept", "-n", box.namespace, "-o", "json"))
    assert [each["held"] for each in held] == [True, True]
    assert any(reason == "DataKept" and "Thing b" in message for _, reason, message in await events(box))


@pytest.mark.parametrize("way", ["annotation", "orphan=False"])
async def test_the_two_ways_to_let_data_go_leave_nothing(collected, cloud, way):
    await (box := collected).run(keeping(cloud, orphan=False if way == "orphan=False" else None))
    obj = await box.ready(await box.apply(widget(names=["a"])))
    if way == "annotation":
        await box.client.patch(obj, DELETE_DATA)
    assert "goes with its owner" in await kopfstand(box, "why", f"{WIDGETS}/w", "-n", box.namespace)
    await box.stop()
    await box.client.delete(obj)
    await box.restart()
    await box.gone(obj)
    assert (await data_in(box, cloud), await copies_in(box)) == (([], [], []), [])


@pytest.mark.parametrize("doubt", ["an edit that no pass has seen", "a pause", "--cascade=orphan"])
async def test_in_doubt_data_stays_in_spite_of_orphan_false(collected, cloud, doubt):
    await (box := collected).run(keeping(cloud, orphan=False))
    obj = await box.ready(await box.apply(widget(names=["a"])))
    if doubt == "a pause":
        await box.wait(
            await box.apply(widget(names=["a"], mode="paused")), lambda live: "Paused" in conditions(live)
        )
    await box.stop()
    before = await data_in(box, cloud)
    if doubt.startswith("an edit"):
        await box.client.patch(obj, {"metadata": {"annotations": {"on-delete": "retain"}}})
    await box.client.delete(obj, propagation="Orphan" if doubt.startswith("--") else "Background")
    await box.wait(obj, lambda live: "orphan" not in live.metadata.finalizers)
    await box.restart()
    await box.gone(obj)
    assert await data_in(box, cloud) == before


@pytest.mark.parametrize(("keep", "is_stated_again"), [(False, False), (True, False), (False, True)])
async def test_orphan_false_does_not_count_for_what_is_not_stated(box, cloud, keep, is_stated_again):
    await box.run(keeping(cloud, orphan=False, keep=keep))
    for names in (["a", "b"], ["a"], ["a", "b"])[: 2 + is_stated_again]:
        obj = await box.ready(await box.apply(widget(names=names)))
    await box.restart()
    await deleted(box, obj)
    assert await data_in(box, cloud) == (([], [], []) if is_stated_again else (["b"], [], [2]))


@pytest.mark.parametrize("is_seen", [False, True])
async def test_orphan_false_counts_once_a_named_reconciler_too_has_seen_the_owner(box, cloud, is_seen):
    app, thing, may_go_on = Operator("parts"), cloud.external(), asyncio.Event()

    @app.reconcile(Widget, name="storage", owns=[thing])
    async def storage(obj, ctx):
        if obj.metadata.annotations:
            await may_go_on.wait()
        await ctx.apply(thing(name="bucket"), orphan=False)

    await box.run(app, drain_timeout=0)
    obj = await box.ready(await box.apply(widget()))
    await box.idle()
    passes = []
    box._running.listeners.append(passes.append)
    await box.client.patch(obj, {"metadata": {"annotations": {"on-delete": "perhaps retain"}}})
    await until(lambda: passes)
    if is_seen:
        may_go_on.set()
        await box.idle()
    await box.stop()
    await box.client.delete(obj)
    await box.restart()
    await box.gone(obj)
    assert bool(cloud.things) != is_seen


@pytest.mark.parametrize("comes_back", ["the copy", "the status"])
async def test_an_older_backup_gets_what_its_original_has_left_since(box, cloud, tmp_path, comes_back):
    async with opened(box.cluster, tmp_path) as tenant:
        await box.run(stating(cloud.external(), protect_data=True), namespaces=[tenant.namespace])
        await tenant.ready(await tenant.apply(widget(names=["a"])))
        copy, owner = await back_up(tenant, "configmaps", WIDGETS)
        await deleted(tenant, await tenant.ready(await tenant.apply(widget(names=["a", "b"]))))
        await box.stop()
        if comes_back == "the copy":
            await wipe(tenant, await copies_in(tenant))  # It has gone with the namespace.
            await restore(tenant, [copy, owner])
        else:
            await restore(tenant, [owner], with_status=True)
        await box.restart()
        assert "Thing b" in (await tenant.ready(widget())).status.condition("DeletionHeld").message
        await tenant.ready(await tenant.apply(widget(names=["a", "b"])))
        assert cloud.called("create") == ["a", "b"]
        await box.stop()


@pytest.mark.parametrize("lost", ["claim", "password", "key", "bucket"])
async def test_vanished_data_stalls_its_owner_until_a_person_decides(collected, cloud, lost):
    await (box := collected).run(keeping(cloud))
    obj = await box.ready(
        await box.client.patch(await box.apply(widget(names=["a"])), annotated("retry", "old"))
    )
    await box.stop()
    secret = await box.client.get("secrets", "w")
    if lost == "claim":
        await wipe(box, await back_up(box, "pvc"))
    elif lost == "bucket":
        cloud.things.clear()
    else:
        await (box.client.delete(secret) if lost == "password" else box.client.patch(secret, {"data": None}))
    after_the_loss = [await back_up(box, "pvc", "secrets"), dict(cloud.things)]
    await box.restart()
    assert conditions(await box.not_ready(obj, "DataLost"))["Stalled"] == "True"
    assert [await back_up(box, "pvc", "secrets"), cloud.things] == after_the_loss
    await box.ready(await box.client.patch(obj, annotated("retry", "new")))
    assert all(await data_in(box, cloud))


async def test_data_that_is_brought_back_by_hand_is_taken_up(box, cloud):
    await box.run(keeping(cloud))
    obj = await box.ready(await box.apply(widget(names=["a"])))
    await box.client.delete(await box.client.get("secrets", "w"))
    await box.not_ready(obj, "DataLost")
    await box.client.create(V1Secret(metadata={"name": "w"}, string_data={"password": "old"}))
    await box.restart()
    await box.ready(obj)
    assert (await box.client.get("secrets", "w"))["data"] == {"password": "b2xk"}


async def test_a_lone_password_is_made_anew_with_a_warning(box, cloud):
    await box.run(keeping(cloud))
    await box.ready(await box.apply(widget()))
    await box.client.delete(old := await box.client.get("secrets", "w"))
    await box.wait(old, lambda live: live["data"] != old["data"])
    assert ("Warning", "DataMadeAnew") in [each[:2] for each in await events(box)]


async def test_after_all_is_deleted_by_hand_a_new_owner_starts_afresh(collected):
    await (box := collected).run(databases.app)
    await box.not_ready(obj := await box.apply(database("1")), "DeploymentNotReady")
    await deleted(box, obj)
    await wipe(box, await back_up(box, "pvc", "deployments"))
    obj = await box.not_ready(await box.apply(database("2")), "DeploymentNotReady")
    assert not await box.client.list("jobs", box.namespace)


async def test_a_generated_key_or_id_and_a_declared_kind_are_held(box):
    await box.install(Database)
    app = Operator("keys")

    @app.reconcile(Widget, owns=[V1Secret, V1ConfigMap, Database], data=[Database])
    async def reconcile(obj, ctx):
        await ctx.apply(
            V1Secret(string_data={name: secrets.token_hex() for name in obj.spec.names}), initial=["data.*"]
        )
        for name in obj.spec.names:
            await ctx.apply(
                V1ConfigMap(metadata={"name": name}, data={"id": secrets.token_hex()}), initial=["data.id"]
            )
            await ctx.apply(database(name=name))

    async def contents():
        objects = await back_up(box, "secrets", "configmaps", Database)
        return [
            (each["metadata"]["uid"], each.get("data"))
            for each in objects
            if "record" not in each.get("data", ())
        ]

    await box.run(app)
    await box.ready(await box.apply(widget(names=["ann", "bob"])))
    before = await contents()
    held = (await box.assert_converges(await box.apply(widget(names=["ann"])))).status.condition(
        "DeletionHeld"
    )
    assert all(words in held.message for words in ("key bob of Secret", "ConfigMap", "Database"))
    assert "DeletionHeld" not in conditions(await box.ready(await box.apply(widget(names=["ann", "bob"]))))
    assert await contents() == before


def test_each_choice_that_has_no_safe_default_is_asked_for_with_the_line_to_write(cloud):
    app, thing = Operator("undecided"), cloud.external()

    @app.reconcile(Widget, owns=[Database])
    async def reconcile(obj, ctx): ...

    with pytest.raises(UsageError, match=r"add data=\[Database\]"):
        declarations_of(app).check()
    del thing.holds_data
    with pytest.raises(UsageError, match="holds_data = True"):
        app.reconcile(Database, owns=[thing])


async def test_the_claims_of_a_stateful_set_keep_their_password_and_go_with_it(pods):
    app = Operator("members")
    template = {"metadata": {"name": "data"}, "spec": claim()["spec"]}

    async def upgrade(run, ctx):
        if run.previous:
            await run.apply("stop", members(0))

    def members(count):
        policy = {"whenScaled": "Delete"}
        return workload(
            "StatefulSet",
            replicas=count,
            volumeClaimTemplates=[template],
            persistentVolumeClaimRetentionPolicy=policy,
        )

    @app.reconcile(Widget, owns=[V1Secret, V1StatefulSet])
    async def reconcile(obj, ctx):
        await ctx.apply(V1Secret(string_data={"password": secrets.token_hex()}), initial=["data.password"])
        await ctx.workflow(upgrade, obj.spec.size)
        ctx.require_ready(await ctx.apply(members(1)))

    async def data():
        return [(each["metadata"]["uid"], each.get("data")) for each in await back_up(pods, "pvc", "secrets")]

    await pods.run(app)
    await pods.ready(await pods.apply(widget(size=1)))
    before = await data()
    await deleted(pods, await pods.ready(await pods.apply(widget(size=2))))
    assert "data-w-0" in await kopfstand(pods, "kept", "-n", pods.namespace)
    obj = await pods.ready(await pods.apply(widget(size=2)))
    assert await data() == before
    await deleted(pods, await pods.client.patch(obj, DELETE_DATA))

    async def is_empty():
        return not await data()

    await until(is_empty)


async def fail_an_upgrade(box):
    await box.run(databases.app)
    await box.not_ready(await box.apply(database("1")), "DeploymentNotReady")
    db = await box.apply(database("2"))
    await box.finish_step(db, "backup")
    await box.wait(db, saying("step stop"))
    await box.make_workloads_ready()
    await box.finish_step(db, "migrate", failed=True)
    await box.finish_step(db, "restore")
    await box.not_ready(db, "WorkflowFailed")
    await box.idle()


async def image_in(box):
    return (await box.client.get("deployments", "db"))["spec"]["template"]["spec"]["containers"][0]["image"]


@pytest.mark.parametrize("with_status", [False, True])
@pytest.mark.parametrize("is_due", [False, True])
async def test_a_restore_runs_the_migration_that_is_due_and_no_other(box, with_status, is_due):
    await fail_an_upgrade(box)
    await box.stop()
    await box.apply(database("3" if is_due else "2"))
    backup = await back_up(box, "pvc", "configmaps", Database)
    await wipe(box, backup + await back_up(box, "deployments", "jobs"))
    await box.restart()
    await restore(box, backup, with_status)
    await box.not_ready(database(), "WorkflowRunning" if is_due else "WorkflowFailed")
    await box.idle()
    jobs = [job["spec"]["template"]["spec"]["containers"][0]["args"] for job in await back_up(box, "jobs")]
    assert jobs == [["backup", "1"]] * is_due
    assert is_due or await image_in(box) == "db:1"


async def test_old_data_with_no_record_at_all_is_not_taken_for_new(box):
    await fail_an_upgrade(box)
    await box.stop()
    await wipe(box, await back_up(box, "configmaps", Database, "deployments", "jobs"))
    await box.restart()
    db = await box.not_ready(await box.apply(database("2")), "RecordMissing")
    with pytest.raises(NotFound):
        await image_in(box)
    await box.wait(
        await box.client.patch(db, annotated("reached", '{"upgrade": "1"}')), saying("step backup")
    )


@pytest.mark.parametrize("victim_lives", [True, False])
@pytest.mark.parametrize("finds_by_id", [False, True])
async def test_a_forged_copy_deletes_nothing_and_reaches_nothing_of_another(
    box, cloud, victim_lives, finds_by_id
):
    app, reached = Operator("keeper"), {}
    thing = cloud.external(by_id=finds_by_id)

    @app.reconcile(Widget, owns=[thing])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            reached[obj.metadata.name] = (await ctx.apply(thing(name=name, mode=obj.spec.mode))).id

    await box.run(app)
    await deleted(box, await box.ready(await box.apply(widget("thief", names=["own"]))))
    [own] = await copies_in(box)
    victim = await box.ready(await box.apply(widget("victim", names=["a", "b"], mode="theirs")))
    if not victim_lives:
        await deleted(box, victim)
    [theirs] = [each for each in await copies_in(box) if each["metadata"]["name"] != own["metadata"]["name"]]
    record = json.loads(theirs["data"]["record"]) | {"owner": f"{box.namespace}/thief"}
    record["externals"] = [each | {"deletion": "accepted", "data": False} for each in record["externals"]]
    await box.client.patch(own, {"data": {"record": json.dumps(record)}})
    thief = await box.apply(widget("thief", names=["a"], mode="mine"))
    for patch in (annotated("original-gone", "true"), DELETE_DATA):
        await box.client.patch(thief, patch)
        await box.idle()
    await deleted(box, thief)
    assert reached["thief"] not in (2, 3)
    assert [cloud.things[id].mode for id in (2, 3)] == ["theirs"] * 2


async def test_the_marks_of_deployment_tools_are_not_handed_down(box):
    app = Operator("handing")

    @app.reconcile(Widget, owns=[V1StatefulSet])
    async def reconcile(obj, ctx):
        child = workload("StatefulSet") | {"metadata": {"annotations": dict(obj.metadata.annotations)}}
        child["spec"]["template"]["metadata"]["annotations"] = dict(obj.metadata.annotations)
        await ctx.apply(child)

    tools = (
        "kubectl.kubernetes.io/last-applied-configuration",
        "argocd.argoproj.io/tracking-id",
        "kopfstand.dev/delete-data",
    )
    # The owner is another operator's child, and has the marks of one.
    ours = "kopfstand.dev/owner", "kopfstand.dev/needs", "kopfstand.dev/ttl", "kopfstand.dev/revision"
    await box.run(app)
    await box.ready(
        await box.apply(
            Widget(metadata={"name": "w", "annotations": dict.fromkeys([*tools, *ours, "team"], "{}")})
        )
    )
    live = await box.client.get("statefulsets", "w")
    assert live["spec"]["template"]["metadata"]["annotations"] == {"team": "{}"}
    assert live["metadata"]["annotations"].keys().isdisjoint(tools)


async def test_nothing_in_the_metadata_of_a_secret_depends_on_its_values(box):
    app, seen = Operator("secrets"), []

    @app.reconcile(Widget, owns=[V1Secret])
    async def reconcile(obj, ctx):
        await ctx.apply(V1Secret(string_data={"password": obj.spec.mode}))

    await box.run(app)
    for password in ("summer", "winter"):
        await box.assert_converges(await box.apply(widget(mode=password)))
        seen.append(await box.client.get("secrets", "w"))
    assert (
        seen[0]["metadata"]["annotations"] == seen[1]["metadata"]["annotations"]
        and seen[0]["data"] != seen[1]["data"]
    )


async def test_an_owner_whose_finalizer_was_stripped_leaves_its_bucket_listed(box, cloud):
    await box.run(keeping(cloud))
    await box.ready(await box.apply(widget(names=["a"])))
    await box.stop()
    await wipe(box, await back_up(box, WIDGETS))
    assert "Thing a" in await kopfstand(box, "kept", "-n", box.namespace)


async def test_an_orphan_of_an_earlier_owner_can_be_deleted_by_its_successor(box):
    app = Operator("schedules")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        old = V1ConfigMap(metadata={"name": "old"})
        await (ctx.delete(old) if obj.spec.mode else ctx.apply(old, orphan=True))

    await box.run(app)
    await deleted(box, await box.ready(await box.apply(widget())))
    assert not verdict(await box.ready(await box.apply(widget(mode="tidy"))))
    assert not await back_up(box, "configmaps")


async def test_a_deleted_namespace_goes_and_what_stays_outside_is_listed_at_the_operators(
    collected, cloud, second_plane, tmp_path
):
    app, thing, box = Operator("tenants"), cloud.external(), collected

    @app.reconcile(Widget, owns=[thing, Remote(V1ConfigMap)], labels={"tenant": box.namespace})
    async def reconcile(obj, ctx):
        await ctx.apply(thing(name="bucket"))
        await (await ctx.cluster("spoke")).apply(V1ConfigMap())

    async with opened(box.cluster, tmp_path) as tenant:
        spoke = await tenant.add_cluster("spoke", second_plane)
        await box.run(app, namespaces=[])
        obj = await tenant.ready(
            await tenant.apply(Widget(metadata={"name": "w", "labels": {"tenant": box.namespace}}))
        )
        await tenant.client.delete(await tenant.client.get("secrets", "spoke"))
        await box.client.delete(namespace := await box.client.get("namespaces", tenant.namespace))
        await box.gone(obj, 60)
        await box.gone(namespace, 60)
        assert not await back_up(spoke, "configmaps")
        assert "Thing bucket" in await kopfstand(box, "kept", "-n", tenant.namespace)
        await wipe(box, await copies_in(box))


async def test_an_install_with_roles_keeps_them_until_its_cleanups_have_finished(collected, cloud, tmp_path):
    app, thing, box, may_finish = Operator("roles"), cloud.external(), collected, asyncio.Event()

    @app.reconcile(Widget, owns=[thing])
    async def reconcile(obj, ctx):
        await ctx.apply(thing(name="bucket"), orphan=False)

    @app.cleanup(Widget)
    async def clean_up(obj, ctx):
        await may_finish.wait()

    async with opened(box.cluster, tmp_path) as tenant:
        await box.run(app, namespaces=[tenant.namespace])
        obj = await tenant.ready(await tenant.apply(widget()))
        await box.client.delete(namespace := await box.client.get("namespaces", tenant.namespace))
        await box.wait(namespace, lambda live: "SomeFinalizersRemain" in str(live), 60)
        may_finish.set()
        await box.gone(obj)
        await box.gone(namespace, 60)
        assert not cloud.things


async def test_a_copy_whose_namespace_is_not_found_fails_the_pass(box, cloud):
    async def lose_namespace(request, send):
        if request.is_write and "-record-" in request.path:
            raise NotFound("the namespace is not found", code=404)
        return await send(request)

    running = await box._prepare(declarations_of(keeping(cloud)), None, True, None, {})
    running.links.append(lose_namespace)
    await running.start()
    await box.not_ready(await box.apply(widget()), "NotFound")


async def test_keys_that_were_made_once_are_held_if_the_handler_goes_on_to_state_fewer(box):
    @(app := Operator("keys")).reconcile(Widget, owns=[V1Secret])
    async def reconcile(obj, ctx):
        options = {"update": "never"} if obj.spec.mode else {"initial": ["data.*"]}
        await ctx.apply(V1Secret(string_data={key: secrets.token_hex() for key in obj.spec.names}), **options)

    await box.run(app)
    await box.ready(await box.apply(widget(mode="once", names=["password", "root"])))
    before = (await box.client.get("secrets", "w"))["data"]
    assert "DeletionHeld" in conditions(await box.ready(await box.apply(widget(mode="", names=["password"]))))
    await box.ready(await box.apply(widget(mode="", names=["password", "root"])))
    assert (await box.client.get("secrets", "w"))["data"] == before


async def held_in(box):
    await box.idle()
    return [
        each["what"] for each in json.loads(await kopfstand(box, "kept", "-n", box.namespace, "-o", "json"))
    ]


async def test_kept_lists_only_what_is_held_now_and_not_its_namesake(box, cloud, tmp_path):
    async with opened(box.cluster, tmp_path) as other:
        thing = cloud.external()
        owns = [
            V1PersistentVolumeClaim,
            Anywhere(V1PersistentVolumeClaim, namespaces=[other.namespace]),
            thing,
        ]

        @(app := Operator("keeper")).reconcile(Widget, owns=owns)
        async def reconcile(obj, ctx):
            for namespace in obj.spec.names:
                await ctx.apply(claim() | {"metadata": {"name": "data", "namespace": namespace}})
                await ctx.apply(thing(name=namespace))
            if obj.spec.mode:
                raise NotReady("Waiting")

        await box.run(app)
        for names in (both := [box.namespace, other.namespace], both[:1]):
            await box.ready(await box.apply(widget(names=names)))
        assert [other.namespace in what for what in await held_in(box)] == [True, True]
        await box.not_ready(await box.apply(widget(names=both, mode="waiting")), "Waiting")
        assert await held_in(box) == []
        await box.stop()


async def test_held_data_in_another_cluster_is_listed_until_someone_deletes_it(box, spoke):
    @(app := Operator("keeper")).reconcile(Widget, owns=[Remote(V1PersistentVolumeClaim)])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await (await ctx.cluster("spoke")).apply(claim(name))

    await box.run(app)
    for names in (["a", "b"], ["a"]):
        obj = await box.ready(await box.apply(widget(names=names)))
    assert ["/b" in what for what in await held_in(box)] == [True]
    await wipe(spoke, [await spoke.client.get("pvc", "b")])
    await box.wait(obj, lambda live: "DeletionHeld" not in conditions(live))
    await box.ready(await box.apply(widget(names=["a", "b"])))


async def test_a_restored_owner_whose_namespace_is_deleted_needs_no_copy_to_finish(
    collected, cloud, tmp_path
):
    app, thing, box = Operator("tenants"), cloud.external(), collected

    @app.reconcile(Widget, owns=[thing])
    async def reconcile(obj, ctx):
        await ctx.apply(thing(name="live"))

    @app.cleanup(Widget)
    async def clean_up(obj, ctx):
        await until(is_copy_gone)
        await ctx.apply(thing(name="last"), orphan=True)

    async def is_copy_gone():
        return not await copies_in(tenant)

    async with opened(box.cluster, tmp_path) as tenant:
        await box.run(app, namespaces=[tenant.namespace])
        obj = await tenant.ready(await tenant.apply(widget()))
        await tenant.client.patch(obj, {"metadata": {"labels": {"velero.io/restore-name": "r"}}})
        await box.client.delete(await box.client.get("namespaces", tenant.namespace))
        await box.gone(obj, 60)
        assert cloud.called("create") == ["live", "last"]
