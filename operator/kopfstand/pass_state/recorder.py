"""Reading and writing the record during one pass.

Each write is a compare-and-swap. It carries the object's `resourceVersion`, and after a conflict it is sent
again only if the record itself is still the one that this pass has read. So a write that lands proves that
the pass was not acting on an old record, whatever its cache showed, and of two replicas only one gets on.
The other one's pass ends as `Outdated`, and runs again on what the server has.

Edits that wait for their turn together are stored by one write.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Hashable

import orjson

from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import Conflict, Invalid, NoSuchSubresource
from kopfstand.decide.inheritance import vouched_for
from kopfstand.effects.protocol import Effects
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.resource import is_foreign
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.journal import Journal
from kopfstand.pass_state.owner import Owner
from kopfstand.pass_state.status import RECHECK
from kopfstand.status.outcome import Outdated, Stalled
from kopfstand.status.record import (
    MAX_RECORD,
    VERSION,
    ExternalEntry,
    Record,
    UnreadableRecord,
    blank_record,
    record_of,
    stored_record,
)
from kopfstand.status.record_merge import Collision, merged

_BLANK = Record(version=VERSION, owner="")


@dataclasses.dataclass
class _Edit:
    change: Callable[[Record], Record]
    before_acting: bool
    is_done: bool = False
    error: BaseException | None = None


class Recorder:
    """The record of one pass's object."""

    def __init__(self, owner: Owner, journal: Journal, effects: Effects) -> None:
        self._owner, self._journal, self._effects = owner, journal, effects
        handler, self._first = journal.handler, owner.seen
        # The record on another project's kind is that of its own operator, and a report has none.
        self._may_record = not handler.is_report and not is_foreign(handler.cls)
        self._stored = stored_record(self._first) if self._may_record else None
        # A version of the object that is known to have that record.
        self._carrier = self._first
        self._current: Record | None = None
        self._indexed: tuple[ExternalEntry, ...] = ()
        self._by_identity: dict[Hashable, ExternalEntry] = {}
        self._turn = asyncio.Lock()
        self.has_changed = False
        self._waiting: list[_Edit] = []
        # Is given each record that has been stored, before anything is done on the strength of it.
        self.before_acting: Callable[[Record], Awaitable[None]] | None = None

    @property
    def current(self) -> Record:
        """The record with this pass's changes. Raises `Stalled` if the stored one cannot be read."""
        if self._current is None and self._stored is not None:
            try:
                self._current = record_of(self._first)
            except UnreadableRecord as error:
                raise Stalled("RecordUnreadable", f"{error}. Nothing is done until then.") from None
        return self._current or _BLANK

    def external(self, identity: Hashable) -> ExternalEntry | None:
        """The present entry of an outside resource, if there is one. A pass asks several times for each."""
        entries = self.current.externals
        if self._indexed is not entries:
            self._indexed, self._by_identity = entries, {each.identity: each for each in reversed(entries)}
        return self._by_identity.get(identity)

    @property
    def exists(self) -> bool:
        """Whether the object has a record."""
        return self._stored is not None

    def require_usable(self, what: str) -> None:
        """Raise unless this handler can keep a record. `what` names the feature that needs one."""
        handler = self._journal.handler
        if handler.is_report:
            raise UsageError(f"a report cannot have {what}: move that to @app.reconcile")
        if not self._may_record:
            raise Stalled(
                "RecordNotStored",
                f"{what} needs status.{RECORD_FIELD}, and {handler.kind.resource} is not this operator's own "
                "kind: give the object a child of a kind of your own, and do the work in that one's handler",
            )
        if not handler.keeps_record:
            raise UsageError(
                f"{what} needs rights that were not generated, as the handler's code does not show the "
                f"call: add data=[] to @app.reconcile({handler.cls.__name__})"
            )

    async def change(
        self,
        edit: Callable[[Record], Record],
        *,
        before_acting: bool = False,
        company: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Store an edit of the record, and return once it has landed.

        With `before_acting`, something is about to be done on the strength of it. The server then vouches for
        the record and for the object's spec, even if the edit changes nothing. `company` waits for other
        edits that are about to come.

        Raises:
            Outdated: The server has another record, or another spec.
            Stalled: The CRD has no room for the record.
        """
        self._waiting.append(mine := _Edit(edit, before_acting))
        try:
            if company:
                await company()
            async with self._turn:
                if not mine.is_done:
                    await self._store_waiting()
        finally:
            self._waiting = [each for each in self._waiting if each is not mine]
        if mine.error:
            raise mine.error

    async def _store_waiting(self) -> None:
        edits, self._waiting = self._waiting, []
        try:
            await self._store(edits)
        except BaseException as error:
            # The others must not act on an edit that may not have landed.
            is_cancelled = not isinstance(error, Exception)
            for each in edits:
                each.error = Outdated("RecordOvertaken", "A write was cut short.") if is_cancelled else error
            raise
        finally:
            for each in edits:
                each.is_done = True

    async def _store(self, edits: list[_Edit]) -> None:
        is_blank = self.current is _BLANK
        before = after = vouched_for(blank_record(self._first), self._first) if is_blank else self.current
        for each in edits:
            after = each.change(after)
        if not after.uid:
            after = after.but(uid=self._first.uid)
        before_acting = any(each.before_acting for each in edits)
        if after == before:
            if before_acting:
                self._require_same(await self._owner.reread(), before_acting)
            return
        wire = after.wire()
        if (size := len(orjson.dumps(wire))) > MAX_RECORD and size > len(orjson.dumps(self._stored)):
            raise UsageError(
                f"the record would have {size} bytes, and its limit is {MAX_RECORD}: keep large values "
                "in a ConfigMap or a volume, and divide many outside resources among several objects"
            )
        self._current, self._stored = await self._write(before, after, wire, before_acting)
        self._carrier, self.has_changed = self._owner.latest, True
        if before_acting and self.before_acting:
            await self.before_acting(self._current)

    async def change_if_possible(self, edit: Callable[[Record], Record]) -> None:
        """The same as `change`, except that an object whose kind has no room for a record goes without."""
        try:
            if self._may_record:
                await self.change(edit)
        except Stalled:
            if self.exists:
                raise

    async def _write(
        self, before: Record, after: Record, wire: Json, before_acting: bool
    ) -> tuple[Record, Json]:
        """`wire` is the stored form of `after`. Return what was written, in both forms."""
        owner, written, sent = self._owner, after, wire

        async def attempt(onto: Snapshot) -> Snapshot:
            nonlocal written, sent
            written, sent, has_merged = after, wire, False
            if self._journal.handler.lead.parts and stored_record(onto) not in (None, self._stored):
                # Another reconciler of the object may have changed its own entries meanwhile.
                with contextlib.suppress(Collision, UnreadableRecord):
                    written, has_merged = merged(before, after, record_of(onto)), True
                    sent = written.wire()
            self._require_same(onto, before_acting, has_merged)
            return await self._effects.record(onto, sent)

        try:
            owner.latest = await retry_on_conflict(attempt, owner.newest(), owner.reread)
        except Conflict:
            message = f"{owner} changes so often that its record cannot be written."
            raise Outdated("RecordOvertaken", message) from None
        except (Invalid, NoSuchSubresource) as error:
            is_missing = "field not declared in schema" in str(error)
            raise self._not_stored("the installed CRD lacks it" if is_missing else str(error)) from None
        self._journal.note_echo(owner.latest)
        if stored_record(owner.latest) != sent:
            raise self._not_stored("the server has dropped or changed a part of it")
        return written, sent

    def _require_same(self, newest: Snapshot, with_spec: bool, has_merged: bool = False) -> None:
        if not has_merged and newest is not self._carrier and stored_record(newest) != self._stored:
            raise Outdated("RecordOvertaken", f"Someone else has written the record of {self._owner}.")
        if with_spec and newest.inputs != self._owner.seen.inputs:
            raise Outdated("ObjectChanged", f"{self._owner} has changed during the pass.")

    def _not_stored(self, cause: str) -> Stalled:
        self._journal.run_after(RECHECK)
        return Stalled(
            "RecordNotStored",
            f"status.{RECORD_FIELD} of {self._owner.kind.resource} cannot be written, as {cause}. Nothing "
            "that needs it is done until you install the CRD that `kopfstand crds` generates.",
        )
