"""The indexes give what a scan would give, and look at few objects to do it."""

import random

import pytest

from kopfstand.cache.facets import By, Facet
from kopfstand.cache.queries import Query, Reader, Tracker
from kopfstand.cache.store import Store
from kopfstand.declarations.only import Narrowing
from kopfstand.model.kinds import CONFIG_MAP, Key
from kopfstand.model.selector import selector_of
from kopfstand.model.shards import shard_of

SELECTORS = ["", "a=1", "a=1,b=2", "a in (1,2)", "a!=1", "a", "!b", "a notin (1),b=1", "b in (1,),a=2"]


def put(store, name, namespace="n", event="MODIFIED", **metadata):
    partition = store.partitions.get("") or store.add_partition("")
    identity = {
        "name": name,
        "namespace": namespace,
        "uid": name,
        "resourceVersion": str(partition.position + 1),
    }
    store.on_event(partition, event, {"metadata": identity | metadata})


@pytest.mark.parametrize("seed", range(20))
def test_answers_and_wake_ups_are_those_of_a_scan(seed):
    chance, store = random.Random(seed), Store(CONFIG_MAP, Narrowing(), shards=3)
    tracker, asked, woken = Tracker(store), set(), set()
    queries = [Query(where, None, selector_of(text)) for where in (None, "n", "m") for text in SELECTORS]

    def wake(query, kind, change):
        woken.add(query)

    def scan(query):
        return sorted(filter(query.matches, store.objects.values()), key=lambda obj: obj.key)

    for _ in range(150):
        query = chance.choice(queries)
        (tracker.remove if query in asked else tracker.add)(query, Reader(wake, query))
        asked ^= {query}
        before = {query: scan(query) for query in asked}
        woken.clear()
        labels = {key: chance.choice(["1", "2", ""]) for key in chance.sample("ab", chance.randint(0, 2))}
        event, uid = chance.choice(["MODIFIED"] * 3 + ["DELETED"]), str(chance.randrange(5) * 7919**5)
        put(store, chance.choice("uvwx"), chance.choice("nm"), event, labels=labels, uid=uid)
        assert woken == {query for query in asked if scan(query) != before[query]}
        assert tracker.answer(query) == scan(query)
    objects = store.objects.items()
    assert set(store.keys_in("m")) == {key for key, _ in objects if key.namespace == "m"}
    assert {obj.key for obj in store.find(Facet(By.UID, uid))} == {
        key for key, obj in objects if obj.uid == uid
    }
    in_shard = {key for key, obj in objects if shard_of(obj.uid, 3) == 2}
    assert set(store.facets.keys_with(Facet(By.SHARD, 2))) == in_shard


@pytest.mark.parametrize("has_own_namespace", [False, True])
def test_one_event_and_one_list_look_at_few_among_thousands(monkeypatch, has_own_namespace):
    store, looks, matches = Store(CONFIG_MAP, Narrowing()), [], Query.matches
    tracker = Tracker(store)

    def place(number):
        own = {"app": "web"} | ({} if has_own_namespace else {"of": str(number)})
        return f"n{number * has_own_namespace}", own

    # Owners ask before their Pods exist, so no count of objects tells which label is the narrow one.
    queries = [Query(where, None, selector_of(labels)) for where, labels in map(place, range(2000))]
    for query in queries:
        tracker.add(query, Reader(lambda *_: None, Key("", "")))
    for number in range(2000):
        put(store, str(number), place(number)[0], labels=place(number)[1])
    monkeypatch.setattr(Query, "matches", lambda *arguments: looks.append(1) or matches(*arguments))
    put(store, "7", place(7)[0], labels=place(7)[1])
    assert [obj.key.name for obj in tracker.answer(queries[7])] == ["7"] and len(looks) < 10
