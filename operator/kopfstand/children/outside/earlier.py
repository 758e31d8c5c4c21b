"""Keeping track of the recorded resource when changed fields may have come to name another.

Only `find` can tell. If it finds the recorded resource and not the stated one, they are two, and the earlier
is set aside to be pruned. If it finds both and answers differently, they may be two, or its answer may only
depend on the fields. The earlier one is then set aside as doubtful: it is never pruned, and shares the fate
of the stated one when their owner goes.
"""

from typing import Any

from kopfstand.children.outside.resource import ExternalResource
from kopfstand.declarations.external import External
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady
from kopfstand.status.record import ExternalEntry

# A `find` whose answer depends on the fields makes every change doubtful, and the record must not fill up.
_MOST_DOUBTFUL = 5
_FATES = {
    "ExternalInDoubt": "it is kept until its owner goes",
    "ExternalForgotten": "it is left as it is, and is no longer recorded",
}


class Earlier:
    """The entries that were set aside for one stated resource."""

    def __init__(self, scene: Scene, resource: ExternalResource, wanted: ExternalEntry) -> None:
        self._scene, self._resource, self._wanted = scene, resource, wanted

    async def tell_apart(self, stated: External[Any], found: Any, records_fields: bool) -> Any:
        """Set the recorded resource aside unless it is the stated one, and return what was found of that.

        `records_fields` is whether the pass may go on to put the stated fields in place of the recorded ones.
        """
        resource, wanted, recorder = self._resource, self._wanted, self._scene.recorder
        entries = set_aside(self._scene, self._wanted)
        aside = resource.entry.but(superseded=max((each.superseded for each in entries), default=0) + 1)
        recorded = ExternalResource(self._scene, resource.cls, aside)
        if aside.unreached and not aside.attempted:
            # Nothing was found or made under the recorded fields, which may have had a typo.
            await resource.store(resource.entry.but(fields=wanted.fields))
        elif found is None:
            # The second `find` is for a resource that has shown only between the first two.
            if await recorded.find() is None or (found := await resource.find(stated)) is not None:
                return found
            await recorder.change(lambda record: record.with_externals(aside, wanted))
            resource.entry = wanted
        elif same := next((each for each in entries if each.fields == wanted.fields), None):
            aside = aside.but(doubtful=same.doubtful)
            back = same.but(superseded=0, doubtful=False, keep=wanted.keep, orphan=wanted.orphan)
            await recorder.change(lambda record: record.without_external(same).with_externals(aside, back))
            resource.entry = back
        else:
            await self._weigh(recorded, stated, found, records_fields)
        return found

    async def follow_orphan(self) -> None:
        """Make sure that a stated orphan is not deleted under the fields that it used to have."""
        if self._wanted.orphan:
            await self._change_each(
                [each for each in set_aside(self._scene, self._wanted) if each.doubtful], orphan=True
            )

    async def _weigh(
        self, recorded: ExternalResource, stated: External[Any], found: Any, records_fields: bool
    ) -> None:
        """The stated fields find something. Mark as doubtful each entry that may stand for that."""
        entries, aside = set_aside(self._scene, self._wanted), recorded.entry
        is_due = records_fields and not any(each.fields == aside.fields for each in entries)
        others = [each for each in entries if not each.doubtful]
        if not is_due and not others:
            return
        try:
            has_moved = await differs_for_recorded(recorded, stated, found)
        except Exception as error:
            if others or isinstance(error, NotReady):
                raise
            # What the earlier fields lead to may be gone for good, as after a server has moved.
            self._warn("ExternalForgotten", f"fails with {type(error).__name__}", aside)
            return
        doubtful = [each for each in others if has_moved or not await self._is_another(each, stated, found)]
        await self._change_each(doubtful, doubtful=True)
        if is_due and has_moved:
            if has_room := len(entries) < _MOST_DOUBTFUL:
                await self._change_each([aside], doubtful=True)
            self._warn("ExternalInDoubt" if has_room else "ExternalForgotten", "answers differently", aside)

    async def _is_another(self, entry: ExternalEntry, stated: External[Any], found: Any) -> bool:
        earlier = ExternalResource(self._scene, self._resource.cls, entry)
        return await earlier.find() is None or await differs_for_recorded(earlier, stated, found)

    async def _change_each(self, entries: list[ExternalEntry], **changes: bool) -> None:
        if entries:
            changed = [each.but(**changes) for each in entries]
            await self._scene.recorder.change(lambda record: record.with_externals(*changed))

    def _warn(self, reason: str, seen: str, aside: ExternalEntry) -> None:
        message = (
            f"`find` {seen} for {aside}. If that is another resource than the stated one, {_FATES[reason]}."
        )
        self._scene.journal.announce(reason, message, warning=True)


def set_aside(scene: Scene, stated: ExternalEntry) -> list[ExternalEntry]:
    """The entries that were set aside for a stated resource."""
    externals = scene.recorder.current.externals
    return [each for each in externals if each.superseded and each.identity[:2] == stated.identity[:2]]


async def differs_for_recorded(resource: ExternalResource, stated: External[Any], found: Any) -> bool:
    """Whether the recorded fields find something other than `found`, which the stated ones have found."""
    recorded = await resource.find()
    # Answers that differ on every call, as with a request's id in them, show nothing.
    return bool(recorded is not None and recorded != found and await resource.find(stated) == found)
