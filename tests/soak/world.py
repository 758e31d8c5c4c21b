"""The objects under soak: changing them at random, and what must be true of them."""

import asyncio
import contextlib
import math
from collections import defaultdict

from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import ApiError, NotFound, to_dict
from tests.support.widgets import Widget, widget

KIND = "test.example.com/v1/Widget"


class World:
    def __init__(self, client, rng, count):
        self._client, self._rng, self._count = client, rng, count
        self.changes = self.statuses_seen = 0
        self.misplaced, self.is_churning = [], True
        # By uid and generation: the version of each spec that we wrote, and the children that it wants.
        self._specs = defaultdict(dict)
        # The uids of what we deleted ourselves, and each child that went, with the version at which it did.
        self._deleted, self.vanished = set(), []

    async def put(self, number):
        names = [f"w{number}-{n}" for n in range(self._rng.randint(0, 2))]
        obj = widget(f"w{number}", size=self._rng.randint(14, 10**6), names=names)
        try:
            stored = await self._client.apply(to_dict(obj), manager="soak-user")
        except ApiError:
            # The write may have landed all the same, and the operator then rightly acts on it.
            if not (stored := await self._read_back(obj.metadata.name)):
                raise
        metadata = stored["metadata"]
        self._specs[metadata["uid"]].setdefault(
            metadata["generation"], (int(metadata["resourceVersion"]), stored["spec"].get("names", []))
        )

    async def _read_back(self, name):
        while True:
            try:
                return await self._client.get(KIND, name)
            except NotFound:
                return None
            except ApiError:
                await asyncio.sleep(0.2)

    async def _delete(self, kind, name):
        obj = await self._client.get(kind, name)
        self._deleted.add(obj.metadata.uid)
        await self._client.delete(obj)

    async def churn(self):
        """Change objects until `is_churning` is cleared. A cancelled write would leave an unknown spec."""
        while self.is_churning:
            number, luck = self._rng.randrange(self._count), self._rng.random()
            # The server is down at times, and an object may be gone already.
            with contextlib.suppress(ApiError):
                if luck < 0.1:
                    await self._delete(V1ConfigMap, f"w{number}-0")
                elif luck < 0.2:
                    await self._client.patch(widget(f"w{number}"), {"status": None}, subresource="status")
                else:
                    await self.put(number)
                if luck > 0.7:
                    # While its pass runs. Most come straight back under the same name.
                    await self._delete(Widget, f"w{number}")
                    if luck > 0.75:
                        await asyncio.sleep(0.03)
                        await self.put(number)
                self.changes += 1
            await asyncio.sleep(0.03)

    async def watch_statuses(self):
        """A status on the wrong incarnation would soon be overwritten, so every version is looked at."""
        while True:
            with contextlib.suppress(ApiError):
                async for event in self._client.watch(KIND):
                    if uid := event.object.get("status", {}).get("text"):
                        self.statuses_seen += 1
                        if uid != event.object["metadata"]["uid"]:
                            self.misplaced.append(event.object)
            await asyncio.sleep(0.2)

    async def watch_children(self):
        """A child that is wrongly deleted would soon be made again, so every deletion is noted."""
        known = {}
        while True:
            with contextlib.suppress(ApiError):
                events = await self._client.watch("v1/ConfigMap", "default")
                present = {child.metadata.uid for child in await self._client.list(V1ConfigMap, "default")}
                self.vanished += [(known.pop(uid), math.inf) for uid in known.keys() - present]
                async for event in events:
                    metadata = event.object["metadata"]
                    known[metadata["uid"]] = event.object
                    if event.type == "DELETED":
                        self.vanished.append((known.pop(metadata["uid"]), int(metadata["resourceVersion"])))
            await asyncio.sleep(0.2)

    def wrongly_deleted(self):
        """The children that went although every spec of their owner, from their own onwards, wanted them."""
        lost = []
        for child, version in self.vanished:
            metadata, since = child["metadata"], int(child["data"]["generation"])
            owner = metadata["ownerReferences"][0]["uid"]
            later = [spec for generation, spec in self._specs[owner].items() if generation >= since]
            wanted = all(metadata["name"] in names for written, names in later if written < version)
            if wanted and not {metadata["uid"], owner} & self._deleted:
                lost.append(metadata["name"])
        return lost

    async def faults(self):
        """What is not as it should be, once the churn has ended."""
        found, wanted = [], set()
        for obj in await self._client.list(Widget, "default"):
            metadata, status = obj.metadata, obj.status
            wanted |= {(name, metadata.uid, str(obj.spec.size)) for name in obj.spec.names}
            actual = status and (status.size, status.text, status.observed_generation)
            if metadata.deletion_timestamp:
                found.append(f"{metadata.name} is stuck on {metadata.finalizers}")
            elif actual != (obj.spec.size, metadata.uid, metadata.generation):
                found.append(f"{metadata.name} has the status {status}")
            elif [(c.type, c.status) for c in status.conditions] != [("Ready", "True")]:
                found.append(f"{metadata.name} has the conditions {status.conditions}")
        children = {
            (child.metadata.name, child.metadata.owner_references[0].uid, child.data["size"])
            for child in await self._client.list(V1ConfigMap, "default")
        }
        return found + [f"{'missing' if c in wanted else 'stray'} child {c}" for c in wanted ^ children]
