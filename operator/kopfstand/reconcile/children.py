"""One pass's children: applying them, and pruning those that it no longer applies."""

import contextlib
from typing import Any

from kopfstand.client.api import Api
from kopfstand.client.errors import Conflict, Invalid, NotFound
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.codec.convert import load
from kopfstand.model.fields import contested, without_emptied
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.resource import Resource
from kopfstand.model.snapshot import Snapshot
from kopfstand.reconcile.child import Child, belongs_to, child_for, is_current, is_kept, state_once
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.reconcile.result import ChildChange, Rival
from kopfstand.reconcile.subject import Subject
from kopfstand.status.outcome import NotReady

# No object has this version. An apply that states it can create an object, but never change one.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}
_ATTEMPTS = 10


class Children:
    """The children of one pass."""

    def __init__(
        self,
        operator: Declarations,
        handler: Handler,
        owner: Subject,
        journal: Journal,
        reads: Reads,
        api: Api,
    ) -> None:
        self._operator, self._handler, self._owner = operator, handler, owner
        self._journal, self._reads, self._api = journal, reads, api
        self._stated: dict[tuple[Kind, Key], Json] = {}

    async def apply(self, obj: Any, keep: bool) -> Any:
        """Make the server have a child as stated, and return the live object."""
        child = child_for(obj, self._owner.seen, self._handler, self._operator, keep)
        # This comes before the attempt, as a handler that catches the failure still wants the child.
        state_once(self._stated, child)
        change = await self._converge(child, await self._reads.cached_child(child.kind, child.key))
        self._journal.note_child(change)
        assert change.after
        return load(dict if isinstance(obj, dict) else type(obj), change.after.body, lenient=True)

    async def prune(self) -> None:
        """Delete the children that this pass did not state, if it had full knowledge."""
        unwanted = [
            (kind, child)
            for kind in self._handler.owns
            for child in self._reads.children_of(kind, self._owner.seen.uid)
            if (kind, child.key) not in self._stated and not child.deleting and not is_kept(child.parse())
        ]
        if not unwanted:
            return
        if self._journal.unknowns:
            kind, child = unwanted[0]
            raise NotReady(
                "PruneDeferred", f"{kind.describe(child.key)} stays, as {self._journal.unknowns[0]}"
            )
        now = await self._require_owner(ask_server=True)
        if now.inputs != self._owner.seen.inputs:
            return  # The owner has changed, so another pass is on its way, and will know better.
        for kind, child in unwanted:
            # Either error means that this uid is gone already.
            with contextlib.suppress(NotFound, Conflict):
                await self._api.delete(kind, child.key, uid=child.uid)
                if not self._api.dry_run:
                    self._journal.announce(
                        "Pruned", f"Deleted {kind.describe(child.key)}, which is no longer stated."
                    )
            self._journal.note_child(ChildChange(kind, child.key, child, None))
            self._journal.echoes.add((child.uid, None))

    async def _converge(self, child: Child, live: Snapshot | None) -> ChildChange:
        manager, attempt = self._handler.field_manager, 0
        custom = issubclass(self._handler.owns[child.kind], Resource)
        current = live.parse() if live else {}
        if (
            live
            and belongs_to(current, self._owner.seen)
            and is_current(child, current, live.applied_by(manager), custom)
        ):
            return ChildChange(child.kind, child.key, live, live)
        whole = await self._read(child) if live else None
        while True:
            attempt += 1
            body, guard, rivals = child.body, _ONLY_IF_ABSENT, []
            if live := (whole and Snapshot(whole, manager)) or None:
                current, owned = live.parse(), live.applied_by(manager)
                self._refuse_unless_ours(child, current)
                if is_current(child, current, owned, custom):
                    return ChildChange(child.kind, child.key, live, live)
                if custom:
                    body = without_emptied(body, owned)
                guard = {"uid": live.uid, "resourceVersion": str(live.version)}
                rivals = [
                    Rival(entry.get("manager", ""), field)
                    for entry in (whole or {})["metadata"].get("managedFields", ())
                    for field in contested(child.ownable, entry.get("fieldsV1", {}), owned)
                ]
            await self._require_owner(ask_server=bool(live and not live.owner))
            body = {**body, "metadata": {**body["metadata"], **guard}}
            try:
                answer = await self._api.write(
                    "apply", child.kind, child.key, body, manager=manager, force=True
                )
            except (Conflict, Invalid) as error:
                # A name that has passed to another uid is a 422.
                if attempt >= _ATTEMPTS or not (isinstance(error, Conflict) or "metadata.uid" in str(error)):
                    raise
                whole = await self._read(child)
            else:
                after = Snapshot(answer)
                if not live or live.version != after.version:
                    self._journal.echoes.add((after.uid, after.version))
                return ChildChange(child.kind, child.key, live, after, child.digest, tuple(rivals))

    async def _require_owner(self, ask_server: bool = False) -> Snapshot:
        """The owner may have been deleted during this pass, with its children orphaned on purpose."""
        kind, owner = self._handler.kind, self._owner.seen
        now = self._owner.store.objects.get(owner.key)
        if ask_server:
            now = Snapshot(await self._api.get(kind, owner.key))
        if not now or now.uid != owner.uid or (now.deleting and (ask_server or not owner.deleting)):
            raise NotReady("Deleting", f"{kind.describe(owner.key)} is being deleted")
        return now

    async def _read(self, child: Child) -> Json | None:
        try:
            return await self._api.get(child.kind, child.key)
        except NotFound:
            return None

    def _refuse_unless_ours(self, child: Child, live: Json) -> None:
        if not belongs_to(live, self._owner.seen):
            raise NotReady(
                "ChildNotOwned",
                f"{child.kind.describe(child.key)} exists and does not belong to this "
                f"{self._handler.kind.name}, so it is left alone: delete it, or give the child another name",
            )
