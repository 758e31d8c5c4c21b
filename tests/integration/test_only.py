"""`Only` in `reads=`: the server sends what matches, and to the handler nothing else exists."""

import copy

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Secret, V1Service

from kopfstand import Only, Operator, UsageError, checksum, to_dict
from kopfstand.model.field_selector import field_selector_of
from kopfstand.testing import call
from kopfstand.testing.waiting import until
from tests.support.audit import requests
from tests.support.process import SIZER, script
from tests.support.widgets import Widget, WidgetStatus, verdict, widget


def secret(name, type="Opaque", **labels):
    notes = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "note": "kept"}
    return V1Secret(
        metadata={"name": name, "labels": labels, "annotations": notes}, type=type, data={"a": "Yg=="}
    )


def lister(only):
    app, seen = Operator("narrow"), []

    @app.reconcile(Widget, reads=[only])
    async def reconcile(obj, ctx):
        seen.append(found := await ctx.list(V1Secret))
        return WidgetStatus(
            items=[each.metadata.name for each in found], on=bool(await ctx.get(V1Secret, "b"))
        )

    return app, reconcile, seen


@pytest.mark.parametrize("only", [{"labels": {"ours": "yes"}}, {"fields": {"type": "our,=type"}}])
@pytest.mark.parametrize("metadata", [False, True])
async def test_only_what_matches_is_seen_and_wakes_the_reader_as_in_a_unit_test(box, only, metadata):
    app, reconcile, seen = lister(Only(V1Secret, **only, metadata=metadata))
    given = [secret("a", "our,=type", ours="yes"), secret("b")]
    for each in given:
        await box.client.create(each)
    await box.run(app)
    obj = await box.ready(await box.apply(widget()))
    offline = await call(app, reconcile, widget(), given)
    assert (obj.status.items, obj.status.on) == (offline.status.items, offline.status.on) == (["a"], False)
    for [found] in seen:
        assert found.metadata.annotations["note"] == "kept" and found.kind == "Secret"
        assert (found.data is None, "hunter2" not in str(to_dict(found))) == (metadata, metadata)
    asked = [
        entry for entry in requests(box.cluster, box.namespace) if entry["objectRef"]["resource"] == "secrets"
    ]
    assert all("Selector=" in entry["requestURI"] or not metadata for entry in asked) and asked

    await box.client.create(secret("c"))
    await box.idle()
    assert len(seen) == 2
    await box.client.create(secret("d", "our,=type", ours="yes"))
    await box.wait(obj, lambda live: live.status.items == ["a", "d"])
    await box.client.delete(given[0])
    await box.wait(obj, lambda live: live.status.items == ["d"])


async def test_each_handler_has_its_own_view_and_sees_its_own_writes_only_if_they_match(box):
    app = Operator("views")
    app.allow(V1ConfigMap, "create", "patch")

    @app.reconcile(Widget, reads=[Only(V1ConfigMap, fields="metadata.name!=b")])
    async def reconcile(obj, ctx):
        for name in "ab":
            await ctx.client.apply(
                V1ConfigMap(metadata={"name": name, "namespace": box.namespace}), manager="m"
            )
        seen.append([each.metadata.name for each in await ctx.list(V1ConfigMap)])

    @app.report(Widget, manager="all", reads=[V1ConfigMap, Only(Widget, metadata=True)])
    async def report(obj, ctx):
        [itself] = await ctx.list(Widget)
        return WidgetStatus(size=len(await ctx.list(V1ConfigMap)), text=itself.metadata.name)

    seen = []
    await box.run(app)
    obj = await box.wait(await box.apply(widget()), lambda live: live.status and live.status.size == 2)
    assert seen[0] == ["a"] and obj.status.text == "w"


async def test_a_field_that_the_server_cannot_select_by_is_named_on_the_reader_and_in_the_log(
    box, kopf_run, tmp_path
):
    source = SIZER.replace("(Widget)", '(Widget, reads=[Only(V1Secret, fields="data.a=b")])')
    source = source.replace("obj.spec.size", "len(await ctx.list(V1Secret))")
    process = kopf_run("-n", box.namespace, script(tmp_path, source))
    obj = await box.wait(await box.apply(widget()), lambda live: live.status and live.status.conditions)
    assert "field label not supported" in verdict(obj) and "field label not supported" in process.log


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda app: Only(V1Service, fields="a"), "not a field selector"),
        (lambda app: Only(V1Service, fields="a=b,"), "not a field selector"),
        (lambda app: Only(V1Service, fields={"a=b,c": "d"}), "does not select by a field"),
        (lambda app: Only(V1Service, labels={"a": "b,c"}), "is not a label"),
        (lambda app: Only(V1Service, metadata={"name": "a"}), "True or False"),
        (lambda app: app.reconcile(Widget, owns=[Only(V1Service)]), "Only is for reads="),
        (lambda app: app.reconcile(Widget, reads=Only(V1Service)), "takes a list"),
        (
            lambda app: app.reconcile(Widget, reads=[V1Secret, Only(V1Secret, labels="a")])(
                lister(V1Secret)[1]
            ),
            "twice",
        ),
    ],
)
def test_a_wrong_declaration_names_its_cause(declare, cause):
    with pytest.raises(UsageError, match=cause):
        declare(Operator("wrong"))


@pytest.mark.parametrize("value", ["", "a", "a,b=c", "\\", "\\,", "!=", True, 7])
def test_a_value_stays_one_value_in_a_field_selector(value):
    selector = field_selector_of({"spec.a": value, "b": "c"})
    assert field_selector_of(selector.text) == selector and len(selector.requirements) == 2
    assert selector.matches({"spec": {"a": value}, "b": "c"}) and not selector.matches(
        {"spec": {"a": "x"}, "b": "c"}
    )


@pytest.mark.parametrize("kind", ["Secret", "Widget", "named"])
async def test_an_object_of_which_only_the_metadata_was_read_cannot_pass_for_the_whole(box, kind):
    cls = {"Secret": V1Secret, "Widget": Widget, "named": "test.example.com/v1/Widget"}[kind]
    app, seen = Operator("narrow"), []

    @app.reconcile(Widget, reads=[Only(cls, metadata=True)])
    async def reconcile(obj, ctx):
        # The watch of the metadata may be behind that of the object itself.
        seen.extend(filter(None, [await ctx.get(cls, "w")]))

    await box.client.create(secret("w"))
    await box.run(app)
    await box.ready(await box.apply(widget(size=7)))
    await until(lambda: seen)
    if kind == "Widget":
        assert seen[0].spec is None and "spec" not in to_dict(seen[0])
    for partial in (seen[0], copy.deepcopy(seen[0])):
        with pytest.raises(UsageError, match="would erase the rest"):
            await box.client.update(partial)
    if kind == "Secret":
        with pytest.raises(UsageError, match="has no data"):
            checksum(seen[0])
    assert await box.client.patch(seen[0], {"metadata": {"labels": {"a": "b"}}})
    assert (await box.client.get(V1Secret, "w")).data and (await box.client.get(Widget, "w")).spec.size == 7
