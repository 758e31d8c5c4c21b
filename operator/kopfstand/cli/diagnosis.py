"""Gathering from the API server all that explains an object's state."""

import asyncio
import datetime
from collections import defaultdict

from kopfstand.cli.finalizers import holders_of_finalizers
from kopfstand.cli.objects import chosen_client, listable_kinds, named_object
from kopfstand.cli.recorded import report_on_record
from kopfstand.client.api import Api
from kopfstand.client.client import api_of
from kopfstand.client.errors import ApiError, NotFound
from kopfstand.client.scope import Scope
from kopfstand.decide.fates import fate_of_child, says_delete_data
from kopfstand.decide.marks import Marks
from kopfstand.leases.roster import parse_members
from kopfstand.model.codec.builtin import is_custom
from kopfstand.model.data import NO_DATA, data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, EVENT, LEASE, SECRET, Key, Kind, key_of
from kopfstand.model.names import (
    KINDS_ANNOTATION,
    MEMBERS_ANNOTATION,
    OWNER_ANNOTATION,
    PLACED_LABEL,
    SHARD_ANNOTATION,
)
from kopfstand.model.placement import is_copy, label_for, owner_name, placement_of
from kopfstand.model.shards import shard_lease_name, shard_of, shards_of_holder
from kopfstand.model.snapshot import conditions_in
from kopfstand.status.readiness import unreadiness

_RECENT_EVENTS = 10
_REQUESTS_AT_ONCE = 8


async def diagnose(spelled: str, name: str, namespace: str | None) -> Json:
    """The report that `kopfstand why` prints."""
    async with chosen_client() as client:
        api = api_of(client)
        return await _Diagnosis(api).report(*await named_object(api, spelled, name, namespace))


class _Diagnosis:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._dependents: dict[str, list[tuple[Kind, Json]]] = defaultdict(list)
        self._unreadable: set[str] = set()
        self._may_delete_data = False

    async def report(self, kind: Kind, obj: Json) -> Json:
        metadata, key = obj["metadata"], key_of(obj)
        await self._find_dependents(key.namespace)
        self._may_delete_data = says_delete_data(obj)
        await self._find_placed(owner_name(kind, key), metadata["uid"])
        generation = metadata.get("generation")
        return {
            **await self._node(kind, obj, frozenset()),
            "generation": generation,
            "deleting": "deletionTimestamp" in metadata,
            "conditions": [
                {**condition, "stale": condition.get("observedGeneration", generation) != generation}
                for condition in conditions_in(obj.get("status"))
            ],
            **report_on_record(obj, self._api.now()),
            "finalizers": metadata.get("finalizers", []),
            "finalizerHolders": holders_of_finalizers(kind, obj),
            "events": await self._events(key, metadata["uid"]),
            "leases": await self._leases(kind, obj),
            "unreadable": sorted(self._unreadable),
        }

    async def _list(self, scope: Scope) -> list[Json]:
        try:
            async with self._turns:
                if scope.labels:
                    return await self._api.recent(scope)
                return [item async for item in self._api.items(scope)]
        except ApiError:
            self._unreadable.add(scope.kind.resource + (f" in {scope.namespace}" if scope.namespace else ""))
            return []

    async def _find_dependents(self, namespace: str) -> None:
        """No object lists its children, so the metadata of every kind that could hold one is searched."""
        kinds = [kind for kind in await listable_kinds(self._api) if kind.namespaced or not namespace]
        lists = await asyncio.gather(*(self._list(Scope(k, namespace, metadata_only=True)) for k in kinds))
        for kind, items in sorted(zip(kinds, lists, strict=True), key=lambda pair: pair[0].name):
            for item in items:
                metadata = item["metadata"]
                if not metadata.get("ownerReferences") and (is_copy(metadata) or placement_of(metadata)):
                    continue
                # An orphan has only our annotation. A ReplicaSet inherits that, but has a reference too.
                owners = [reference["uid"] for reference in metadata.get("ownerReferences", ())]
                for uid in owners or filter(None, [metadata.get("annotations", {}).get(OWNER_ANNOTATION)]):
                    self._dependents[uid].append((kind, item))

    async def _find_placed(self, owner: str, uid: str) -> None:
        """Search the whole cluster for the children that cannot refer to this owner."""
        kinds, selector = await listable_kinds(self._api), f"{PLACED_LABEL}={label_for(owner)}"
        namespace = owner.split("/")[1]
        unreadable = set(self._unreadable)
        lists = await asyncio.gather(
            *(self._list(Scope(k, labels=selector, metadata_only=True)) for k in kinds)
        )
        if denied := self._unreadable - unreadable:
            # Someone with rights in one namespace can still see what is there.
            for at, kind in enumerate(kinds):
                if namespace and kind.namespaced and kind.resource in denied:
                    lists[at] = await self._list(Scope(kind, namespace, selector, metadata_only=True))
            self._unreadable = unreadable | {"some kinds outside this namespace"}
        for kind, items in zip(kinds, lists, strict=True):
            placed = (item for item in items if (mark := placement_of(item["metadata"])) and not mark.hub)
            self._dependents[uid] += [(kind, item) for item in placed]

    async def _node(self, kind: Kind, obj: Json, above: frozenset[str]) -> Json:
        key, uid = key_of(obj), obj["metadata"]["uid"]
        served = await self._api.discovery.find(kind.api_version, kind.name)
        has_status = is_custom(kind) and "status" in served.subresources
        unready = unreadiness(obj, self._api.now(), [(kind.api_version, kind.name)] if has_status else [])
        below = [
            (k, item) for k, item in self._dependents[uid] if item["metadata"]["uid"] not in above | {uid}
        ]
        children = await asyncio.gather(*(self._child(k, item, above | {uid}) for k, item in below))
        return {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": key.namespace,
            "name": key.name,
            "ready": not unready,
            "why": unready.why if unready else None,
            "data": self._data_in(kind, obj) if above else None,
            "onDeletion": fate_of_child(kind, obj, self._may_delete_data) if above else None,
            "children": [child for child in children if child],
        }

    def _data_in(self, kind: Kind, child: Json) -> str | None:
        """Why a child may hold data. A Secret without a mark gives no sign either way."""
        return data_in(kind, child, Marks.of(child).data or NO_DATA)

    async def _child(self, kind: Kind, listed: Json, above: frozenset[str]) -> Json | None:
        try:
            # These two have no status, so their data need not be fetched.
            async with self._turns:
                obj = listed if kind in (SECRET, CONFIG_MAP) else await self._api.get(kind, key_of(listed))
        except NotFound:
            return None
        except ApiError:
            self._unreadable.add(kind.describe(key_of(listed)))
            return None
        return await self._node(kind, obj, above)

    async def _events(self, key: Key, uid: str) -> list[Json]:
        scope = Scope(EVENT, key.namespace or "default", fields=f"involvedObject.uid={uid}")
        events = [
            {
                "time": event.get("lastTimestamp")
                or event.get("eventTime")
                or event["metadata"]["creationTimestamp"],
                "count": event.get("count", 1),
                **{member: event.get(member, "") for member in ("type", "reason", "message")},
            }
            for event in await self._list(scope)
        ]
        return sorted(events, key=lambda event: event["time"])[-_RECENT_EVENTS:]

    async def _leases(self, kind: Kind, obj: Json) -> list[Json]:
        """The Leases that name this kind."""
        leases = await self._list(Scope(LEASE)) or await self._list(Scope(LEASE, key_of(obj).namespace))
        found, by_key = [], {key_of(lease): lease for lease in leases}
        for key, lease in by_key.items():
            annotations = lease["metadata"].get("annotations", {})
            kinds = annotations.get(KINDS_ANNOTATION, "").split(",")
            if SHARD_ANNOTATION in annotations or kind.resource not in kinds:
                continue
            entry = self._lease(key, lease)
            # Of a sharded install, the Lease that matters is that of this object's shard.
            if shards := shards_of_holder(entry["holder"] or ""):
                shard = shard_of(obj["metadata"]["uid"], shards)
                own = key._replace(name=shard_lease_name(key.name, shard))
                entry = self._lease(own, by_key.get(own, {})) | {"shard": shard, "shards": shards}
                # A shard's Lease is long, and is worth nothing once its holder is no longer a member.
                members = parse_members(annotations.get(MEMBERS_ANNOTATION, ""))
                entry["held"] &= self._is_running(members.get(entry["holder"], {}))
            found.append(entry)
        return found

    def _lease(self, key: Key, lease: Json) -> Json:
        spec = lease.get("spec", {})
        holder, renewed = spec.get("holderIdentity") or None, spec.get("renewTime")
        return {
            "namespace": key.namespace,
            "name": key.name,
            "holder": holder,
            "renewed": renewed,
            "held": bool(holder) and self._is_running(spec),
        }

    def _is_running(self, times: Json) -> bool:
        """Whether the time of a Lease's spec, or of a member's entry, has yet to run out."""
        if not (renewed := times.get("renewTime")):
            return False
        age = self._api.now() - datetime.datetime.fromisoformat(renewed)
        return bool(age.total_seconds() <= times.get("leaseDurationSeconds", 0))
