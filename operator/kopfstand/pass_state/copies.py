"""Reading and writing the copies of one owner's record.

The copy lies beside the owner, or in the operator's own namespace if the owner is in none. When an owner
leaves something behind outside its namespace, a second copy goes to the operator's, since deleting the
owner's would otherwise take the only list of that.
"""

import contextlib

from kopfstand.client.errors import Forbidden, NotFound
from kopfstand.decide.objects import refusals
from kopfstand.effects.protocol import fetch
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, Key
from kopfstand.model.placement import owner_name
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import Record
from kopfstand.status.record_copy import Copy, config_map_for, copy_key, text_for_copy


class Copies:
    """The copies for one pass's object. The first is kept current, and a further one is only ever left."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._effects, owner = scene, scene.effects, scene.owner
        home = scene.cache.home if scene.handler.copies_at_home else ""
        places = dict.fromkeys(filter(None, (owner.seen.key.namespace, home)))
        self._key, *self._further = (
            copy_key(scene.operator.slug, owner.kind, owner.seen.key, each) for each in places
        )
        self._owner = owner_name(owner.kind, owner.seen.key)

    async def read(self, ask_server: bool) -> Copy | None:
        """The copy, if there is one. The cache may not yet have one that a restore has just made."""
        for key in (self._key, *self._further):
            cached = self._scene.reads.record_copy(key)
            if ask_server:
                found = await fetch(self._effects, CONFIG_MAP, key)
            else:
                found = cached.parse() if cached else None
            if found:
                return Copy.of(found)
        return None

    async def left(self) -> list[Copy]:
        """The copies that the server has, and that an earlier owner has left at its end."""
        stored = [await fetch(self._effects, CONFIG_MAP, key) for key in (self._key, *self._further)]
        return [copy for copy in map(Copy.of, filter(None, stored)) if copy.is_left]

    async def keep_current(self, record: Record) -> None:
        """Make the copy say what the record of a living owner does."""
        cached = self._scene.reads.record_copy(self._key)
        copy = cached and Copy.of(cached.parse())
        if not record.is_worth_keeping:
            if cached:
                await self._delete(self._key)
        elif copy != Copy(self._key, self._owner, text_for_copy(record), is_left=False):
            await self._write(self._key, record)
            for key in filter(self._scene.reads.record_copy, self._further):
                await self._delete(key)

    async def leave(self, record: Record) -> None:
        """Leave the record of an owner that ends, if it lists anything that stays. Otherwise leave none."""
        for key in (self._key, *self._further):
            is_needed = record.lists_anything if key == self._key else record.lists_anything_outside
            if not is_needed:
                await self._delete(key)
                continue
            try:
                stored = await fetch(self._effects, CONFIG_MAP, key) or await self._write(key, record)
                await self._write(key, record, left=stored["metadata"]["uid"])
            except Forbidden as error:
                if not refusals.is_namespace_terminating(error):
                    raise

    async def _write(self, key: Key, record: Record, left: str = "") -> Json:
        body = config_map_for(self._scene.operator.slug, key, self._owner, record, left)
        stored = await self._effects.write("apply", CONFIG_MAP, key, body)
        self._scene.journal.note_echo(Snapshot(stored))
        return stored

    async def _delete(self, key: Key) -> None:
        with contextlib.suppress(NotFound):
            stored = Snapshot(await self._effects.get(CONFIG_MAP, key))
            await self._effects.delete(CONFIG_MAP, stored, "Background")
            self._scene.journal.echoes.add((stored.uid, None))
