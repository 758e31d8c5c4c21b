"""From an outcome to an apply, and whether that is needed."""

import pytest

from kopfstand import NotReady, Stalled
from kopfstand.model.fields import contested, covers, extract, holds
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.conditions import stamped
from kopfstand.status.intent import Intent, Stored, compose, needs_write
from kopfstand.status.migration import has_legacy_status, migrated
from kopfstand.status.outcome import conditions_for, outcome_of_error, outcome_of_return


def keyed(*keys, **members):
    return {f"k:{key}": {".": {}, **{f"f:{name}": {} for name in members}} for key in keys}


A, MAP = {"f:a": {}}, {"f:m": {".": {}, "f:x": {}}}
PORTS = {"f:l": keyed('{"name":"a"}', '{"name":"b"}', name=1)}
AB, BA = ([{"name": name} for name in names] for names in ("ab", "ba"))
TCP = {"f:l": keyed('{"port":80,"protocol":"TCP"}', port=1)}


@pytest.mark.parametrize(
    ("intent", "live", "node", "held"),
    [
        ({"a": 1}, {"a": 1, "theirs": 2}, A, True),
        ({"a": 1}, {"a": 1.0}, A, True),
        ({"a": 1}, {"a": True}, A, False),
        ({"a": 1}, {"a": 2}, A, False),
        ({"a": 0}, {}, A, True),
        ({"a": 1, "b": 2}, {"a": 1, "b": 2}, A, False),
        ({}, {"a": 1}, A, False),
        ({"m": {"x": 1}}, {"m": {"x": 1, "theirs": 2}}, MAP, True),
        ({"m": {"x": 1}}, {"m": "text"}, MAP, False),
        ({"l": AB}, {"l": [AB[0], {"name": "theirs"}, AB[1]]}, PORTS, True),
        ({"l": AB}, {"l": BA}, PORTS, False),
        ({"l": AB[:1]}, {"l": AB}, PORTS, False),
        ({"l": ["x"]}, {"l": ["x", "y"]}, {"f:l": {'v:"x"': {}}}, True),
        ({"l": [1]}, {"l": [True]}, {"f:l": {"v:1": {}}}, False),
        ({"a": 1, "l": []}, {"a": 1, "l": AB}, A, True),
    ],
)
def test_a_write_is_needed_if_it_would_change_a_value_or_what_we_own(intent, live, node, held):
    assert holds(intent, live, node) is held
    assert needs_write(intent, Stored(live, node)) is not held


@pytest.mark.parametrize(("status", "needed"), [({}, False), ({"a": 1}, True)])
def test_a_manager_that_owns_nothing_writes_only_if_it_states_something(status, needed):
    assert needs_write(status, Stored({"a": 1}, {})) is needed


@pytest.mark.parametrize(
    ("intent", "live", "node", "custom", "covered"),
    [
        ({"a": "0.5"}, {"a": "500m"}, A, False, True),
        ({"a": 1, "b": 1}, {"a": 1, "b": 1}, A, False, False),
        ({"a": 1, "b": None, "c": []}, {"a": 1}, A, False, True),
        ({"a": 1, "b": {}}, {"a": 1, "b": {"theirs": 1}}, A, False, False),
        ({"l": [{"port": 80}]}, {"l": [{"port": 80, "protocol": "TCP"}]}, TCP, False, True),
        ({"l": [{"port": 81}]}, {"l": [{"port": 80, "protocol": "TCP"}]}, TCP, False, False),
        ({"l": [{"port": 80, "protocol": "UDP"}]}, {"l": []}, TCP, False, False),
        ({"a": {"x": 1}}, {}, A, False, False),
        ({"a": {"x": 1}}, {"a": {"x": 1, "default": 2}}, A, True, True),
        ({"a": {"x": 1}}, {"a": {"x": 2}}, A, True, False),
    ],
)
def test_a_child_is_covered_while_we_own_all_that_we_state(intent, live, node, custom, covered):
    assert covers(intent, live, node, custom) is covered


def test_what_a_node_owns_is_extracted_and_what_another_took_is_named():
    live = {"a": 1, "m": {"x": 1, "y": 2}, "l": [{"name": "c"}, {"name": "a", "theirs": 1}]}
    assert extract(live, MAP | PORTS) == {"m": {"x": 1}, "l": [{"name": "a"}]}
    assert list(contested(live, A | MAP | PORTS, A)) == ["m.x", "l[1].name"]


def condition(type, status="True", since=None):
    return {"type": type, "status": status} | ({"lastTransitionTime": since} if since else {})


STORED = Stored(
    {"a": 1, "theirs": 2, "conditions": [condition(t, since="then") for t in ("Theirs", "Own", "Ready")]},
    A | {"f:conditions": keyed('{"type":"Own"}', '{"type":"Ready"}', type=1, status=1)},
)


@pytest.mark.parametrize(
    ("intent", "status"),
    [
        (Intent({}, []), {}),
        (Intent({"b": 1}, [condition("Ready")]), {"b": 1, "conditions": [condition("Ready", since="then")]}),
        (
            Intent({"b": 1}, [condition("Ready", "False")], keep=True, gives_verdict=True),
            {
                "a": 1,
                "b": 1,
                "conditions": [condition("Own", since="then"), condition("Ready", "False", "now")],
            },
        ),
        (
            Intent({"a": 5}, [], keep=True, gives_verdict=True),
            {"a": 5, "conditions": [condition("Own", since="then")]},
        ),
    ],
)
def test_success_replaces_our_status_and_failure_is_laid_over_it(intent, status):
    assert compose(intent, STORED, "now") == status


def test_conditions_keep_their_stored_order_and_new_ones_come_last():
    before = [condition("B", since="then"), condition("A", since="then")]
    after = stamped([condition("New"), condition("A", "False"), condition("B")], before, "now")
    assert [(c["type"], c["lastTransitionTime"]) for c in after] == [
        ("B", "then"),
        ("A", "now"),
        ("New", "now"),
    ]


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (outcome_of_return(None), "Ready=True"),
        (outcome_of_error(NotReady("Why")), "Ready=False Reconciling=True"),
        (outcome_of_error(Stalled("Why")), "Ready=False Stalled=True"),
        (outcome_of_error(SystemExit()), "Ready=False Reconciling=True"),
        (outcome_of_error(ExceptionGroup("", [Stalled("Why")])), "Ready=False Stalled=True"),
        (outcome_of_error(ExceptionGroup("", [Stalled("Why"), KeyError()])), "Ready=False Reconciling=True"),
    ],
)
def test_an_outcome_gives_the_kstatus_conditions(outcome, expected):
    assert " ".join(f"{c['type']}={c['status']}" for c in conditions_for(outcome)) == expected


def entry(manager, operation="Update", subresource="status", **fields):
    where = {"subresource": subresource} if subresource else {}
    return {
        "manager": manager,
        "operation": operation,
        **where,
        "fieldsV1": {f"f:{k}": v for k, v in fields.items()},
    }


@pytest.mark.parametrize(
    ("before", "kept", "taken"),
    [
        ([entry("kopf", status=A)], [], A),
        ([entry("kopf", status=A), entry("ours", "Apply", status=MAP)], [], A | MAP),
        ([entry("kopf", status=A), entry("third", status=MAP)], [entry("third", status=MAP)], A),
        ([entry("kopf", subresource="", status=A, spec=A)], [entry("kopf", subresource="", spec=A)], A),
    ],
)
def test_migration_moves_the_old_managers_status_to_ours_and_nothing_else(before, kept, taken):
    def is_legacy(entries):
        return has_legacy_status(
            Snapshot({"metadata": {"name": "w", "managedFields": entries}}), "ours", ["kopf"]
        )

    *others, ours = after = migrated(before, "v1", "ours", ["kopf"])
    assert others == kept and entry("ours", "Apply", status=taken).items() <= ours.items()
    assert is_legacy(before) and not is_legacy(after)
