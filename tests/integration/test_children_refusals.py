"""A child that the server refuses: the owner says which and why, and no value shows anywhere."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Job, V1ResourceQuota, V1Secret, V1Service

from kopfstand import ChildNotOwned, Invalid, Operator, to_dict
from kopfstand.testing import until
from tests.support.admission import forbid, is_refused
from tests.support.audit import events
from tests.support.widgets import Widget, WidgetStatus, verdict, widget
from tests.support.workloads import deployment, job

SECRET = {"name": "PASSWORD", "value": "hunter2-very-secret"}


def operator(make, **options):
    app = Operator("refused")

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Deployment, V1Job, V1Secret, V1Service])
    async def reconcile(obj, ctx):
        await ctx.apply(make(obj.spec), **options)

    return app


async def assert_explained(box, caplog, obj, *words):
    obj = await box.not_ready(obj)
    [message] = {message for type, _, message in await events(box) if type == "Warning"}
    assert all(word in text for word in words for text in (verdict(obj), message, caplog.text)), verdict(obj)
    assert "hunter2" not in str(to_dict(obj)) + message + caplog.text


async def test_an_immutable_field(box, caplog):
    await box.run(operator(lambda spec: job(image=f"image-{spec.size}", env=[SECRET])))
    await box.ready(await box.apply(widget()))
    words = f"Job {box.namespace}/w", "spec.template", "field is immutable"
    await assert_explained(box, caplog, await box.apply(widget(size=2)), *words)


@pytest.mark.parametrize(
    ("child", "words"),
    [
        (deployment(env=[SECRET, SECRET]), ["Deployment", "duplicate", '[name="PASSWORD"]']),
        (deployment(env=[{"name": "A", "value": ["hunter2"]}]), ['env[name="A"].value', "expected string"]),
        (deployment(imagePullPolicy="hunter2"), ["containers[0].imagePullPolicy", "Unsupported value"]),
        (
            deployment(ports=[{"name": 'hunter2 "\n: x', "containerPort": 1}]),
            ["ports[0].name", "must contain only"],
        ),
        (
            V1Secret(type="kubernetes.io/dockerconfigjson", string_data={".dockerconfigjson": "hunter2"}),
            ["Secret", "data["],
        ),
    ],
    ids=["duplicate", "mistyped", "unsupported", "invalid", "secret"],
)
async def test_an_invalid_child(box, caplog, child, words):
    await box.run(operator(lambda spec: child))
    await assert_explained(box, caplog, await box.apply(widget()), *words)


async def test_a_quota(box, caplog):
    quota = await box.apply(V1ResourceQuota(metadata={"name": "tight"}, spec={"hard": {"configmaps": "0"}}))
    await box.client.patch(
        quota, {"status": {"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}}}, subresource="status"
    )
    await until(lambda: is_refused(box, V1ConfigMap(metadata={"name": "probe"})))
    await box.run(operator(lambda spec: V1ConfigMap(data={"a": "hunter2"})))
    await assert_explained(box, caplog, await box.apply(widget()), "ConfigMap", "exceeded quota: tight")


async def test_a_policy_whose_message_quotes_the_secret(box, caplog):
    quoting = "'Secrets need a team label: ' + object.data.a"
    await forbid(box, "secrets", "CREATE", {"expression": "false", "messageExpression": quoting})
    await until(lambda: is_refused(box, V1Secret(metadata={"name": "probe"})))
    await box.run(operator(lambda spec: V1Secret(string_data={"a": "hunter2"})))
    await assert_explained(
        box, caplog, await box.apply(widget()), f"Secret {box.namespace}/w", "need a team label: <withheld>"
    )


@pytest.mark.parametrize("held", [False, True], ids=["free", "held by a finalizer"])
async def test_recreate_replaces_a_child_that_cannot_change_but_only_by_a_valid_one(box, held):
    await box.run(operator(lambda spec: job(image=spec.mode), update="recreate"), backoff_min=300)
    await box.ready(await box.apply(widget(mode="one")))
    first = await box.client.patch(
        V1Job(metadata={"name": "w"}), {"metadata": {"finalizers": ["a.b/c"] * held}}
    )
    assert "image: Required value" in verdict(
        await box.not_ready(await box.apply(widget(mode="")), "Invalid")
    )
    assert not (await box.client.get(V1Job, "w")).metadata.deletion_timestamp

    obj = await box.apply(widget(mode="two"))
    if held:
        await box.not_ready(obj, "ChildTerminating")
        await box.client.patch(first, {"metadata": {"finalizers": None}})
    await box.ready(obj)
    assert (await box.client.get(V1Job, "w")).spec.template.spec.containers[0].image == "two"
    assert [reason for _, reason, _ in await events(box)].count("Recreated") == 1


async def test_recreate_updates_in_place_where_it_can_and_a_policy_is_no_reason_to_delete(box):
    await box.run(operator(lambda spec: V1ConfigMap(data={"size": str(spec.size)}), update="recreate"))
    for size in (1, 2):
        await box.ready(await box.apply(widget(size=size)))
    await forbid(box, "configmaps", "UPDATE", {"expression": "false", "message": "frozen for the weekend"})
    await until(lambda: is_refused(box, V1ConfigMap(metadata={"name": "w"}, data={"a": "b"})))
    assert "frozen for the weekend" in verdict(await box.not_ready(await box.apply(widget(size=3))))
    assert not [write for write in box.writes if write.startswith("DELETE")]


async def test_others_data_is_not_removed_to_make_room(box):
    await box.run(operator(lambda spec: V1ConfigMap(data={"ours": "x" * spec.size})))
    await box.ready(await box.apply(widget()))
    await box.client.patch(V1ConfigMap(metadata={"name": "w"}), {"data": {"theirs": "y" * 700_000}})
    assert "Too long" in verdict(await box.not_ready(await box.apply(widget(size=400_000)), "Invalid"))
    assert "theirs" in (await box.client.get(V1ConfigMap, "w")).data


async def test_a_handler_can_go_on_past_a_failed_child_which_is_retried_and_not_pruned(box):
    app = Operator("tenants")

    @app.reconcile(Widget, owns=[V1ConfigMap])
    async def reconcile(obj, ctx):
        for name in obj.spec.names:
            try:
                await ctx.apply(
                    V1ConfigMap(metadata={"name": name}, data={obj.spec.mode if name == "a" else "k": ""})
                )
            except (Invalid, ChildNotOwned) as error:
                ctx.not_ready("ChildFailed", str(error))
        return WidgetStatus(size=len(obj.spec.names))

    taken = await box.apply(V1ConfigMap(metadata={"name": "taken"}))
    await box.run(app, backoff_max=0.5)
    await box.ready(await box.apply(widget(names=["a", "old"], mode="k")))
    obj = await box.not_ready(
        await box.apply(widget(names=["a", "taken", "z"], mode="bad key")), "ChildFailed"
    )
    assert obj.status.size == 3 and f"ConfigMap {box.namespace}/a" in verdict(obj)
    assert [child.metadata.name for child in await box.client.list(V1ConfigMap, box.namespace)] == [
        "a",
        "taken",
        "z",
    ]
    obj = await box.not_ready(await box.apply(widget(names=["taken"])), "ChildFailed")
    await box.client.delete(taken)
    await box.ready(obj)
