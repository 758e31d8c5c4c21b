"""The only way from a pass to a deletion: gathering what the gate needs to know, and doing as it decides."""

from collections.abc import Sequence
from typing import Protocol

from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.client.errors import Conflict
from kopfstand.decide.fates import says_delete_data
from kopfstand.decide.gate import Action, Candidate, Decision, Knowledge, Motive, decide, is_wish_outdated
from kopfstand.decide.holdings import wishes_of
from kopfstand.decide.marks import annotation_of
from kopfstand.decide.problems import first_gap
from kopfstand.decide.selection import selection_differs
from kopfstand.model.names import LET_GO_ANNOTATION
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import is_paused
from kopfstand.status.intent import status_of

_REASONS = {
    Motive.RECREATE: "Recreated",
    Motive.REPLACE: "Replaced",
    Motive.ASKED: "Deleted",
    Motive.OWNER_DELETED: "Deleted",
}


class Resident(Protocol):
    """A child that exists, in whatever home."""

    @property
    def candidate(self) -> Candidate:
        """What the gate needs to know about it."""

    async def remove(self, decision: Decision) -> bool:
        """Delete it as it was judged, and return whether that took a deletion.

        Raises `Conflict` if it has changed.
        """

    async def outlast_owner(self) -> None:
        """Forget that it was stated with `orphan=False`. Raises `Conflict` if it has changed."""

    async def reread(self) -> "Resident | None":
        """The same child as it is now, or None if it has gone."""


class Deletions:
    """The deletions that a pass makes for one motive. They are judged on what it knows when it makes this."""

    def __init__(self, scene: Scene, motive: Motive) -> None:
        self._scene, self._motive, seen = scene, motive, scene.owner.seen
        known = Knowledge(scene.settings.protect_data, gap=first_gap(scene.journal.problems))
        if motive is Motive.OWNER_DELETED:
            # The server has just listed these and all must go, so an incomplete read is no reason to wait.
            was_orphaned = scene.memory.is_orphaning or scene.recorder.current.orphaned
            is_judged = wishes_of(seen) in (scene.memory.judged, scene.recorder.current.judged)
            known = known._replace(
                gap=None, is_orphaning=was_orphaned, has_consent=may_delete_data(scene), is_judged=is_judged
            )
        elif motive is Motive.LET_GO:
            known = known._replace(is_paused=is_paused(status_of(seen)), has_consent=has_consent(scene))
        self._known = known

    def would(self, candidate: Candidate) -> Decision:
        """What the gate says of a candidate. This sends no request, and permits nothing."""
        return decide(candidate, self._motive, self._known)

    async def ask(self, candidates: Sequence[Candidate]) -> list[Decision]:
        """What the gate says of each candidate. If any could go, the owner is first read from the server."""
        if any(self.would(each).action is Action.DELETE for each in candidates):
            scene = self._scene
            seen, now = scene.owner.seen, await scene.owner.require_living(ask_server=True)
            # A filter can look at the status, which is no part of the inputs.
            is_reselected = self._motive is Motive.LET_GO and selection_differs(scene.handler, seen, now)
            self._known = self._known._replace(owner_changed=now.inputs != seen.inputs or is_reselected)
        return [*map(self.would, candidates)]

    async def delete(self, residents: Sequence[Resident]) -> list[Decision]:
        """Delete those that the gate lets go, note those that it holds, and return each decision."""
        decisions = await self.ask([resident.candidate for resident in residents])
        return [await self._carry_out(*pair) for pair in zip(residents, decisions, strict=True)]

    async def _carry_out(self, resident: Resident, first: Decision) -> Decision:
        journal, motive = self._scene.journal, self._motive

        async def attempt(current: Resident | None) -> Decision:
            if not current:
                return first
            decision = self.would(current.candidate)
            journal.note_decision(decision)
            if is_wish_outdated(decision):
                await current.outlast_owner()
            if decision.action is Action.DELETE and await current.remove(decision):
                message = f"Deleted {decision.candidate.name}, {motive.value}."
                journal.announce(_REASONS.get(motive, "Pruned"), message, is_deletion=True)
            return decision

        try:
            return await retry_on_conflict(attempt, resident, resident.reread)
        except Conflict:
            return first._replace(action=Action.WAIT, reason="it keeps changing")


def has_consent(scene: Scene) -> bool:
    """Whether the owner has the annotation that allows this operator to let it go."""
    return annotation_of(scene.owner.seen, LET_GO_ANNOTATION) in (scene.operator.name, scene.operator.slug)


def may_delete_data(scene: Scene) -> bool:
    """Whether the owner has the annotation by which its data goes with it."""
    return says_delete_data(scene.owner.seen.parse())
