"""The deletions of one pass: gathering what the gate needs to know, and carrying out what it decides."""

from collections.abc import Sequence
from typing import Protocol

from kopfstand.children.objects.intent import annotation_of
from kopfstand.client.errors import Conflict
from kopfstand.model.names import LET_GO_ANNOTATION
from kopfstand.pass_state import gate
from kopfstand.pass_state.filtering import selection_differs
from kopfstand.pass_state.gate import Action, Candidate, Decision, Knowledge, Motive
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import is_paused
from kopfstand.status.intent import status_of

_ATTEMPTS = 5
_REASONS = {Motive.RECREATE: "Recreated", Motive.ASKED: "Deleted", Motive.OWNER_DELETED: "Deleted"}


class Resident(Protocol):
    """A child that exists, in whatever home."""

    @property
    def candidate(self) -> Candidate:
        """What the gate needs to know about it."""

    async def remove(self, decision: Decision) -> bool:
        """Delete it as it was judged, and return whether that took a deletion.

        Raises `Conflict` if it has changed since it was judged.
        """

    async def reread(self) -> "Resident | None":
        """The same child as it is now, or None if it has gone."""


class Deletions:
    """The only way from a pass to a deletion."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def would(self, candidate: Candidate, motive: Motive) -> Decision:
        """What the gate says on what is known so far. This sends no request, and permits nothing."""
        return gate.decide(candidate, motive, self._knowledge(motive))

    def as_held(self, candidate: Candidate) -> Decision:
        """What the gate would say if a pass that had seen everything left this child out."""
        return gate.decide(candidate, Motive.PRUNE, Knowledge(self._scene.protect_data))

    async def ask(self, candidates: Sequence[Candidate], motive: Motive) -> list[Decision]:
        """What the gate says of each candidate. If any could go, the owner is first read from the server."""
        known = self._knowledge(motive)
        decisions = [gate.decide(candidate, motive, known) for candidate in candidates]
        if any(each.action is Action.DELETE for each in decisions) and await self._owner_changed(motive):
            known = known._replace(owner_changed=True)
            decisions = [gate.decide(candidate, motive, known) for candidate in candidates]
        return decisions

    async def delete(self, residents: Sequence[Resident], motive: Motive) -> list[Decision]:
        """Delete those that the gate lets go, note those that it holds, and return each decision."""
        decisions = await self.ask([resident.candidate for resident in residents], motive)
        return [await self._carry_out(*pair) for pair in zip(residents, decisions, strict=True)]

    async def _carry_out(self, resident: Resident, decision: Decision) -> Decision:
        journal, motive = self._scene.journal, decision.motive
        for _ in range(_ATTEMPTS):
            if decision.action is not Action.DELETE:
                journal.note_decision(decision)
                return decision
            try:
                if await resident.remove(decision):
                    message = f"Deleted {decision.candidate.name}, {motive.value}."
                    journal.announce(_REASONS.get(motive, "Pruned"), message)
                return decision
            except Conflict:
                if not (current := await resident.reread()):
                    return decision
                resident, decision = current, self.would(current.candidate, motive)
        return decision._replace(action=Action.WAIT, reason="it keeps changing")

    def _knowledge(self, motive: Motive) -> Knowledge:
        scene = self._scene
        known = Knowledge(scene.protect_data, gap=next(iter(scene.journal.unknowns), None))
        if motive is Motive.OWNER_DELETED:
            return known._replace(is_orphaning=scene.owner.is_orphaning or scene.recorder.current.orphaned)
        if motive is not Motive.LET_GO:
            return known
        return known._replace(
            is_paused=is_paused(status_of(scene.owner.seen)), has_consent=self.has_consent()
        )

    def has_consent(self) -> bool:
        """Whether the owner has the annotation that allows this operator to let it go."""
        operator, seen = self._scene.operator, self._scene.owner.seen
        return annotation_of(seen.parse(), LET_GO_ANNOTATION) in (operator.name, operator.slug)

    async def _owner_changed(self, motive: Motive) -> bool:
        scene = self._scene
        seen, now = scene.owner.seen, await scene.owner.require_living(scene.api)
        if scene.is_dry_run:
            return False  # The server lacks what the plan has done to the owner so far.
        # A filter can look at the status, which is no part of the inputs.
        return now.inputs != seen.inputs or (
            motive is Motive.LET_GO and selection_differs(scene.handler, seen, now)
        )
