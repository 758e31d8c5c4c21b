"""The cache, whatever the order in which answers, events and lists arrive."""

import random

import pytest

from kopfstand.cache.bodies import Bodies
from kopfstand.cache.facets import By, Facet
from kopfstand.cache.store import Store
from kopfstand.declarations.only import Narrowing
from kopfstand.model.kinds import CONFIG_MAP, SECRET
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import ExternalEntry, likenesses


class History:
    """Random changes to two objects, with the events and answers that have yet to arrive."""

    def __init__(self, seed):
        self.rng, self.store = random.Random(seed), Store(CONFIG_MAP, Narrowing())
        self.store.facets.prepare(By.NAMESPACE)
        self.partition = self.store.add_partition("")
        self.server, self.events, self.answers, self.version = {}, [], [], 0

    def change(self):
        rng, server = self.rng, self.server
        self.version += 1
        name = rng.choice("ab")
        uid = server[name]["metadata"]["uid"] if name in server else f"uid-{rng.random()}"
        obj = {"metadata": {"namespace": "n", "name": name, "uid": uid, "resourceVersion": str(self.version)}}
        if name in server and rng.random() < 0.4:
            self.events.append(("DELETED", obj))
            del server[name]
        else:
            self.events.append(("MODIFIED", obj))
            self.answers.append(obj)
            server[name] = obj

    def deliver(self, events, answers):
        """Each of the next events and answers arrives with the chance given."""
        while self.events and self.rng.random() < events:
            self.store.on_event(self.partition, *self.events.pop(0))
        while self.answers and self.rng.random() < answers:
            self.store.observe(self.answers.pop(self.rng.randrange(len(self.answers))))

    def relist(self):
        """The watch is lost. Writes and their answers go on while the list is under way."""
        self.store.before_list(self.partition)
        listed, version, self.events = [*map(Snapshot, self.server.values())], self.version, []
        for _ in range(self.rng.randrange(3)):
            self.change()
            self.deliver(events=0, answers=0.5)
        self.store.on_list(self.partition, listed, version)

    def assert_ends_equal_to_the_server(self):
        self.deliver(events=1, answers=1)
        assert {key.name: obj.parse() for key, obj in self.store.objects.items()} == self.server
        assert {obj.key for obj in self.store.find(Facet(By.NAMESPACE, "n"))} == self.store.objects.keys()


@pytest.mark.parametrize("relists", [0, 0.1])
@pytest.mark.parametrize("seed", range(50))
def test_it_never_goes_back_in_time_and_ends_equal_to_the_server(seed, relists):
    history, newest = History(seed), {}

    def check(change):
        if change.new:
            assert change.new.version >= newest.get(change.key, 0)
            newest[change.key] = change.new.version

    history.store.listeners.append(check)
    for _ in range(100):
        history.change()
        history.deliver(events=0.45, answers=0.3)
        if history.rng.random() < relists:
            history.relist()
    history.assert_ends_equal_to_the_server()


@pytest.mark.parametrize("seed", range(30))
def test_a_list_brings_it_back_to_a_restored_server(seed):
    history = History(seed)
    for step in range(40):
        if step == 10:
            backup = dict(history.server), history.version
        history.change()
        history.deliver(events=0.3, answers=1)
    history.server, history.version = backup
    history.relist()
    history.assert_ends_equal_to_the_server()


async def test_the_bodies_of_secrets_are_kept_only_up_to_a_limit():
    def secret(number):
        return {"metadata": {"name": str(number), "resourceVersion": "1"}, "data": {"a": "x" * 1_000_000}}

    async def fetch(key):
        fetched.append(int(key.name))
        return Snapshot(secret(key.name))

    bodies, fetched = Bodies(), []
    for number in (*range(20), 19, 10, 0):
        await bodies.complete(fetch, SECRET, [Snapshot(secret(number))])
    assert fetched == [*range(20), 0]

    # A list that is larger than the limit does not push out what it is about to need.
    fetched.clear()
    assert len(await bodies.complete(fetch, SECRET, [Snapshot(secret(n)) for n in range(20)])) == 20
    assert len(fetched) == 4


@pytest.mark.parametrize(
    ("version", "entry", "is_found"),
    [(2, {}, True), (2, {"copied": True}, False), (99, {"new": 1}, True), (2, {"found": ["damaged"]}, False)],
)
def test_an_owner_is_found_by_its_outside_resource_even_after_a_rollback(version, entry, is_found):
    disk = ExternalEntry(type="Disk", fields="{}", found="abc")
    record = {"version": version, "externals": [None, disk.model_dump(exclude_defaults=True) | entry]}
    owner = {"metadata": {"name": "w", "uid": "u", "resourceVersion": "1"}, "status": {"kopfstand": record}}
    store = Store(CONFIG_MAP, Narrowing())
    store.on_event(store.add_partition(""), "ADDED", owner)
    assert [bool(store.find(Facet(By.EXTERNAL, each))) for each in likenesses(disk)] == [is_found] * 2
