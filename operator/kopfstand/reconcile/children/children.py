"""The children of one pass: applying those that it states, and pruning those that it no longer does."""

from typing import Any

from kopfstand.cache.cache import Cache
from kopfstand.client.api import Api
from kopfstand.client.errors import ApiError, Conflict, NotFound
from kopfstand.client.redaction import redacted
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.reconcile.children.intent import Child, Options, child_for, is_kept, state_once
from kopfstand.reconcile.children.ownership import Ownership
from kopfstand.reconcile.children.refusals import is_namespace_terminating
from kopfstand.reconcile.children.writer import ChildWriter
from kopfstand.reconcile.finalizer import release_command
from kopfstand.reconcile.journal import Journal
from kopfstand.reconcile.reads import Reads
from kopfstand.reconcile.result import ChildChange
from kopfstand.reconcile.subject import Subject
from kopfstand.status.outcome import NotReady

_ATTEMPTS = 5


def note_terminating(journal: Journal, owner: Subject, child: Child) -> None:
    """An owner is not ready while a child is on its way out, unless the owner is going too."""
    if not owner.seen.deleting:
        message = f"{child.kind.describe(child.key)} is being deleted, and is made anew once it has gone."
        journal.not_ready("ChildTerminating", message)


class Children:
    """Stands behind `ctx.apply` for one pass."""

    def __init__(
        self,
        operator: Declarations,
        handler: Handler,
        owner: Subject,
        journal: Journal,
        reads: Reads,
        cache: Cache,
        api: Api,
    ) -> None:
        self._operator, self._handler, self._owner = operator, handler, owner
        self._journal, self._reads, self._api = journal, reads, api
        self._ownership = Ownership(operator, owner, cache, api)
        self._stated: dict[tuple[Kind, Key], Json] = {}

    async def apply(self, obj: Any, options: Options) -> Any:
        """Make the server have a child as stated, and return the live object."""
        try:
            child = child_for(obj, self._owner.seen, self._handler, self._operator, options)
        except UsageError as error:
            # If the handler catches this, we cannot tell which child it still wants.
            self._journal.unknowns.append(f"a child could not be stated: {error}")
            raise
        # This comes before the attempt, as a handler that catches the failure still wants the child.
        state_once(self._stated, child)
        try:
            change = await self._converge(child)
        except (ApiError, NotReady):
            self._journal.child_failed = True
            raise
        self._journal.note_child(change)
        assert change.after
        if change.after.deleting:
            note_terminating(self._journal, self._owner, child)
            # One that we are only about to adopt is not watched, so nothing would tell us that it has gone.
            self._journal.child_failed |= not change.after.owner
        return load(dict if isinstance(obj, dict) else type(obj), change.after.body, lenient=True)

    def any_to_prune(self) -> bool:
        """Whether the owner has any child that could be pruned."""
        return bool(self._unwanted())

    async def prune(self, everything: bool = False) -> str | None:
        """Delete the children that this pass did not state, or `everything`.

        If that is not safe, return why.
        """
        if everything:
            self._stated.clear()
        if not (unwanted := self._unwanted()):
            return None
        if self._journal.unknowns:
            kind, child = unwanted[0]
            return f"{kind.describe(child.key)} is not pruned, since {self._journal.unknowns[0]}"
        # If the owner has changed, another pass is on its way, and will know better.
        if (await self._ownership.require_owner(ask_server=True)).inputs == self._owner.seen.inputs:
            for kind, child in unwanted:
                await self._delete(kind, child)
        return None

    async def _converge(self, child: Child) -> ChildChange:
        handler, owner = self._handler, self._owner
        cached = await self._reads.cached_child(child.kind, child.key)
        # An object with no reference to this owner can wake it only as a read does.
        if child.options.orphan or (cached and (not cached.owner or cached.owner.uid != owner.seen.uid)):
            self._reads.track_child(child.kind, child.key)
        writer = ChildWriter(
            child,
            handler.owns[child.kind],
            owner,
            self._ownership,
            self._journal,
            self._api,
            handler.field_manager,
        )
        try:
            return await writer.converge(cached)
        except ApiError as error:
            if not is_namespace_terminating(error):
                raise
        message = f"{child.kind.describe(child.key)} cannot be created, since its namespace is terminating."
        if owner.seen.deleting:
            command = release_command(self._operator, owner.kind, *owner.seen.key)
            message += f" So cleanup cannot finish. Do its work by hand, and then run `{command}`."
        raise NotReady("NamespaceTerminating", message)

    def _unwanted(self) -> list[tuple[Kind, Snapshot]]:
        return [
            (kind, child)
            for kind in self._handler.owns
            for child in self._reads.children_of(kind, self._owner.seen.uid)
            if (kind, child.key) not in self._stated and self._may_prune(child)
        ]

    def _may_prune(self, child: Snapshot) -> bool:
        """A user's copy of a child has all our marks, but no entry of ours in its `managedFields`."""
        return (
            not child.deleting
            and bool(child.owner and child.owner.uid == self._owner.seen.uid)
            and any(entry.manager == self._handler.field_manager for entry in child.entries())
            and not is_kept(child.parse())
        )

    async def _delete(self, kind: Kind, child: Snapshot) -> None:
        """Delete the version that was judged. If the child has changed since, it is judged again."""
        try:
            for _ in range(_ATTEMPTS):
                try:
                    await self._api.delete(kind, child.key, uid=child.uid, version=child.version)
                    break
                except Conflict:
                    live = await self._api.get_same(kind, child.key, child.uid)
                    if not self._may_prune(child := Snapshot(live, self._handler.field_manager)):
                        return
            else:
                return  # It keeps changing, and each change wakes the owner again.
        except NotFound:
            return
        except ApiError as error:
            raise redacted(error, f"to delete {kind.describe(child.key)}", child.parse()) from None
        self._journal.announce("Pruned", f"Deleted {kind.describe(child.key)}, which is no longer stated.")
        self._journal.note_child(ChildChange(kind, child.key, child, None))
        self._journal.echoes.add((child.uid, None))
