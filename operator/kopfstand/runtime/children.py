"""One pass's children: applying them, and pruning those that it no longer applies."""

import contextlib
from typing import Any

from kopfstand.client.errors import Conflict, Invalid, NotFound
from kopfstand.model.convert import load
from kopfstand.model.fields import without_emptied
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.resource import Resource
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.child import Child, belongs_to, child_for, is_current, is_kept, state_once
from kopfstand.runtime.declarations import Handler
from kopfstand.runtime.reads import require_served
from kopfstand.runtime.services import Services
from kopfstand.status.outcome import NotReady

# No object has this version. An apply that states it can create an object, but never change one.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}
_ATTEMPTS = 3


class Children:
    def __init__(self, handler: Handler, services: Services, owner: Snapshot) -> None:
        self._handler, self._services, self._owner = handler, services, owner
        self._stated: dict[tuple[Kind, Key], Json] = {}
        # The uid and version that each of our writes left. None is a deletion.
        self.written: set[tuple[str, int | None]] = set()
        # Each child as it was before this pass and as it is now. None is absent.
        self.changes: dict[tuple[Kind, Key], tuple[Snapshot | None, Snapshot | None]] = {}

    async def apply(self, obj: Any, keep: bool) -> Any:
        child = child_for(obj, self._owner, self._handler, self._services.declarations, keep)
        cache = self._services.caches.owned[child.kind].cache
        require_served(cache, child.key[0])
        # Before the attempt: a handler that catches the failure still wants this child.
        state_once(self._stated, child)
        before, after = await self._converge(child, cache.objects.get(child.key))
        self.changes[child.kind, child.key] = self.changes.get((child.kind, child.key), (before,))[0], after
        return load(dict if isinstance(obj, dict) else type(obj), after.body, lenient=True)

    async def prune(self) -> None:
        for kind in self._handler.owns:
            for child in self._services.caches.owned[kind].cache.find(("owner", self._owner.uid)):
                if (
                    (kind, child.key) not in self._stated
                    and not child.deleting
                    and not is_kept(child.parse())
                ):
                    await self._require_owner()
                    # Either error means that this uid is gone already.
                    with contextlib.suppress(NotFound, Conflict):
                        await self._services.api.delete(kind, child.key, uid=child.uid)
                    self.changes[kind, child.key] = child, None
                    self.written.add((child.uid, None))

    async def _converge(self, child: Child, live: Snapshot | None) -> tuple[Snapshot | None, Snapshot]:
        manager, attempt = self._handler.manager, 0
        if live and not belongs_to(live.parse(), self._owner):
            live = await self._read(child)  # The cache may be behind.
        while True:
            attempt += 1
            body, guard = child.body, _ONLY_IF_ABSENT
            if live:
                current, owned = live.parse(), live.applied_by(manager)
                self._refuse_unless_ours(child, current)
                custom = issubclass(self._handler.owns[child.kind], Resource)
                if is_current(child, current, owned, custom):
                    return live, live
                if custom:
                    body = without_emptied(body, owned)
                guard = {"uid": live.uid}
            await self._require_owner(adopting=bool(live and not live.owner))
            body = {**body, "metadata": {**body["metadata"], **guard}}
            try:
                answer = await self._services.api.write(
                    "apply", child.kind, child.key, body, manager=manager, force=True
                )
            except (Conflict, Invalid) as error:
                # A name that has passed to another uid is a 422.
                if attempt >= _ATTEMPTS or not (isinstance(error, Conflict) or "metadata.uid" in str(error)):
                    raise
                live = await self._read(child)
            else:
                after = Snapshot(answer)
                if not live or live.version != after.version:
                    self.written.add((after.uid, after.version))
                return live, after

    async def _require_owner(self, adopting: bool = False) -> None:
        """The owner may have been deleted during this pass, with its children orphaned on purpose."""
        kind, owner = self._handler.kind, self._owner
        now = self._services.caches.handled[kind].objects.get(owner.key)
        if adopting:
            now = Snapshot(await self._services.api.get(kind, owner.key))
        if not now or now.uid != owner.uid or (now.deleting and (adopting or not owner.deleting)):
            raise NotReady("Deleting", f"{kind.describe(owner.key)} is being deleted")

    async def _read(self, child: Child) -> Snapshot | None:
        try:
            return Snapshot(await self._services.api.get(child.kind, child.key), self._handler.manager)
        except NotFound:
            return None

    def _refuse_unless_ours(self, child: Child, live: Json) -> None:
        if not belongs_to(live, self._owner):
            raise NotReady(
                "ChildNotOwned",
                f"{child.kind.describe(child.key)} exists and does not belong to this "
                f"{self._handler.kind.name}, so it is left alone: delete it, or give the child another name",
            )
