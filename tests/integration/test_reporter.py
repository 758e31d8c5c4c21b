"""`StatusReporter` in a plain script."""

import random

import pytest
from kubernetes_asyncio.client import V1PodDisruptionBudget

from kopfstand import (
    Client,
    FieldConflict,
    NoSuchSubresource,
    NotFound,
    StatusReporter,
    field_owners,
    to_dict,
)
from tests.support.widgets import Widget, WidgetStatus, conditions, stated, variant, widget


async def test_release_removes_what_only_this_manager_stated(box):
    obj = await box.apply(widget())
    one, two = StatusReporter(box.client, "one"), StatusReporter(box.client, manager="two")
    await one.report(obj, WidgetStatus(size=1, text="shared"))
    await two.report(obj, {"text": "shared"})
    await StatusReporter(box.client, "one").release(obj)
    assert stated(await box.client.get(Widget, "w")) == {"text": "shared"}
    await two.release(obj)
    assert to_dict(await box.client.get(Widget, "w"))["status"] == {"observedGeneration": -1}


async def test_without_force_a_conflict_names_each_field_and_manager(box):
    obj = await box.apply(widget())
    await StatusReporter(box.client, "one").report(obj, {"size": 1})
    await box.client.patch(obj, {"status": {"text": "a"}}, subresource="status", manager='say "two"')
    with pytest.raises(FieldConflict) as caught:
        await StatusReporter(box.client, "gentle", force=False).report(obj, {"size": 2, "text": "b"})
    assert sorted(caught.value.conflicts) == [(".status.size", "one"), (".status.text", 'say "two"')]

    await StatusReporter(box.client, "firm").report(obj, {"size": 2, "text": "b"})
    owners = field_owners(await box.client.get(Widget, "w"))
    assert {(o.manager, o.operation, o.subresource) for o in owners if o.field == "status.size"} == {
        ("firm", "Apply", "status")
    }


async def test_a_report_on_a_replaced_object_is_not_found(box):
    old = await box.apply(widget())
    await box.client.delete(old)
    await box.apply(widget())
    with pytest.raises(NotFound):
        await StatusReporter(box.client, "late").report(old, {"size": 1})
    assert (await box.client.get(Widget, "w")).status is None


async def test_a_missing_subresource_is_not_a_missing_object(box):
    kind, crd = variant(lambda version, status: version.pop("subresources"))
    await box.install(crd)
    with pytest.raises(NoSuchSubresource, match="subresources"):
        await StatusReporter(box.client, "m").report(await box.apply(widget(cls=kind)), {"size": 1})


async def test_it_reports_on_a_built_in_kind(box):
    budget = await box.apply(V1PodDisruptionBudget(metadata={"name": "b"}, spec={"minAvailable": 1}))
    status = {"conditions": [{"type": "example.com/Checked", "status": True, "reason": "Fine"}]}
    budget = await StatusReporter(box.client, "m").report(budget, status)
    assert [(c.type, c.status) for c in budget.status.conditions] == [("example.com/Checked", "True")]


def random_text(rng):
    ranges = [(0, 0x7F), (0x80, 0xA0), (0x2027, 0x202A), (0xE000, 0xFFFF), (0x1F300, 0x1F5FF), (0xA0, 0xD7FF)]
    return "".join(chr(rng.randint(*rng.choice(ranges))) for _ in range(rng.randint(0, 4)))


def random_json(rng, depth):
    choices = [lambda: random_text(rng), lambda: rng.randint(-1, 1), lambda: rng.random() < 0.5, lambda: 1.5]
    if depth:
        choices += [lambda: [random_json(rng, depth - 1) for _ in range(rng.randint(0, 2))]]
        choices += [
            lambda: {rng.choice("ab"): random_json(rng, depth - 1) for _ in range(rng.randint(0, 2))}
        ] * 3
    return rng.choice(choices)()


def random_status(rng, manager):
    """Managers share maps and keyed lists, but no leaf."""

    def some(make):
        return {manager + key: make() for key in ("", "é", random_text(rng)) if rng.random() < 0.5}

    status = {
        {"a": "text", "b": "phase", "c": "lastError"}[manager]: random_text(rng),
        "counts": some(lambda: rng.randint(0, 2)),
        "nested": {rng.choice("xy"): some(lambda: random_text(rng))},
        "free": some(lambda: random_json(rng, 3)),
        "ports": [
            {"name": name, "number": number} for name, number in some(lambda: rng.randint(0, 1)).items()
        ],
        "conditions": [
            {"type": f"{manager}{n}", "status": rng.choice(["True", "False"]), "reason": "R"}
            for n in rng.sample(range(3), rng.randint(0, 3))
        ],
    }
    if manager == "a":
        status["items"] = [random_text(rng) for _ in range(rng.randint(0, 2))]
    return {key: value for key, value in status.items() if rng.random() < 0.7}


UNOBSERVED = ("observedGeneration",), "-1"


def leaves(value, path=()):
    """An object without leaves states nothing."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, (*path, key))}
    if path == ("ports",):
        return {(path, port["name"], port["number"]) for port in value}
    if path == ("conditions",):
        return {(path, condition["type"], condition["status"]) for condition in value}
    return {(path, repr(sort_keys(value)))}


def sort_keys(value):
    if isinstance(value, dict):
        return {key: sort_keys(value[key]) for key in sorted(value)}
    return list(map(sort_keys, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(4))
async def test_the_stored_status_is_the_union_of_the_intents_and_a_repeat_sends_nothing(
    box, proxy, tmp_path, seed
):
    rng, intents = random.Random(seed), {}
    obj = await box.apply(widget())
    async with Client(proxy.kubeconfig(tmp_path / "config", box.namespace)) as client:
        reporters = {name: StatusReporter(client, name) for name in "abc"}
        for step in range(80):
            manager = rng.choice("abc")
            intent = intents[manager] = random_status(rng, manager) if rng.random() < 0.85 else {}
            await reporters[manager].report(obj, intent)
            obj = await box.client.get(Widget, "w")
            union = set().union(*map(leaves, intents.values()))
            assert leaves(to_dict(obj)["status"]) - {UNOBSERVED} == union, f"step {step}"

            sent = len(proxy.seen)
            await reporters[manager].report(obj, intent)
            # A new reporter remembers nothing, as after a restart.
            await StatusReporter(client, manager).report(obj, intent)
            assert proxy.seen[sent:] == [], f"step {step}: {intent!r} against {conditions(obj)}"
