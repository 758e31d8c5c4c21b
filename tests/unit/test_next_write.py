"""The next write for a child, its mark of data, and whose it is."""

import pytest
from kubernetes_asyncio.client import V1ConfigMap, V1Secret

from kopfstand import Anywhere, Operator, Predecessor, Remote
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.admitted import outline_of
from kopfstand.decide.objects.intent import Options, child_for
from kopfstand.decide.objects.ownership import candidate_of, claimants_of, why_not_free
from kopfstand.decide.objects.parent import Parent
from kopfstand.decide.objects.write import Seen, as_written, next_write
from kopfstand.host.operator import declarations_of
from kopfstand.model.snapshot import Snapshot
from tests.support.serverless import field_set, patched
from tests.support.widgets import Widget

OTHER = {"apiVersion": "v1", "kind": "Other", "name": "o", "uid": "o", "controller": True}


def parent_of(deleting=False, name="w", uid="u", operator="writer", protects=True, **where):
    app = Operator(operator, replaces=Predecessor(managers=["old"]))

    @app.reconcile(Widget, owns=[V1ConfigMap, V1Secret, Anywhere(V1ConfigMap), Remote(V1ConfigMap)])
    async def reconcile(obj, ctx): ...

    metadata = {"name": name, "namespace": "n", "uid": uid} | (
        {"deletionTimestamp": "now"} if deleting else {}
    )
    declared = declarations_of(app)
    return Parent(declared, declared.handlers[0], Snapshot({"metadata": metadata}), protects, **where)


def stated(parent=None, kind="ConfigMap", data=None, namespace=None, **options):
    body = {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": "c", "namespace": namespace},
        "data": data or {"a": "1", "b": ["1"]},
    }
    return child_for(body, parent or parent_of(), Options(**options))


def stored(child, patch=None, lost=(), managers=(), protect_data=True):
    """What a first apply leaves, after a patch that has taken the `lost` keys of its data from us."""
    body = as_written(child, None, parent_of(protects=protect_data)).body
    owned = field_set(patched(body, {"data": dict.fromkeys(lost)}))
    entries = [{"manager": "writer", "operation": "Apply", "time": "1", "fieldsV1": owned}]
    entries += [
        {"manager": name, "operation": "Update", "time": "1", "fieldsV1": {"f:data": {"f:old": {}}}}
        for name in managers
    ]
    live = patched(body, {"metadata": {"uid": "c", "creationTimestamp": "1", "managedFields": entries}})
    return patched(live, patch or {})


def seen_by(parent, live, is_whole=True):
    return Seen.by(parent, Snapshot(live, "writer", "old"), live, is_whole, None)


def annotated(**marks):
    return {"metadata": {"annotations": {f"kopfstand.dev/{name}": text for name, text in marks.items()}}}


PLAIN, NEVER = stated(), stated(update="never")
DELETING = {"metadata": {"deletionTimestamp": "now"}}
REMOVED = {"data": {"b": None}}
UNOWNED = {"metadata": {"ownerReferences": None}}
WRITES = {
    "current": (PLAIN, stored(PLAIN), "NOTHING", "NOTHING"),
    "with another's field": (PLAIN, stored(PLAIN, {"data": {"c": "1"}}), "NOTHING", "NOTHING"),
    "a new value": (stated(data={"a": "2", "b": ["1"]}), stored(PLAIN), "APPLY", "REPAIR"),
    "a dropped field": (stated(data={"a": "1"}), stored(PLAIN), "FETCH", "REPAIR"),
    "edited": (PLAIN, stored(PLAIN, {"data": {"a": "2"}}, lost="a"), "FETCH", "REPAIR"),
    "short of what we own": (PLAIN, stored(PLAIN, REMOVED), "FETCH", "PROBE"),
    "short since it was created": (
        PLAIN,
        stored(PLAIN, REMOVED | {"metadata": {"generation": 1}}),
        "FETCH",
        "ACCEPT",
    ),
    "terminating": (stated(data={"a": "2"}), stored(PLAIN, DELETING), "NOTHING", "NOTHING"),
    "without its digest": (PLAIN, stored(PLAIN, annotated(intent=None)), "APPLY", "REPAIR"),
    "without its reference": (PLAIN, stored(PLAIN, UNOWNED), "FETCH", "REPAIR"),
    "of an earlier owner": (PLAIN, stored(stated(parent_of(uid="earlier")), UNOWNED), "FETCH", "REPAIR"),
    "with a predecessor's field": (PLAIN, stored(PLAIN, managers=["old"]), "FETCH", "REPAIR"),
    "never updated": (stated(data={"a": "2"}, update="never"), stored(NEVER), "NOTHING", "NOTHING"),
    "never updated, and now kept": (stated(update="never", keep=True), stored(NEVER), "FETCH", "MARK"),
    "another initial value": (
        stated(data={"a": "2"}, initial=["data.a"]),
        stored(stated(data={"a": "1"}, initial=["data.a"])),
        "NOTHING",
        "NOTHING",
    ),
    "a Secret from before protection": (
        stated(kind="Secret"),
        stored(stated(kind="Secret"), protect_data=False),
        "FETCH",
        "MARK",
    ),
    "a ConfigMap from before protection": (PLAIN, stored(PLAIN, protect_data=False), "NOTHING", "NOTHING"),
}


def write_for(child, seen, parent):
    return next_write(as_written(child, seen, parent), seen, parent).name


@pytest.mark.parametrize(("child", "live", "cached", "whole"), WRITES.values(), ids=WRITES)
def test_the_next_write_from_the_cache_and_from_the_server(child, live, cached, whole):
    parent = parent_of()
    assert [write_for(child, seen_by(parent, live, is_whole), parent) for is_whole in (False, True)] == [
        cached,
        whole,
    ]


def test_an_absent_child_is_created_and_a_probe_settles_what_admission_has_done():
    parent = parent_of()
    seen = seen_by(parent, stored(PLAIN, REMOVED))
    assert write_for(PLAIN, None, parent) == "CREATE"
    assert [write_for(PLAIN, seen._replace(is_as_admitted=shown), parent) for shown in (True, False)] == [
        "ACCEPT",
        "REPAIR",
    ]
    known = outline_of(as_written(PLAIN, seen, parent), seen.live, seen.owned)
    assert write_for(PLAIN, seen._replace(is_whole=False, admitted=known), parent) == "NOTHING"


def test_a_cleanup_does_not_claim_a_child_that_was_orphaned():
    parent = parent_of(deleting=True)
    written = as_written(stated(parent), seen_by(parent, stored(PLAIN, UNOWNED)), parent)
    assert "ownerReferences" not in written.body["metadata"]


THEIRS = {"kind": "ConfigMap", "metadata": {"name": "c", "namespace": "n", "uid": "c"}}
SECRET, GENERATED = stated(kind="Secret"), stated(kind="Secret", initial=["data.a"])


@pytest.mark.parametrize(
    ("child", "live", "protected", "unprotected"),
    [
        (PLAIN, None, "none", None),
        (SECRET, None, "none", None),
        (GENERATED, None, "generated", None),
        (stated(kind="Secret", update="never"), None, "generated", None),
        (stated(adopt=True), None, "none", None),
        (stated(adopt=True), THEIRS, "adopted", None),
        (stated(adopt=True), stored(PLAIN, protect_data=False), "adopted", None),
        (PLAIN, stored(PLAIN, protect_data=False), None, None),
        (PLAIN, stored(PLAIN, {"metadata": {"annotations": None}}), "none", None),
        (PLAIN, stored(PLAIN, annotated(data="adopted")), "adopted", "adopted"),
        (GENERATED, stored(SECRET), "generated", "generated"),
        (SECRET, stored(SECRET, managers=["someone"], protect_data=False), "adopted", None),
    ],
)
def test_the_mark_that_says_whether_a_child_holds_data(child, live, protected, unprotected):
    parent = parent_of()
    written = (
        as_written(child, live and seen_by(parent, live), parent_of(protects=protects))
        for protects in (True, False)
    )
    assert [Marks.of(each.body).data for each in written] == [protected, unprotected]


def left_by(namespace=None, **owner):
    return stored(stated(parent_of(uid="earlier", **owner), namespace=namespace, orphan=True))


AWAY = stated(namespace="away")
CLAIMS = {
    "someone's": (PLAIN, THEIRS, False, "was not made by this operator"),
    "someone's, with adopt": (stated(adopt=True), THEIRS, False, None),
    "a controller's": (
        stated(adopt=True),
        patched(THEIRS, {"metadata": {"ownerReferences": [OTHER]}}),
        False,
        "belongs to Other o",
    ),
    "an earlier namesake's": (
        PLAIN,
        stored(stated(parent_of(uid="earlier"))),
        False,
        "belongs to an earlier Widget w",
    ),
    "left by an owner that is gone": (PLAIN, left_by(), False, None),
    "left by an owner that lives": (stated(adopt=True), left_by(name="v"), True, "belongs to Widget"),
    "left by another operator": (PLAIN, left_by(operator="another"), False, "was not made by this operator"),
    "placed by a namesake": (AWAY, left_by("away"), True, None),
    "placed by an owner that lives": (AWAY, left_by("away", name="v"), True, "belongs to Widget n/v"),
    "placed by a neighbour that is gone": (AWAY, left_by("away", name="v"), False, None),
    "placed by another operator": (
        AWAY,
        left_by("away", operator="another"),
        False,
        "belongs to another operator",
    ),
    "placed from another cluster": (
        AWAY,
        left_by("away", cluster="c", hub="h"),
        False,
        "an owner in another cluster",
    ),
    "given up by hand": (AWAY, patched(left_by("away", name="v"), annotated(placement="")), True, None),
}


@pytest.mark.parametrize(("child", "live", "lives", "words"), CLAIMS.values(), ids=CLAIMS)
def test_whether_an_owner_may_take_an_object(child, live, lives, words):
    parent = parent_of()
    living = next(iter(claimants_of(child.kind, live, parent)), None) if lives else None
    refusal = why_not_free(child, live, parent, living)
    assert words in refusal if words else refusal is None


@pytest.mark.parametrize(
    ("live", "facts"),
    [
        (stored(PLAIN), {"is_ours": True, "is_kept": False, "is_orphan": False, "data": None}),
        (stored(PLAIN, {"metadata": {"managedFields": []}}), {"is_ours": False}),
        (stored(stated(orphan=True)), {"is_ours": True, "is_kept": True, "is_orphan": True}),
        (stored(AWAY), {"is_ours": True, "is_orphan": False}),
        (stored(AWAY, {"metadata": {"name": "copy"}}), {"is_ours": False}),
        (stored(PLAIN, managers=["someone"], protect_data=False), {"data": "it was adopted"}),
        (stored(PLAIN, DELETING), {"is_leaving": True}),
    ],
)
def test_what_the_gate_is_told_of_a_stored_child(live, facts):
    candidate = candidate_of(parent_of(), PLAIN.kind, Snapshot(live, "writer"), live)
    assert {name: getattr(candidate, name) for name in facts} == facts


def test_marks_are_read_as_they_were_written_and_leave_the_rest_alone():
    marks, before = Marks(*Marks._fields), {"metadata": {"labels": {"a": "b"}, "annotations": None}}
    after = marks.onto(before)
    assert Marks.of(after) == marks and after["metadata"]["labels"]["a"] == "b"
    assert Marks.of(before) == Marks()
    assert Marks.of(patched(after, {"metadata": marks.patch_to(Marks(keep="true"))})) == Marks(keep="true")
