"""Keeping a pass from making an empty child in the place of data that has vanished."""

from collections.abc import AsyncIterator

from kopfstand.children.objects.site import Site
from kopfstand.decide.holdings import data_entry, data_lost, is_all_there_is, is_given_up, noticed
from kopfstand.decide.objects.intent import Child
from kopfstand.effects.protocol import fetch
from kopfstand.model.kinds import Key, Kind
from kopfstand.pass_state.scene import Scene
from kopfstand.status.record import DataEntry, Record

_LOOK_AGAIN = 10.0


def recorded_data(site: Site, kind: Kind, key: Key) -> DataEntry | None:
    """The entry of a child that is known to have held data."""
    scene = site.scene
    if not scene.settings.protect_data or not (data := scene.recorder.current.data):
        return None
    if scene.owner.seen.deleting:
        return None
    identity = data_entry(kind, key, scene.owner.seen.key, site.name).identity
    return next((each for each in data if each.identity == identity), None)


async def forget_data(site: Site, kind: Kind, key: Key) -> None:
    """Take a child out of the record, so that its absence is no loss."""
    entry = data_entry(kind, key, site.scene.owner.seen.key, site.name)
    if any(each.identity == entry.identity for each in site.scene.recorder.current.data):
        await site.scene.recorder.change(lambda record: record.without_data(entry))


async def require_no_loss(site: Site, child: Child, entry: DataEntry, part: str) -> None:
    """Raise `Stalled` for data that has gone, unless it may be made anew. `what_is_missing` gives `part`."""
    scene, name = site.scene, part + site.parent.describe(child.kind, child.key)
    if is_all_there_is(entry, scene.recorder.current) or is_given_up(entry.lost, scene.owner.seen):
        await scene.recorder.change(lambda record: record.without_data(entry), before_acting=True)
        scene.journal.announce("DataMadeAnew", f"Data has vanished, and is made anew: {name}.", warning=True)
        return
    # A person decides once about all that has gone.
    others = [each async for each in vanished_data(scene) if each.identity != entry.identity]
    lost = {each.identity for each in (entry, *others)}

    def noted(record: Record) -> Record:
        mark = noticed(scene.owner.seen)
        data = (each.but(lost=each.lost or mark) if each.identity in lost else each for each in record.data)
        return record.but(data=tuple(data))

    await scene.recorder.change(noted)
    # What is brought back without our label is not watched.
    scene.journal.run_after(_LOOK_AGAIN)
    raise data_lost([name, *map(str, others)])


async def vanished_data(scene: Scene) -> AsyncIterator[DataEntry]:
    """The recorded data in the owner's own cluster that the server no longer has, or is deleting."""
    kinds, owner = {kind.resource: kind for kind in scene.handler.owns}, scene.owner.seen.key
    for entry in scene.recorder.current.data:
        if not entry.cluster and (kind := kinds.get(entry.resource)):
            key = entry.key_beside(owner, kind)
            if not (cached := scene.reads.store_of(kind, key.namespace).objects.get(key)) or cached.deleting:
                live = await fetch(scene.effects, kind, key)
                if not live or "deletionTimestamp" in live["metadata"]:
                    yield entry
