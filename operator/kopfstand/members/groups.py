"""The two forms that members take: children of their own, or the pods of one StatefulSet."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from kubernetes_asyncio.client import V1Pod

from kopfstand.children.deletions import Deletions
from kopfstand.children.objects.home import ClusterHome
from kopfstand.children.objects.pods import pods_of
from kopfstand.children.objects.stored import StoredChild
from kopfstand.client.errors import AlreadyExists, ApiError
from kopfstand.client.redaction import redacted
from kopfstand.decide.gate import Action, Candidate, Motive
from kopfstand.decide.marks import annotation_of
from kopfstand.decide.objects.intent import NO_OPTIONS, Child, Options, child_for, declared_kind, key_for
from kopfstand.decide.objects.refusals import is_name_taken
from kopfstand.decide.pods import REVISION_LABEL, has_ended, is_held_back, ordinal_of
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import POD, STATEFUL_SET, Key, Kind
from kopfstand.model.names import REVISION_ANNOTATION, ROLL_LABEL, digest
from kopfstand.model.shape import value_at, with_value
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange

ROLLING = "Rolling"
_REPLICAS = "spec", "replicas"


class Seat(NamedTuple):
    """One member. `disturb` changes or removes it, and is None if it needs neither."""

    kind: Kind
    key: Key
    cls: type
    live: Snapshot | None
    disturb: Callable[[], Awaitable[object]] | None = None
    # Whether it is about to be made, if it is missing.
    is_expected: bool = True


class Group:
    """States the members of one roll as far as that disturbs none."""

    def __init__(self, home: ClusterHome, name: str) -> None:
        self._home, self._site, self._scene, self._name = home, home.site, home.site.scene, name

    async def seats(self, members: Sequence[Any]) -> list[Seat]:
        """The members that are listed, in that order, and then those that are to be removed."""
        bodies = [body_of(each, "stated") for each in members]
        if (
            len(bodies) == 1
            and bodies[0].get("kind") == STATEFUL_SET.name
            and not await self._is_member(bodies[0])
        ):
            return await self._pods_of(bodies[0], dict if isinstance(members[0], dict) else V1Pod)
        listed = [await self._listed(*each) for each in zip(members, bodies, strict=True)]
        classes = self._scene.handler.owns | {each.kind: each.cls for each in listed}
        return listed + await self._surplus(classes, {(each.kind, each.key) for each in listed})

    def note_needs(self, seats: Sequence[Seat]) -> None:
        """Keep what the members use from being pruned, as the roll is not over."""
        self._scene.journal.rolling[self._name] = [each.live for each in seats if each.live]

    async def _is_member(self, body: Json) -> bool:
        """Whether a lone StatefulSet is a member itself, as the last of several is, and its pods are not."""
        key = child_for(body, self._site.parent, NO_OPTIONS).key
        children = self._site.children(*self._scene.handler.owns)
        members = {each.key for _, each in children if (each.labels or {}).get(ROLL_LABEL) == self._name}
        if value_at(body, ("spec", "updateStrategy", "type")) == "OnDelete":
            return bool(members - {key})
        return key in members or (value_at(body, _REPLICAS) or 0) <= 1

    async def _listed(self, member: Any, body: Json) -> Seat:
        content = {name: value for name, value in body.items() if name != "metadata"}
        revision = digest(serialised(content, sort_keys=True), 16)
        body = with_value(body, ("metadata", "labels", ROLL_LABEL), self._name)
        body = with_value(body, ("metadata", "annotations", REVISION_ANNOTATION), revision)
        cls = dict if isinstance(member, dict) else type(member)
        parent = self._site.parent
        kind = declared_kind(member, body, parent)
        key = key_for(kind, dict(body["metadata"]), parent)
        stored = await self._home.stored(kind, key) if kind != POD else None
        is_outdated = bool(stored and annotation_of(stored, REVISION_ANNOTATION) != revision)
        if kind != POD and not is_outdated:
            return Seat(kind, key, cls, await self._home.state(body, NO_OPTIONS, cls))
        child = child_for(body, parent, Options(update="never"))
        live = await self._with_metadata(child, await self._home.state_child(child, cls))
        if kind != POD:
            return Seat(kind, key, cls, live, lambda: self._home.restate(body, cls))
        is_due = annotation_of(live, REVISION_ANNOTATION) != revision or has_ended(live.parse())
        return Seat(kind, key, cls, live, functools.partial(self._replace, child, live) if is_due else None)

    async def _with_metadata(self, child: Child, live: Snapshot) -> Snapshot:
        """Give a member its labels and annotations, and nothing else."""
        present, manager = live.parse()["metadata"], self._scene.handler.field_manager
        patch: Json = {}
        for section in ("labels", "annotations"):
            stated = child.body["metadata"].get(section, {})
            owned = (
                value_at(each.fields, ("f:metadata", f"f:{section}")) or ()
                for each in live.entries()
                if each.manager == manager
            )
            names = {*stated, *(step[2:] for steps in owned for step in steps if step != ".")}
            for name in names:
                is_mark = name.startswith("kopfstand.dev/") and name != ROLL_LABEL
                if not is_mark and stated.get(name) != present.get(section, {}).get(name):
                    patch.setdefault(section, {})[name] = stated.get(name)
        if not patch or live.deleting:
            return live
        body = {"metadata": patch | {"uid": live.uid}}
        after = Snapshot(await self._site.effects.write("merge", child.kind, child.key, body), manager)
        self._scene.journal.note_echo(after)
        self._scene.journal.note_child(ChildChange(child.kind, child.key, live, after))
        return after

    async def _surplus(self, classes: dict[Kind, type], listed: set[tuple[Kind, Key]]) -> list[Seat]:
        """The members that are no longer listed, with the highest number last."""
        seats = [
            Seat(
                kind,
                child.key,
                classes[kind],
                child,
                functools.partial(self._remove, kind, child, Motive.PRUNE),
            )
            for kind, child in self._site.children(*classes)
            if (kind, child.key) not in listed and self._is_removable(kind, child)
        ]
        for seat in seats:
            self._home.spare(seat.kind, seat.key)
        return sorted(seats, key=lambda each: (len(each.key.name), each.key))

    def _is_removable(self, kind: Kind, child: Snapshot) -> bool:
        """Whether the roll may remove a child. Data stops being a member, and is held as usual."""
        if (child.labels or {}).get(ROLL_LABEL) != self._name:
            return False
        candidate = StoredChild.of(self._site, kind, child.parse()).candidate._replace(is_ours=True)
        decision = Deletions(self._scene, Motive.PRUNE).would(candidate)
        return child.deleting or decision.action is not Action.KEEP

    async def _pods_of(self, body: Json, cls: type) -> list[Seat]:
        if value_at(body, ("spec", "updateStrategy", "type")) != "OnDelete":
            raise UsageError(
                "ctx.roll needs a StatefulSet with updateStrategy.type OnDelete, or Kubernetes rolls it too"
            )
        key, wanted = child_for(body, self._site.parent, NO_OPTIONS).key, value_at(body, _REPLICAS)
        stored = await self._home.stored(STATEFUL_SET, key)
        count = max(wanted, stored.parse()["spec"]["replicas"]) if stored and wanted is not None else wanted
        stated_cls = self._scene.handler.owns[STATEFUL_SET]
        live = (await self._home.state(with_value(body, _REPLICAS, count), NO_OPTIONS, stated_cls)).parse()
        pods = {ordinal_of(pod): pod for pod in await pods_of(self._site.effects, live)}
        first, count = value_at(live, ("spec", "ordinals", "start")) or 0, live["spec"].get("replicas", 1)
        status = live.get("status") or {}
        is_known = status.get("observedGeneration") == live["metadata"].get("generation")
        shrink = functools.partial(self._home.restate, with_value(body, _REPLICAS, count - 1), stated_cls)
        seats = []
        for ordinal in sorted({*range(first, first + count), *pods}):
            pod = Snapshot(pods[ordinal]) if ordinal in pods else None
            seat = Seat(POD, key._replace(name=f"{key.name}-{ordinal}"), cls, pod)
            if not pod and is_held_back(live, ordinal, pods.values()):
                seat = seat._replace(is_expected=False)
            if wanted is not None and ordinal >= first + wanted:
                # A StatefulSet can lose only its last pod, by shrinking.
                seat = seat._replace(
                    disturb=shrink if ordinal == first + count - 1 else None, is_expected=False
                )
            elif pod and is_known and (pod.labels or {}).get(REVISION_LABEL) != status.get("updateRevision"):
                seat = seat._replace(disturb=functools.partial(self._remove, POD, pod, Motive.REPLACE))
            seats.append(seat)
        if not is_known:
            message = f"The controller of {STATEFUL_SET.describe(key)} has not seen its spec yet."
            self._scene.journal.not_ready(ROLLING, message)
            self.note_needs(seats)
        return seats

    async def _replace(self, child: Child, live: Snapshot) -> None:
        try:
            await self._site.effects.preview("create", POD, child.key, child.body)
        except ApiError as error:
            if not (isinstance(error, AlreadyExists) or is_name_taken(error)):
                raise redacted(error, POD.describe(child.key), child.body) from None
        await self._remove(POD, live, Motive.REPLACE)

    async def _remove(self, kind: Kind, live: Snapshot, motive: Motive) -> None:
        stored = StoredChild.of(self._site, kind, live.parse())
        candidate = Candidate(live.uid, stored.candidate.name)
        stored = stored._replace(candidate=candidate, is_evicted=kind == POD)
        await Deletions(self._scene, motive).delete([stored])
