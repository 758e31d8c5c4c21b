"""Which objects, kinds and namespaces are served, as they come and go."""

import asyncio
import uuid

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1LabelSelector, V1Secret, V1Service

from kopfstand import NotReady, Operator, to_dict
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from tests.support import audit
from tests.support.process import SIZER, http_get, script
from tests.support.widgets import Widget, WidgetStatus, variant, verdict, widget


async def test_a_filter_on_a_built_in_kind_leaves_all_other_objects_unwritten(box):
    app = Operator("balancer")
    selector = V1LabelSelector(match_expressions=[{"key": "tier", "operator": "In", "values": ["gold"]}])

    @app.reconcile(
        V1Service,
        owns=["v1/ConfigMap"],
        labels=selector,
        when=lambda service: service.spec.ports[0].port == 80,
    )
    async def assign(service, ctx):
        await ctx.apply(V1ConfigMap())
        ctx.set_condition("Ready", True, "Assigned")

    app.cleanup(V1Service)(nothing)
    for name, tier, port in (("ours", "gold", 80), ("other-label", "tin", 80), ("other-port", "gold", 81)):
        await box.apply(
            V1Service(metadata={"name": name, "labels": {"tier": tier}}, spec={"ports": [{"port": port}]})
        )
    await box.run(app)
    await box.idle()
    await box.restart()
    assert {
        entry["objectRef"]["name"]
        for entry in audit.requests(box.cluster, box.namespace)
        if entry["verb"] in audit.WRITES
    } == {"ours"}
    assert len(box.writes) == 3


async def nothing(obj, ctx):
    pass


def filtered(cleaned, **selection):
    app = Operator("picky")

    @app.reconcile(Widget, owns=[V1ConfigMap], **selection)
    async def reconcile(obj, ctx):
        await ctx.apply(V1ConfigMap())
        await ctx.apply(V1ConfigMap(metadata={"name": "kept"}), keep=True)
        return WidgetStatus(size=1)

    @app.cleanup(Widget)
    async def cleanup(obj, ctx):
        cleaned.append(obj.metadata.name)
        if len(cleaned) == 1:
            raise NotReady("Draining", after=0.1)

    @app.report(Widget, manager="picky-text", **selection)
    async def report(obj, ctx):
        return WidgetStatus(text="ours")

    return app


@pytest.mark.parametrize("when", ["running", "down"])
@pytest.mark.parametrize(
    ("selection", "patch", "subresource"),
    [
        ({"labels": {"ours": "yes"}}, {"metadata": {"labels": None}}, None),
        ({"when": lambda obj: not obj.spec.mode}, {"spec": {"mode": "theirs"}}, None),
        ({"when": lambda obj: not (obj.status and obj.status.on)}, {"status": {"on": True}}, "status"),
    ],
    ids=["labels", "spec", "status"],
)
async def test_an_object_that_stops_matching_is_let_go(box, selection, patch, subresource, when):
    await box.run(filtered(cleaned := [], **selection), protect_data=False)
    obj = await box.ready(await box.apply(Widget(metadata={"name": "w", "labels": {"ours": "yes"}})))
    await (box.stop() if when == "down" else box.idle())
    await box.client.patch(obj, patch, subresource=subresource)
    if when == "down":
        await box.restart()
    await box.wait(obj, lambda live: not live.metadata.finalizers)
    await box.idle()
    status = to_dict(await box.client.get(Widget, "w"))["status"]
    assert (status, cleaned) == (patch.get("status", {"observedGeneration": -1}), ["w", "w"])
    assert [child.metadata.name for child in await box.client.list(V1ConfigMap, box.namespace)] == ["kept"]


async def test_an_object_that_cannot_be_judged_is_neither_let_go_nor_taken_on(box, caplog):
    await box.run(filtered(cleaned := [], when=lambda obj: {"": True}[obj.spec.mode]))
    await box.ready(await box.apply(widget()))
    await box.not_ready(await box.apply(widget(mode="odd")), "KeyError")
    await box.client.patch(to_dict(widget()), {"spec": {"size": 13}})
    await box.not_ready(widget(), "InvalidObject")
    await box.apply(widget("stranger", mode="odd"))
    await box.idle()
    assert (await box.client.get(Widget, "stranger")).status is None and "when= failed" in caplog.text
    assert not cleaned and len(await box.client.list(V1ConfigMap, box.namespace)) == 2


async def test_workers_bounds_one_handler(box):
    app, inside, most = Operator("serial"), set(), []

    @app.reconcile(Widget, workers=1)
    async def reconcile(obj, ctx):
        inside.add(obj.metadata.name)
        await asyncio.sleep(0.05)
        most.append(len(inside))
        inside.remove(obj.metadata.name)

    for name in "abc":
        await box.apply(widget(name))
    await box.run(app)
    await box.idle()
    assert most == [1, 1, 1]


async def test_a_kind_that_comes_and_goes_holds_up_only_the_passes_that_need_it(box):
    _, crd = variant()
    optional, port = f"{crd['spec']['group']}/v1/Widget", free_ports(1)[0]
    app = Operator("optional")

    @app.reconcile(Widget, owns=[optional], data=[])
    async def reconcile(obj, ctx):
        if obj.spec.mode == "insists" or (obj.spec.mode == "asks" and ctx.serves(optional)):
            await ctx.apply({"apiVersion": optional.rpartition("/")[0], "kind": "Widget"})
            return WidgetStatus(text=(await ctx.get(optional, obj.metadata.name))["kind"])
        return None

    await box.run(app, http_port=port, backoff_min=300)
    _, asks, insists = [await box.apply(widget(mode, mode=mode)) for mode in ("plain", "asks", "insists")]
    for _ in range(2):
        assert crd["spec"]["group"] in verdict(await box.not_ready(insists, "KindNotInstalled"))
        await box.wait(asks, lambda live: live.status and live.status.text is None)
        await box.ready(asks)
        await box.ready(widget("plain"))
        assert (await http_get(port, "/readyz"))[0] == 200
        await box.install(crd)
        await box.ready(insists)
        await box.wait(asks, lambda live: live.status.text == "Widget")
        await box.client.delete(crd)
        await box.gone(crd)


async def test_a_kind_given_by_name_whose_scope_was_guessed_wrong_says_what_to_declare(box):
    _, crd = variant(scope="Cluster")
    named, app = f"{crd['spec']['group']}/v1/Widget", Operator("guessing")

    @app.reconcile(Widget, reads=[named], labels={"of": box.namespace})
    async def reconcile(obj, ctx):
        await ctx.get(named, "any")

    await box.install(crd)
    await box.run(app)
    obj = await box.apply(Widget(metadata={"name": "w", "labels": {"of": box.namespace}}))
    assert "scope='Cluster'" in verdict(await box.not_ready(obj))


async def test_a_list_takes_the_selector_that_a_spec_holds(box):
    app = Operator("selecting")

    @app.reconcile(Widget, reads=[V1Secret])
    async def reconcile(obj, ctx):
        selector = {"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "DoesNotExist"}]}
        return WidgetStatus(
            items=[secret.metadata.name for secret in await ctx.list(V1Secret, labels=selector)]
        )

    for name, labels in (("yes", {"a": "1"}), ("no", {"a": "1", "b": ""}), ("none", {})):
        await box.apply(V1Secret(metadata={"name": name, "labels": labels}))
    await box.run(app)
    assert (await box.ready(await box.apply(widget()))).status.items == ["yes"]


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def widget_in(name, size=1):
    return Widget(metadata={"name": "w", "namespace": name}, spec={"size": size})


async def test_namespaces_come_go_and_gain_or_lose_the_label(collected, caplog):
    box, app = collected, Operator("roaming")
    app.reconcile(Widget)(nothing)
    app.cleanup(Widget)(nothing)
    early, late, plain = (f"{box.namespace}-{name}" for name in ("early", "late", "plain"))
    await box.apply(namespace(early, served=box.namespace))
    await box.run(app, namespace_selector=f"served={box.namespace}")
    await box.apply(namespace(late, served=box.namespace))
    await box.apply(namespace(plain))
    for name in (early, late, plain):
        await box.apply(widget_in(name))
    await box.idle()
    assert [bool((await box.client.get(Widget, "w", name)).status) for name in (early, late, plain)] == [
        True,
        True,
        False,
    ]

    await box.apply(namespace(plain, served=box.namespace))
    await box.ready(widget_in(plain))
    await box.apply(namespace(early))
    await until(lambda: "Its namespace is no longer served" in caplog.text)
    await box.apply(widget_in(early, size=2))
    await box.client.delete(namespace(late))
    await box.gone(namespace(late))
    await box.idle()
    assert (await box.client.get(Widget, "w", early)).status.observed_generation == 1


@pytest.mark.parametrize("plain_handler", [False, True])
async def test_kopfs_patterns_are_followed_at_run_time(box, kopf_run, tmp_path, plain_handler):
    plain = (
        "@kopf.on.event('test.example.com', 'widgets')\ndef plain(logger, **_):\n    logger.info('plain ran')"
    )
    pattern, file = f"{box.namespace}-*,!*-not", script(tmp_path, SIZER + plain * plain_handler)
    await (process := kopf_run("--standalone", "-n", pattern, file)).says("sizer serves")
    for name in ("not", "new"):
        await box.apply(namespace(f"{box.namespace}-{name}"))
        obj = await box.apply(widget_in(f"{box.namespace}-{name}"))
    await box.ready(obj)

    async def plain_ran():
        # kopf lists namespaces twice as it starts, and overlooks one made in between until that changes.
        touched = {"metadata": {"annotations": {"touched": uuid.uuid4().hex}}}
        await box.client.patch(namespace(f"{box.namespace}-new"), touched)
        return "plain ran" in process.log

    if plain_handler:
        await until(plain_ran, lambda: process.log, 60)
    # Passes begin during kopf's login, and kopf warns if it is stopped in the middle of that.
    await process.says("Initial authentication has finished")
    assert await process.stop() == 0
    assert (await box.client.get(Widget, "w", f"{box.namespace}-not")).status is None
    assert "[WARNING" not in process.log


@pytest.mark.parametrize(("size", "mode"), [(1, ""), (13, "a")], ids=["raises", "fails its model"])
async def test_a_deleted_object_that_the_filter_cannot_judge_gets_no_status(box, size, mode):
    @(app := Operator("choosy")).reconcile(Widget, when=lambda obj: obj.spec.mode[0])
    async def reconcile(obj, ctx): ...

    metadata = {"name": "w", "finalizers": ["kopf.zalando.org/KopfFinalizerMarker"]}
    head = {"apiVersion": "test.example.com/v1", "kind": "Widget", "metadata": metadata}
    await box.client.delete(await box.apply(head | {"spec": {"size": size, "mode": mode}}))
    await box.run(app, backoff_min=300)
    await box.idle()
    assert box.writes == []
