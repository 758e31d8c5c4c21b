"""The real pass, with effects that only remember what it has written.

This says nothing about Kubernetes: an object is stored as it is sent, and nothing is defaulted or collected.
It keeps only the promises on which the decisions rest: versions guard writes, and watches deliver late.
"""

import asyncio
import datetime
import itertools

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Sync
from kopfstand.client.errors import AlreadyExists, Conflict, Invalid, NotFound, Unavailable
from kopfstand.effects.protocol import Effects
from kopfstand.host.operator import declarations_of
from kopfstand.model.selector import selector_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.owner import Memory
from kopfstand.pass_state.scene import Scene, Setup, Supervision
from kopfstand.reconcile.passes import Pass
from kopfstand.status.applying import Reported
from kopfstand.status.conditions import timestamp
from kopfstand.status.intent import Stored, compose

# The one field that cannot change, so that there is something to recreate.
IMMUTABLE = "storageClassName"


def field_set(value):
    return {f"f:{name}": field_set(item) for name, item in value.items()} if isinstance(value, dict) else {}


def patched(value, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(value or {})
    for name, item in patch.items():
        merged[name] = patched(merged.get(name), item)
    return {name: item for name, item in merged.items() if item is not None}


class World:
    """The stored objects by kind and name, their history, and the time."""

    def __init__(self):
        self.objects, self.history, self._versions = {}, [], itertools.count(2)
        self.now = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
        # Called with each object that a pass deletes.
        self.on_delete = lambda obj: None

    def put(self, obj, manager=None, subresource=None, owned=None):
        """Store an object. With a `manager`, that one then owns the fields of `owned`."""
        version, earlier = (
            next(self._versions),
            self.objects.get(name := (obj["kind"], obj["metadata"]["name"])),
        )
        born = {"uid": f"uid-{version}", "namespace": "n", "creationTimestamp": timestamp(self.now)}
        metadata = born | obj["metadata"] | {"resourceVersion": str(version)}
        generation = earlier["metadata"]["generation"] if earlier else 0
        metadata["generation"] = generation + (not earlier or obj.get("spec") != earlier.get("spec"))
        if manager:
            entry = {"manager": manager, "operation": "Apply", "time": timestamp(self.now)}
            entry |= {"fieldsV1": field_set(owned), **({"subresource": subresource} if subresource else {})}
            others = [
                e
                for e in metadata.get("managedFields", ())
                if (e["manager"], e.get("subresource")) != (manager, subresource)
            ]
            metadata["managedFields"] = [*others, entry] if owned else others
        obj = self.objects[name] = {**obj, "metadata": metadata}
        self.history.append(("MODIFIED", obj))
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            self.remove(*name)
        return obj

    def patch(self, kind, name, patch):
        if (kind, name) in self.objects:
            self.put(patched(self.objects[kind, name], patch))

    def remove(self, kind, name):
        if obj := self.objects.pop((kind, name), None):
            self.history.append(
                ("DELETED", patched(obj, {"metadata": {"resourceVersion": str(next(self._versions))}}))
            )


class Process(Effects):
    """One life of an operator with one handler. `mishap()` may give "crash" or "fail" around each effect."""

    dry_run, longest_settling = False, float("inf")

    def __init__(self, world, app, mishap=lambda: None):
        self.world, self._mishap, self.is_dead, self.events = world, mishap, False, []
        operator = declarations_of(app)
        [self._handler], self._cache = operator.handlers, Cache(operator)
        self._setup = Setup.of(operator, self._handler, self._cache, operator.settings, {})
        self._memories, self._delivered = {}, len(world.history)
        for store in self._cache:
            listed = [
                obj for obj in world.objects.values() if obj["kind"] == store.kind.name and store.selects(obj)
            ]
            store.on_list(partition := store.add_partition(""), map(store.snapshot_of, listed), 0)
            store.set_sync(partition, Sync.CURRENT)

    def catch_up(self, but=0):
        """Let the watches deliver all changes but the last few."""
        for event, obj in self.world.history[self._delivered : len(self.world.history) - but]:
            self._delivered += 1
            for store in self._stores_of(obj["kind"]):
                store.on_event(store.partitions[""], event if store.selects(obj) else "DELETED", obj)

    async def run(self, name="w"):
        """The result of a pass, or None if there is no such object or the process has crashed."""
        if not (obj := self._cache.handled[self._handler.kind].objects.get(("n", name))):
            return None
        supervision = Supervision(is_ending=lambda: self.is_dead)
        scene = Scene(self._setup, self, obj, self._memories.get(obj.uid, Memory()), supervision)
        try:
            result = await Pass(scene).run()
        except asyncio.CancelledError:
            assert self.is_dead
            return None
        self._memories[obj.uid] = scene.memory
        return result

    def now(self):
        return self.world.now

    def post(self, event):
        self.events.append(event)

    def announce(self, event, message, log):
        self.post(event)

    async def get(self, kind, key, uid=""):
        self._maybe_fail()
        return self._echoed(self._stored(kind, key, uid))

    async def list(self, scope):
        self._maybe_fail()
        for obj in [*self.world.objects.values()]:
            if obj["kind"] == scope.kind.name and selector_of(scope.labels).matches(
                obj["metadata"].get("labels")
            ):
                yield obj

    async def can_scale(self, kind):
        return False

    async def preview(self, how, kind, key, body):
        if how == "create":
            raise AlreadyExists("it exists", code=409)
        return patched(self._stored(kind, key), body)

    async def write(self, how, kind, key, body):
        self._maybe_fail()
        stored = self.world.objects.get((kind.name, key.name))
        if "resourceVersion" in body["metadata"] and (stored or how != "apply" or "uid" in body["metadata"]):
            stored = self._at_version(kind, key, body["metadata"]["resourceVersion"])
        if how == "merge":
            return self._answer(self.world.put(patched(stored, body)))
        if stored and stored.get("spec", {}).get(IMMUTABLE) != body.get("spec", {}).get(IMMUTABLE):
            raise Invalid("refused", code=422, details={"causes": [{"message": "it is immutable"}]})
        kept = (
            {
                name: stored["metadata"][name]
                for name in ("uid", "creationTimestamp", "managedFields")
                if name in stored["metadata"]
            }
            if stored
            else {}
        )
        obj = {**(stored or {}), **body, "metadata": body["metadata"] | kept}
        return self._answer(self.world.put(obj, self._handler.field_manager, owned=body))

    def snapshot_of(self, answer, store):
        return store.snapshot_of(answer)

    async def delete(self, kind, obj, propagation):
        self._maybe_fail()
        self.world.on_delete(self._at_version(kind, obj.key, obj.version))
        self.world.remove(kind.name, obj.key.name)
        self._maybe_fail()
        for store in self._stores_of(kind.name):
            store.observe_gone(obj.key, obj.uid)

    async def report(self, onto, intent):
        self._maybe_fail()
        owner, manager = self._stored(self._handler.kind, onto.key, onto.uid), self._handler.field_manager
        stored = Stored.of(Snapshot(owner), manager)
        if (status := compose(intent, stored, timestamp(self.now()))) == stored.owned():
            return Reported(Snapshot(owner), sent=False)
        record = {name: value for name, value in stored.status.items() if name == "kopfstand"}
        written = self.world.put(
            owner | {"status": record | status}, manager, "status", status and {"status": status}
        )
        return Reported(Snapshot(self._answer(written)), sent=True)

    async def record(self, onto, record):
        self._maybe_fail()
        owner = self._at_version(self._handler.kind, onto.key, onto.version)
        status = owner.get("status", {}) | {"kopfstand": record}
        return Snapshot(self._answer(self.world.put(owner | {"status": status})))

    async def call_external(self, call, external, *arguments):
        return await self.call_step(call, lambda: getattr(external, call.method)(*arguments))

    async def call_step(self, call, function):
        self._maybe_fail()
        result = function()
        self._maybe_fail()
        return result

    async def wait_for_call(self, about, subject):
        pass

    def presume(self, step):
        return None

    def rely_on_write(self, what_would_happen):
        pass

    async def connect(self, secret, kubeconfig, has_children):
        raise AssertionError("there is no other cluster")

    def client(self, *links):
        raise AssertionError("there is no server")

    def _maybe_fail(self):
        mishap = self._mishap()
        self.is_dead |= mishap == "crash"
        if self.is_dead:
            raise asyncio.CancelledError
        if mishap:
            raise Unavailable("no answer", code=503)

    def _stored(self, kind, key, uid=""):
        obj = self.world.objects.get((kind.name, key.name))
        if not obj or uid not in ("", obj["metadata"]["uid"]):
            raise NotFound("it does not exist", code=404)
        return obj

    def _at_version(self, kind, key, version):
        if (obj := self._stored(kind, key))["metadata"]["resourceVersion"] != str(version):
            raise Conflict("it has changed", code=409)
        return obj

    def _stores_of(self, kind):
        return [store for store in self._cache if store.kind.name == kind]

    def _answer(self, obj):
        self._maybe_fail()
        return self._echoed(obj)

    def _echoed(self, obj):
        for store in self._stores_of(obj["kind"]):
            store.observe(obj)
        return obj
