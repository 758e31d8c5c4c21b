"""How the several reconcilers of one object keep out of each other's way.

A child, an `External` and an entry of data each carry the name of the reconciler that states them, and only
that one prunes them. The unnamed one leads: it gives the verdict, sees the object out, and inherits from
reconcilers that are gone. One process runs them all, so what each states now is known in memory.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator

from kopfstand.cache.cache import Statements
from kopfstand.decide.selection import Selection, judge
from kopfstand.declarations.operator import Handler
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.journal import Journal

_LOOK_AGAIN = 2.0


class Siblings:
    """One pass's view of the other reconcilers."""

    def __init__(
        self, handler: Handler, obj: Snapshot, journal: Journal, statements: dict[str, Statements]
    ) -> None:
        """`statements` outlive the pass, and are by uid."""
        self._handler, self._obj, self._journal, self._statements = handler, obj, journal, statements
        self._claimed: set[Hashable] = set()
        # Whether the object is leaving our care, so that the lead deals with everything.
        self.covers_all = obj.deleting
        if shared := statements.get(obj.uid):
            shared.judged.pop(handler.part, None)

    @functools.cached_property
    def living(self) -> list[str]:
        """The named reconcilers that select the object."""
        parts = self._handler.lead.parts
        return [each.part for each in parts if judge(each, self._obj)[0] is not Selection.UNSELECTED]

    @property
    def have_all_stated(self) -> bool:
        """Whether each of those has come to its end once, and so has taken over what it wants."""
        has_all = not self.living or self._shared.complete.issuperset(self.living)
        if not has_all:
            self._journal.run_after(_LOOK_AGAIN)
        return has_all

    @property
    def running(self) -> list[str]:
        """The named reconcilers whose passes began while the object was still theirs, and have not ended."""
        return sorted(self._shared.running) if self._handler.lead.parts else []

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Goes around the pass of a named reconciler."""
        (running := self._shared.running).add(self._handler.part)
        try:
            yield
        finally:
            running.discard(self._handler.part)

    def is_ours(self, part: str) -> bool:
        """Whether this pass decides about something that was last stated by that reconciler."""
        handler = self._handler
        if handler.part:
            return part == handler.part
        if self.covers_all or (not part and (handler.function or not handler.parts)):
            return True
        return part not in self.living and self.have_all_stated

    def claim(self, identity: Hashable, name: Callable[[], str]) -> None:
        """Note that this pass states something. Raises `UsageError` if another reconciler does too."""
        if not self._handler.lead.parts or self.covers_all:
            return
        holders, ours = self._shared.holders, self._handler.part
        if self.is_claimed_by_another(identity):
            names = (_called(each) for each in self._handler.family if each.part in (holders[identity], ours))
            raise UsageError(f"{name()} is stated by both {' and '.join(names)}: leave it to one of them")
        holders[identity] = ours
        self._claimed.add(identity)

    def is_claimed_by_another(self, identity: Hashable) -> bool:
        """Whether another reconciler is known to state something."""
        ours = self._handler.part
        if not self._handler.lead.parts or self.covers_all:
            return False
        return (other := self._shared.holders.get(identity, ours)) != ours and (
            not other or other in self.living
        )

    def claim_status(self, fields: Json, path: tuple[str, ...] = ("status",)) -> None:
        """The same for each field of a status. Conditions and the record are shared."""
        if not self._handler.lead.parts:
            return
        for name, value in fields.items():
            if isinstance(value, dict):
                self.claim_status(value, (*path, name))
            elif name not in ("conditions", "observedGeneration"):
                self.claim((*path, name), functools.partial(".".join, (*path, name)))

    def conclude(self) -> None:
        """After a complete pass, give up what it has not stated."""
        if self._handler.lead.parts:
            shared, ours = self._shared, self._handler.part
            shared.complete.add(ours)
            for identity, holder in list(shared.holders.items()):
                if holder == ours and identity not in self._claimed:
                    del shared.holders[identity]

    def agree_on(self, wishes: str) -> bool:
        """Note the digest of the object that this pass has judged. Return whether all reconcilers have."""
        if not self._handler.lead.parts:
            return True
        judged = self._shared.judged
        judged[self._handler.part] = wishes
        return all(judged.get(each) == wishes for each in ("", *self.living))

    @property
    def _shared(self) -> Statements:
        return self._statements.setdefault(self._obj.uid, Statements({}, set(), {}, set()))


def _called(handler: Handler) -> str:
    name = handler.part or getattr(handler.function, "__name__", "without a name")
    return f"the reconciler {name}"
