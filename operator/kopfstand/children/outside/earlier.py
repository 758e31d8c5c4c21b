"""Keeping track of the recorded resource when changed fields may have come to name another.

Only `find` can tell. If it finds the recorded resource and not the stated one, they are two, and the earlier
is set aside to be pruned. If it finds both and answers differently, they may be two, or its answer may only
depend on the fields. The earlier one is then set aside as doubtful: it is never pruned, and shares the fate
of the stated one when their owner goes.
"""

from typing import Any

from kopfstand.children.outside.external import ExternalResource
from kopfstand.declarations.external import External
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import ExternalEntry

# A `find` whose answer depends on the fields makes every change doubtful, and the record must not fill up.
_MOST_DOUBTFUL = 5


class Earlier:
    """The entries that were set aside for one stated resource."""

    def __init__(self, scene: Scene, resource: ExternalResource, wanted: ExternalEntry) -> None:
        self._scene, self._resource, self._wanted = scene, resource, wanted

    async def tell_apart(self, stated: External[Any], found: Any, records_fields: bool) -> Any:
        """Set the recorded resource aside unless it is the stated one, and return what was found of that.

        `records_fields` is whether the pass may go on to put the stated fields in place of the recorded ones.
        """
        resource, wanted, recorder = self._resource, self._wanted, self._scene.recorder
        entries = self._entries()
        aside = resource.entry.but(superseded=max((each.superseded for each in entries), default=0) + 1)
        if found is None:
            # The second `find` is for a resource that has shown only between the first two.
            if await resource.find() is None or (found := await resource.find(stated)) is not None:
                return found
            await recorder.change(lambda record: record.with_externals(aside, wanted))
            resource.entry = wanted
        elif same := next((each for each in entries if each.fields == wanted.fields), None):
            aside = aside.but(doubtful=same.doubtful)
            back = same.but(superseded=0, doubtful=False, keep=wanted.keep, orphan=wanted.orphan)
            await recorder.change(lambda record: record.without_external(same).with_externals(aside, back))
            resource.entry = back
        else:
            # Any of them may be the very resource that is stated now.
            await self._change_each(entries, doubtful=True)
            is_aside = any(each.fields == aside.fields for each in entries)
            if records_fields and not is_aside and await self._may_be_another(stated, found):
                await self._doubt(aside, has_room=len(entries) < _MOST_DOUBTFUL)
        return found

    async def follow_orphan(self) -> None:
        """Make sure that a stated orphan is not deleted under the fields that it used to have."""
        if self._wanted.orphan:
            await self._change_each([each for each in self._entries() if each.doubtful], orphan=True)

    def _entries(self) -> list[ExternalEntry]:
        externals, identity = self._scene.recorder.current.externals, self._wanted.identity
        return [each for each in externals if each.superseded and each.identity[:2] == identity[:2]]

    async def _change_each(self, entries: list[ExternalEntry], **changes: bool) -> None:
        if entries:
            changed = [each.but(**changes) for each in entries]
            await self._scene.recorder.change(lambda record: record.with_externals(*changed))

    async def _may_be_another(self, stated: External[Any], found: Any) -> bool:
        earlier = await self._resource.find()
        # Answers that differ on every call, as with a request's id in them, show nothing.
        return bool(earlier is not None and earlier != found and await self._resource.find(stated) == found)

    async def _doubt(self, aside: ExternalEntry, has_room: bool) -> None:
        seen = f"`find` answers differently for the earlier fields of {self._wanted}, {aside.fields:.300}"
        if has_room:
            await self._scene.recorder.change(lambda record: record.with_externals(aside.but(doubtful=True)))
            reason, fate = "ExternalInDoubt", "it is kept until its owner goes"
        else:
            reason, fate = "ExternalForgotten", "it is left as it is, and is no longer recorded"
        self._scene.journal.announce(reason, f"{seen}. If that is another resource, {fate}.", warning=True)
