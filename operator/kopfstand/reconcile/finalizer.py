"""Adding and removing our finalizer on the object of one pass."""

from kopfstand.client.conflicts import retry_on_conflict
from kopfstand.decide.finalizers import finalizer_patch, inheritance_of, release_command
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.scene import Scene

# For how many seconds after removing a predecessor's marks we do not remove them again.
_TRUCE = 10.0


def is_settled(scene: Scene, present: bool) -> bool:
    """Whether `set_finalizer` has nothing to do, or should leave a predecessor's marks for now."""
    seen, took_over = scene.owner.seen, scene.memory.took_over
    if scene.holds_finalizer != present:
        return False
    if not inheritance_of(scene.operator, seen):
        return True
    # If the predecessor has put its marks back, removing them again at once would start a fight.
    if not took_over or (wait := _TRUCE - (scene.effects.now() - took_over).total_seconds()) <= 0:
        return False
    message = "The operator that this one replaces has put its marks back, so it is still running: stop it."
    scene.journal.announce("PredecessorRunning", message, warning=True)
    scene.journal.run_after(wait)
    return True


async def set_finalizer(scene: Scene, present: bool) -> None:
    """Add or remove ours, and remove the predecessor's marks. Raises `NotFound` if the object is gone."""
    owner, operator = scene.owner, scene.operator

    async def attempt(obj: Snapshot) -> Snapshot:
        patch = finalizer_patch(obj, operator.finalizer, present, inheritance_of(operator, obj))
        return Snapshot(await scene.effects.write("merge", owner.kind, obj.key, patch)) if patch else obj

    owner.latest = await retry_on_conflict(attempt, owner.newest(), owner.reread)
    scene.journal.note_echo(owner.latest)
    if inheritance_of(operator, owner.seen):
        scene.memory = scene.memory._replace(took_over=scene.effects.now())


def why_stuck(scene: Scene) -> str:
    """What a user can do when RBAC does not let us remove the finalizer."""
    command = release_command(scene.operator.name, scene.owner.kind, scene.owner.seen.key.namespace)
    return f"The operator may not remove its finalizer {scene.operator.finalizer}: run `{command}`."
