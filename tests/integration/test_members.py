"""`ctx.roll` on real pods, and several reconcilers of one kind."""

import asyncio

import pytest
from kubernetes_asyncio import client as k8s

from kopfstand import Invalid, Model, NotReady, Operator, Resource, Stalled
from kopfstand.manifests.crd.definition import crd_of
from kopfstand.testing import call, until
from tests.support.backups import erase
from tests.support.cloud import Cloud
from tests.support.pods import container, is_ready, pod, started, stateful_set
from tests.support.process import kopfstand, script
from tests.support.widgets import Widget, WidgetStatus, conditions, saying, verdict, widget
from tests.support.workloads import claim, workload

QUICK_TO_STOP = "import signal, os, time; signal.signal(15, lambda *_: os._exit(0)); time.sleep(9999)"


def members_for(spec, form):
    main = container(QUICK_TO_STOP, env=[{"name": "MODE", "value": spec.mode}])
    if form == "set":
        return [stateful_set("m", main, spec.size, updateStrategy={"type": "OnDelete"})]
    labels = {"app": "m"} | dict.fromkeys(spec.names, "yes")
    return [pod(f"m-{number}", main, labels=labels) for number in range(spec.size)]


def rolling(form, **hooks):
    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1Pod, k8s.V1StatefulSet])
    async def reconcile(obj, ctx):
        await ctx.roll("members", members_for(obj.spec, form), **hooks)

    return app


async def modes(box):
    return [
        each["spec"]["containers"][0]["env"][0]["value"]
        for each in await box.client.list("pods", box.namespace)
    ]


@pytest.mark.parametrize("form", ["pods", "set"])
async def test_members_change_and_go_one_at_a_time_within_their_budget(pods, form):
    turns = []

    async def before(live):
        turns.append(live["metadata"]["name"])
        assert all(map(is_ready, await pods.client.list("pods", pods.namespace)))
        return True

    await pods.run(rolling(form, before=before))
    await pods.ready(await pods.apply(widget(size=3, mode="old")), 60)
    spec = {"minAvailable": 3, "selector": {"matchLabels": {"app": "m"}}}
    budget = await pods.apply(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec}
    )
    obj = await pods.wait(
        await pods.apply(widget(size=3, mode="new")), saying("m-2 is next, and waits until its PodDis")
    )
    assert await modes(pods) == ["old"] * 3
    await pods.client.delete(budget)
    await pods.ready(obj, 60)
    assert (await modes(pods), [*dict.fromkeys(turns)]) == (["new"] * 3, ["m-2", "m-1", "m-0"])
    turns.clear()
    await pods.ready(await pods.apply(widget(size=1, mode="new")), 60)
    assert (await modes(pods), [*dict.fromkeys(turns)]) == (["new"], ["m-2", "m-1"])
    await pods.assert_converges(obj)


async def test_a_member_that_keeps_crashing_stalls_the_owner_until_that_is_taken_back(pods):
    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1Pod])
    async def reconcile(obj, ctx):
        main = container(obj.spec.mode, readinessProbe={"exec": {"command": ["sleep", "0.3"]}})
        await ctx.roll("members", [pod(f"m-{number}", main) for number in range(2)])

    await pods.run(app)
    await pods.ready(await pods.apply(widget(mode=QUICK_TO_STOP)), 60)
    obj = await pods.wait(await pods.apply(widget(mode="exit(1)")), saying("keeps crashing"), 60)
    assert obj.status.condition("Stalled")
    await pods.ready(await pods.apply(widget(mode=QUICK_TO_STOP)), 60)


async def test_a_stateful_set_that_makes_its_pods_in_order_gets_past_one_that_is_never_ready(pods):
    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1StatefulSet])
    async def reconcile(obj, ctx):
        probe = {"exec": {"command": ["sh", "-c", f"test $HOSTNAME != {obj.spec.mode}"]}, "periodSeconds": 1}
        main = container(QUICK_TO_STOP, readinessProbe=probe)
        await ctx.roll(
            "members", [stateful_set("m", main, obj.spec.size, updateStrategy={"type": "OnDelete"})]
        )

    await pods.run(app)
    await pods.apply(widget(size=2, mode="m-0"))
    await pods.wait(pod("m-0"))
    # That is mended, and the set is to grow past another that is never ready. Then that is taken back.
    await pods.apply(widget(size=4, mode="m-1"))
    await pods.wait(pod("m-1"))
    await pods.ready(await pods.apply(widget(size=1, mode="m-1")), 60)
    assert len(await pods.client.list("pods", pods.namespace)) == 1


def workloads(kind, **hooks):
    """An operator whose members are workloads, which use a ConfigMap that is named for the mode."""

    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1ConfigMap, getattr(k8s, f"V1{kind}")])
    async def reconcile(obj, ctx):
        await ctx.apply(k8s.V1ConfigMap(metadata={"name": obj.spec.mode}))
        uses = {"envFrom": [{"configMapRef": {"name": obj.spec.mode}}]}
        member = pod("m", container(**uses)) if kind == "Pod" else workload(kind, container=uses)
        members = [member | {"metadata": {"name": f"m-{number}"}} for number in range(obj.spec.size)]
        await ctx.roll("members", members, healthy=lambda live: True, **hooks)

    return app


@pytest.mark.parametrize("kind", ["Pod", "Deployment"])
async def test_what_a_waiting_member_uses_is_pruned_when_the_roll_is_over(box, kind):
    may_go = []
    await box.run(workloads(kind, before=lambda live: may_go))
    await box.ready(await box.apply(widget(size=2, mode="old")))
    obj = await box.wait(await box.apply(widget(size=2, mode="new")), saying("m-1 is next"))
    assert (await maps_in(box)).keys() == {"old", "new"}
    may_go.append(True)
    await box.ready(obj)
    if kind == "Deployment":
        await box.make_workloads_ready()
    await box.gone(k8s.V1ConfigMap(metadata={"name": "old"}))


async def test_members_that_have_lost_our_label_still_wait_for_their_turn(box):
    await box.run(workloads("Deployment", before=lambda live: False))
    await box.ready(await box.apply(widget(size=2, mode="old")))
    await box.stop()
    for each in await box.client.list("deployments", box.namespace):
        await box.client.patch(each, {"metadata": {"labels": {"kopfstand.dev/operator": None}}})
    await box.apply(widget(size=2, mode="new"))
    await box.restart()
    members = await box.client.list("deployments", box.namespace)
    assert ["'new'" in str(each["spec"]) for each in members] == [False, False]


async def test_the_last_of_several_stateful_sets_is_a_member_until_the_others_have_gone(box):
    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1StatefulSet])
    async def reconcile(obj, ctx):
        member = workload("StatefulSet", updateStrategy={"type": "OnDelete"})
        members = [member | {"metadata": {"name": f"m-{number}"}} for number in range(obj.spec.size)]
        await ctx.roll("members", members, healthy=lambda live: True, before=lambda live: False)

    await box.run(app)
    await box.ready(await box.apply(widget(size=3)))
    await box.wait(await box.apply(widget(size=1)), saying("m-2 is next"))
    assert len(await box.client.list("statefulsets", box.namespace)) == 3


async def test_members_that_are_stateful_sets_can_shrink_to_one(box):
    await box.run(workloads("StatefulSet"))
    await box.ready(await box.apply(widget(size=2, mode="old")))
    await box.ready(await box.apply(widget(size=1, mode="old")))
    [last] = await box.client.list("statefulsets", box.namespace)
    await box.client.delete(last)
    await until(lambda: box.client.list("statefulsets", box.namespace))


async def test_a_member_can_move_to_a_roll_that_is_called_later(box, caplog):
    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1Pod])
    async def reconcile(obj, ctx):
        for name in ("learners", "voters"):
            members = [pod("m")] if obj.spec.mode == name else []
            await ctx.roll(name, members, healthy=lambda live: True, before=lambda live: False)

    await box.run(app)
    for mode in ("learners", "voters"):
        await box.ready(await box.apply(widget(mode=mode)))
    assert "applied twice" not in caplog.text


async def test_labels_apply_at_once_and_a_pod_that_the_server_would_refuse_evicts_none(box):
    await box.run(rolling("pods", healthy=lambda live: True))
    for names in (["a", "b"], ["b"]):
        await box.ready(await box.apply(widget(size=2, mode="x", names=names)))
    before = await box.client.list("pods", box.namespace)
    assert all(each["metadata"]["labels"].keys() & {"a", "b"} == {"b"} for each in before)

    @(app := Operator("roller")).reconcile(Widget, owns=[k8s.V1Pod])
    async def reconcile(obj, ctx):
        await ctx.roll("members", [pod(f"m-{n}", container(name="NOT VALID")) for n in range(2)])

    await box.run(app)
    await box.not_ready(widget(), "Invalid")
    after = await box.client.list("pods", box.namespace)
    assert [each["metadata"]["uid"] for each in after] == [each["metadata"]["uid"] for each in before]


async def test_plan_and_why_name_the_next_member_and_plan_does_not_call_before(box, tmp_path):
    await box.run(rolling("pods", healthy=lambda live: True, before=lambda live: False))
    await box.ready(await box.apply(widget(size=2, mode="old")))
    await box.wait(await box.apply(widget(size=2, mode="new")), saying("m-1 is next"))
    source = """
    from tests.integration.test_members import rolling
    app = rolling("pods", healthy=lambda live: True, before=lambda live: 1 / 0)
    """
    for command in (["why"], ["plan", script(tmp_path, source)]):
        shown = await kopfstand(box, *command, "wg/w", "-n", box.namespace)
        assert "m-1 is next" in " ".join(shown.split())


def divided(cloud, name="failover", clash=""):
    """The unnamed reconciler has a ConfigMap and `size`. The named one has the rest."""
    app, thing = Operator("divided"), cloud.external()

    @app.reconcile(Widget, owns=[k8s.V1ConfigMap, thing])
    async def provide(obj, ctx):
        await ctx.apply(k8s.V1ConfigMap(metadata={"name": "first"}))
        await ctx.apply(thing(name="first"))
        if obj.spec.mode == "waiting":
            raise NotReady("Waiting")
        return WidgetStatus(size=obj.spec.size)

    async def second(obj, ctx):
        if obj.spec.mode == "stalled":
            raise Stalled("Broken", "It is broken.")
        await ctx.apply(k8s.V1ConfigMap(metadata={"name": "first" if clash == "child" else "second"}))
        await ctx.apply(claim("data"))
        await ctx.apply(thing(name="second"))
        return WidgetStatus(text=f"{obj.spec.size}", **({"size": 7} if clash == "field" else {}))

    if name:
        app.reconcile(Widget, name=name, owns=[k8s.V1ConfigMap, k8s.V1PersistentVolumeClaim, thing])(second)
    return app


async def maps_in(box):
    found = await box.client.list("configmaps", box.namespace, labels="!kopfstand.dev/record-of")
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}


async def test_one_that_waits_holds_up_no_other_and_the_object_is_ready_when_all_are(box):
    await box.run(divided(cloud := Cloud()))
    obj = await box.assert_converges(await box.apply(widget(size=1)))
    assert conditions(obj) == {"Ready": "True", "FailoverReady": "True"}
    assert (await maps_in(box)).keys() == {"first", "second"} and len(cloud.things) == 2
    await box.wait(await box.apply(widget(size=2, mode="waiting")), lambda live: live.status.text == "2")
    obj = await box.not_ready(await box.apply(widget(size=3, mode="stalled")), "Broken")
    assert (obj.status.size, conditions(obj)["Stalled"]) == (3, "True") and "failover" in verdict(obj)
    assert "FailoverReady=False" in await kopfstand(box, "why", "wg/w", "-n", box.namespace)
    await erase(box, await box.ready(await box.apply(widget(size=3))))
    assert not cloud.things and cloud.called("create").count("second") == 1


@pytest.mark.parametrize(("clash", "words"), [("child", "ConfigMap"), ("field", "status.size")])
async def test_two_that_state_one_thing_get_an_error_that_names_both(box, clash, words):
    await box.run(divided(Cloud(), clash=clash))
    obj = await box.wait(
        await box.apply(widget()), saying("the reconciler provide and the reconciler failover")
    )
    assert words in verdict(obj)


async def test_renaming_one_deletes_nothing_and_removing_one_deletes_no_data(box):
    await box.run(divided(cloud := Cloud()))
    obj, before = await box.ready(await box.apply(widget())), await maps_in(box)
    await box.run(divided(cloud, "switch"))
    await box.wait(obj, lambda live: conditions(live) == {"Ready": "True", "SwitchReady": "True"})
    assert (await maps_in(box), len(cloud.things)) == (before, 2)
    await box.run(divided(cloud, None))
    obj = await box.wait(obj, lambda live: conditions(live) == {"Ready": "True", "DeletionHeld": "True"})
    assert (await maps_in(box)).keys() == {"first"} and obj.status.text is None
    assert (
        len(cloud.things) == 2
        and "deletionTimestamp" not in (await box.client.get("pvc", "data"))["metadata"]
    )


async def test_the_cleanup_comes_after_the_last_pass_of_a_named_one(box):
    app, order, may_end = Operator("divided"), [], asyncio.Event()

    @app.reconcile(Widget, name="dns")
    async def register(obj, ctx):
        order.append("registering")
        await may_end.wait()
        order.append("registered")

    @app.cleanup(Widget)
    async def clean_up(obj, ctx):
        order.append("cleanup")

    await box.run(app)
    obj = await box.apply(widget())
    await until(lambda: order)
    await box.client.delete(obj)
    await box.wait(obj, saying("The pass of the reconciler dns"))
    may_end.set()
    await box.gone(obj)
    assert order == ["registering", "registered", "cleanup"]


async def test_a_kind_may_have_named_reconcilers_alone_and_call_tests_each(box):
    @(app := Operator("named")).reconcile(Widget, name="only", owns=[k8s.V1Pod], labels={"on": "yes"})
    async def only(obj, ctx):
        await ctx.roll("members", members_for(obj.spec, "pods"), healthy=lambda live: True)
        return WidgetStatus(text="here")

    selected = Widget(metadata={"name": "w", "labels": {"on": "yes"}}, spec={"size": 2})
    result = await call(app, only, selected)
    assert (len(result.children), result.status.text) == (2, "here")
    await box.run(app)
    await box.assert_converges(await box.apply(selected))
    await box.wait(await box.apply(widget(size=2)), lambda live: not conditions(live))
    assert not await box.client.list("pods", box.namespace)


async def test_progress_writes_nothing_if_the_status_has_changed_since_the_pass_read_it(box):
    acted, has_read, may_go_on = [], asyncio.Event(), asyncio.Event()

    @(app := Operator("decider")).reconcile(Widget)
    async def decide(obj, ctx):
        if obj.spec.size == 2 and obj.status.text == "first":
            has_read.set()
            await may_go_on.wait()
            await ctx.progress(status=WidgetStatus(text="ours"), always=True)
            acted.append(True)
        return WidgetStatus(text=obj.status.text if obj.spec.size == 2 else "first")

    await box.run(app)
    await box.ready(await box.apply(widget(size=1)))
    obj = await box.apply(widget(size=2))
    await until(has_read.is_set)
    await box.client.patch(obj, {"status": {"text": "theirs"}}, subresource="status")
    may_go_on.set()
    assert ((await box.ready(obj)).status.text, acted) == ("theirs", [])


async def test_the_server_checks_the_types_of_a_built_in_model_and_keeps_unknown_fields(box):
    class Spec(Model):
        resources: k8s.V1ResourceRequirements | None = None
        template: k8s.V1PodTemplateSpec | None = None

    class Typed(Resource[Spec], api="typed.example.com/v1"): ...

    def typed(resources):
        return {
            "apiVersion": "typed.example.com/v1",
            "kind": "Typed",
            "metadata": {"name": "t"},
            "spec": {"resources": resources},
        }

    await box.install(crd_of(Typed))
    fine = {"limits": {"cpu": 0.5, "memory": "1Gi"}, "novelty": 1}
    assert (await box.apply(typed(fine)))["spec"]["resources"] == fine
    with pytest.raises(Invalid, match="limits"):
        await box.client.create(typed({"limits": ["1Gi"]}) | {"metadata": {"name": "u"}})


async def test_a_log_and_an_eviction_work_through_get_and_create(pods):
    live = await started(pods, pod("p", container(f"print('hello'); {QUICK_TO_STOP}")))
    await until(lambda: pods.client.get("v1/Pod", "p", subresource="log"))
    await pods.client.create({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}})
    await pods.gone(live)
