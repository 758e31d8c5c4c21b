"""`initial=`, `checksum`, and what `call` makes of deletions."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1PersistentVolumeClaim, V1Secret, V1Service

from kopfstand import ChildNotOwned, Operator, UsageError, checksum
from kopfstand.decide.objects.initial import places_of, with_live_values
from kopfstand.model.data import data_in, was_made_by_another
from kopfstand.model.kinds import CONFIG_MAP, SECRET, Kind
from kopfstand.testing import call
from tests.support.widgets import Widget, widget


def env(*pairs):
    return {"env": [{"name": name, "value": value} for name, value in pairs]}


@pytest.mark.parametrize(
    ("path", "stated", "live", "sent"),
    [
        (
            "data.a",
            {"data": {"a": "new", "b": "new"}},
            {"data": {"a": "old", "b": "old"}},
            {"data": {"a": "old", "b": "new"}},
        ),
        ("data.a", {"data": {"a": "new"}}, {}, {"data": {"a": "new"}}),
        (
            "data.tls.key",
            {"data": {"tls.key": "new"}},
            {"data": {"tls.key": "old"}},
            {"data": {"tls.key": "old"}},
        ),
        ("stringData.*", {"data": {"a": "1", "b": "1"}}, {"data": {"a": ""}}, {"data": {"a": "", "b": "1"}}),
        ("spec.replicas", {"spec": {"replicas": 3}}, {"spec": {"replicas": 0}}, {"spec": {"replicas": 0}}),
        (
            "env.*.value",
            env(("a", "1"), ("c", "1")),
            env(("b", "B"), ("a", "A")),
            env(("a", "A"), ("c", "1")),
        ),
        (
            "ports.*.node",
            {"ports": [{"port": 1, "node": 0}, {"port": 2, "node": 0}]},
            {"ports": [{"port": 2, "node": 22}, {"port": 1, "node": 11}]},
            {"ports": [{"port": 1, "node": 11}, {"port": 2, "node": 22}]},
        ),
        (
            "ports.*.node",
            {"ports": [{"port": 3, "node": 0}]},
            {"ports": [{"port": 2, "node": 22}]},
            {"ports": [{"port": 3, "node": 22}]},
        ),
    ],
)
def test_a_live_value_outranks_an_initial_one(path, stated, live, sent):
    assert with_live_values(stated, places_of([path], stated, SECRET), live)[0] == sent


@pytest.mark.parametrize(
    "paths",
    [
        ["data.b"],
        ["data.a.b"],
        [""],
        ["Data.a"],
        "data.a",
        [1],
        ["metadata"],
        ["metadata.labels"],
        ["metadata.name"],
    ],
)
def test_a_path_that_names_no_value_of_the_child_is_refused(paths):
    with pytest.raises(UsageError, match="initial="):
        places_of(paths, {"data": {"a": "1"}, "metadata": {"name": "x", "labels": {"a": "b"}}}, CONFIG_MAP)


def test_a_checksum_follows_the_data_and_cannot_be_worked_out_from_it():
    def secret(value, uid="one", **metadata):
        return V1Secret(metadata={"name": "s", "uid": uid, **metadata}, string_data={"key": value})

    first = checksum(secret("a"))
    assert first == checksum(secret("a", labels={"a": "b"}, resourceVersion="9"))
    assert first == checksum({"kind": "Secret", "metadata": {"uid": "one"}, "data": {"key": "YQ=="}})
    others = [secret("b"), secret("a", uid="two"), secret("a", uid=None), None]
    binary = [V1ConfigMap(binary_data={"key": value}) for value in ("YQ==", "Yg==")]
    assert len({first, *map(checksum, others + binary), checksum(secret("a"), None)}) == 8
    with pytest.raises(UsageError, match="not Service"):
        checksum(V1Service())


def test_a_checksum_is_the_same_in_every_release():
    assert checksum(V1ConfigMap(metadata={"uid": "one"}, data={"a": "b"})) == "eab72703fbe1f004"


@pytest.mark.parametrize(
    ("policy", "templates", "holds"), [("Delete", [{}], True), ("Retain", [{}], False), ("Delete", [], False)]
)
def test_a_stateful_set_holds_data_if_its_claims_go_with_it(policy, templates, holds):
    spec = {
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy},
        "volumeClaimTemplates": templates,
    }
    kind = Kind("apps", "v1", "StatefulSet", "statefulsets", True)
    assert bool(data_in(kind, {"spec": spec}, None)) == holds


@pytest.mark.parametrize(
    ("time", "labels", "adopted"),
    [("1", {}, True), ("2", {}, False), ("1", {"f:kopfstand.dev/operator": {}}, False)],
)
def test_a_child_was_adopted_if_someone_created_it_without_our_label(time, labels, adopted):
    entry = {"time": time, "fieldsV1": {"f:metadata": {"f:labels": labels}}}
    assert was_made_by_another({"metadata": {"creationTimestamp": "1", "managedFields": [entry]}}) == adopted


def operator(handler):
    app = Operator("offline")
    app.reconcile(Widget, owns=[V1ConfigMap, V1PersistentVolumeClaim, V1Secret])(handler)
    return app


async def test_call_shows_what_is_deleted_what_is_held_and_which_values_stay():
    async def handler(obj, ctx):
        secret = await ctx.apply(V1Secret(string_data={"a": "new", "b": "new"}), initial=["data.a"])
        await ctx.apply(V1ConfigMap(data={"sum": checksum(secret)}))
        await ctx.delete(await ctx.get(V1PersistentVolumeClaim, "spent"))
        await ctx.delete(await ctx.get(V1PersistentVolumeClaim, "absent"))

    claims = [V1PersistentVolumeClaim(metadata={"name": name}) for name in ("spent", "forgotten")]
    given = [
        V1Secret(metadata={"name": "w"}, string_data={"a": "old"}),
        V1ConfigMap(metadata={"name": "x"}),
        *claims,
    ]
    result = await call(operator(handler), handler, widget(), given)
    assert result.children[0].data == {"a": "b2xk", "b": "bmV3"}
    assert [child.metadata.name for child in result.deleted] == ["spent", "x"]
    assert "PersistentVolumeClaim default/forgotten" in result.conditions["DeletionHeld"].message


async def test_call_refuses_to_delete_anothers_child():
    async def handler(obj, ctx):
        with pytest.raises(ChildNotOwned):
            await ctx.delete(V1ConfigMap())

    other = {"apiVersion": "v1", "kind": "Other", "name": "o", "uid": "o", "controller": True}
    given = [V1ConfigMap(metadata={"name": "w", "ownerReferences": [other]})]
    assert (await call(operator(handler), handler, widget(), given)).deleted == []
