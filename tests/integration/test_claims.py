"""The claims that a StatefulSet makes are data, though they are no children."""

import secrets

import pytest
from kubernetes_asyncio.client import V1Secret, V1StatefulSet

from kopfstand import Anywhere, Operator, Remote
from kopfstand.host.operator import declarations_of
from kopfstand.testing.sandbox import opened
from tests.support.audit import events
from tests.support.backups import DELETE_DATA
from tests.support.pods import container, pod, stateful_set
from tests.support.process import kopfstand
from tests.support.widgets import Widget, widget
from tests.support.workloads import claim, workload


async def deleted(box, obj):
    await box.client.delete(obj)
    await box.gone(obj)


async def claims_in(box):
    claims = [each["metadata"] for each in await box.client.list("pvc", box.namespace)]
    return [each["name"] for each in claims if "deletionTimestamp" not in each]


async def test_a_stateful_sets_claim_goes_when_asked_even_if_it_changes_just_before(box):
    app, changed = Operator("claims"), []

    @app.reconcile(Widget, owns=[V1StatefulSet])
    async def reconcile(obj, ctx):
        server = workload("StatefulSet")
        server["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim("")["spec"]}]
        await ctx.apply(server)

    async def change_it_first(request, send):
        if request.method == "DELETE" and not changed:
            changed.append(await box.client.patch(volume, {"metadata": {"labels": {"a": "b"}}}))
        return await send(request)

    running = await box._prepare(declarations_of(app), None, True, None, {})
    running.links.append(change_it_first)
    await running.start()
    obj, volume = await box.ready(await box.apply(widget())), await box.apply(claim("data-w-0"))
    consent = {"metadata": {"annotations": {"kopfstand.dev/delete-data": "true"}}}
    await box.client.delete(await box.client.patch(obj, consent))
    await box.wait(volume, lambda live: "deletionTimestamp" in live["metadata"], 10)
    assert changed


def with_stateful_sets(**options):
    @(app := Operator("claims")).reconcile(Widget, owns=[V1StatefulSet])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            await ctx.apply(stateful_set(name, container()), **options)

    return app


@pytest.mark.parametrize("user", ["an owner", "an owner that has scaled it away", "a person", "nobody"])
async def test_the_claims_of_an_earlier_stateful_set_go_only_if_no_other_has_their_names(box, user):
    await box.run(with_stateful_sets())
    await box.ready(await box.apply(widget("old", names=["db"])))
    volume = await box.apply(claim("data-db-0"))
    old = await box.ready(await box.apply(widget("old", names=[])))
    if user == "a person":
        await box.apply(stateful_set("db", container()))
    for names in {"an owner": [["db"]], "an owner that has scaled it away": [["db"], []]}.get(user, ()):
        await box.ready(await box.apply(widget("new", names=names)))
    await deleted(box, await box.client.patch(old, DELETE_DATA))
    assert ("deletionTimestamp" in (await box.wait(volume))["metadata"]) == (user == "nobody")


@pytest.mark.parametrize("keep", [False, True])
async def test_orphan_false_does_not_count_for_the_claims_of_a_set_that_is_not_stated(box, keep):
    await box.run(with_stateful_sets(orphan=False, keep=keep))
    await box.ready(await box.apply(widget(names=["kept", "stated"])))
    for name in ("kept", "stated"):
        await box.apply(claim(f"data-{name}-0"))
    await deleted(box, await box.ready(await box.apply(widget(names=["stated"]))))
    assert await claims_in(box) == ["data-kept-0"]


async def test_orphan_false_does_not_count_for_a_namesake_in_another_namespace(box, tmp_path):
    async with opened(box.cluster, tmp_path) as other:
        owns = [V1StatefulSet, Anywhere(V1StatefulSet, namespaces=[other.namespace])]

        @(app := Operator("claims")).reconcile(Widget, owns=owns)
        async def reconcile(obj, ctx):
            await ctx.apply(server := stateful_set("db", container()))
            await ctx.apply(server | {"metadata": {"name": "db", "namespace": other.namespace}}, orphan=False)

        await box.run(app)
        obj = await box.ready(await box.apply(widget()))
        for each in (box, other):
            await each.apply(claim("data-db-0"))
        await deleted(box, obj)
        assert (await claims_in(box), await claims_in(other)) == (["data-db-0"], [])


async def test_kept_does_not_advise_deleting_claims_that_another_owner_has_come_to_use(box):
    await box.run(with_stateful_sets())
    old = await box.ready(await box.apply(widget("old", names=["db"])))
    await box.apply(claim("data-db-0"))
    await deleted(box, old)
    await box.client.delete(await box.client.get("statefulsets", "db"))
    assert "kubectl delete persistentvolumeclaims" in await kopfstand(box, "kept", "-n", box.namespace)
    await box.ready(await box.apply(widget("new", names=["db"])))
    assert "do not, as StatefulSet" in await kopfstand(box, "kept", "-n", box.namespace)


async def test_in_another_cluster_they_keep_their_password_and_are_named_when_their_set_goes(box, spoke):
    @(app := Operator("claims")).reconcile(Widget, owns=[Remote(V1StatefulSet), Remote(V1Secret)])
    async def reconcile(obj, ctx):
        there = await ctx.cluster("spoke")
        await there.apply(V1Secret(string_data={"password": secrets.token_hex()}), initial=["data.password"])
        await there.apply(stateful_set("db", container()))

    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    await spoke.client.delete(await spoke.client.get("secrets", "w"))
    await deleted(box, await box.not_ready(obj, "DataLost"))
    assert any("data-db-N" in message for _, _, message in await events(box))


@pytest.mark.parametrize("case", ["initial=", "initial= and a restart", "an autoscaler's alone"])
async def test_a_stateful_set_that_is_made_anew_keeps_the_replicas_that_others_have_given_it(box, case):
    @(app := Operator("claims")).reconcile(Widget, owns=[V1StatefulSet])
    async def reconcile(obj, ctx):
        server = workload("StatefulSet", serviceName=obj.spec.mode, minReadySeconds=1)
        initial = ["spec.minReadySeconds"]
        if "initial" in case:
            server["spec"]["replicas"], initial = 1, [*initial, "spec.replicas"]
        await ctx.apply(server, update="recreate", initial=initial)

    await box.run(app)
    await box.ready(await box.apply(widget(mode="a")))
    scaled = {"spec": {"replicas": 3, "minReadySeconds": 7}}
    old = await box.client.patch(await box.client.get("statefulsets", "w"), scaled)
    # There are no controllers here, so we make its last pod, and later orphan that.
    await box.apply(pod("w-2", labels={"app": "x"}))
    obj = await box.apply(widget(mode="b"))
    await box.wait(old, lambda live: "deletionTimestamp" in live["metadata"])
    if "restart" in case:
        await box.restart()
    await box.client.patch(old, {"metadata": {"finalizers": None}})
    await box.ready(obj)
    new = (await box.client.get("statefulsets", "w"))["spec"]
    assert (new["serviceName"], new["replicas"]) == ("b", 3)
    assert "restart" in case or new["minReadySeconds"] == 7
    await box.restart()
    assert (await box.client.get("statefulsets", "w"))["spec"]["replicas"] == 3


async def test_a_new_stateful_set_makes_no_room_for_a_pod_that_is_ending(box):
    @(app := Operator("claims")).reconcile(Widget, owns=[V1StatefulSet])
    async def reconcile(obj, ctx):
        await ctx.apply(workload("StatefulSet"), update="recreate")

    ending = pod("w-4", labels={"app": "x"}, nodeName="slow")
    await box.client.delete(await box.apply(ending))
    await box.run(app)
    await box.ready(await box.apply(widget()))
    assert (await box.client.get("statefulsets", "w"))["spec"]["replicas"] == 1
