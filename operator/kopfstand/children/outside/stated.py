"""One stated resource outside Kubernetes: finding which it is, and making the call that it needs."""

import os
from typing import Any

from kopfstand.children.outside.company import Company
from kopfstand.children.outside.resource import ExternalResource
from kopfstand.children.outside.rivals import earlier_owner_of, new_salt, rival_for
from kopfstand.decide.external import (
    Goal,
    Life,
    NextCall,
    as_seen,
    next_call,
    set_aside,
    twins_of,
    with_set_aside,
)
from kopfstand.decide.external_fields import has_only_gained_nulls
from kopfstand.decide.external_found import secrets_mark
from kopfstand.decide.holdings import data_lost, is_given_up, noticed, retry_of
from kopfstand.decide.inheritance import says_restored
from kopfstand.decide.marks import annotation_of
from kopfstand.declarations.external import External, overrides
from kopfstand.model.kinds import SECRET
from kopfstand.model.names import ORIGINAL_GONE_ANNOTATION, RETRY_ANNOTATION
from kopfstand.pass_state.result import ExternalChange
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import ChildNotOwned, NotReady, Outdated, Stalled
from kopfstand.status.record import ExternalEntry, Record

_LOOK_AGAIN = 30.0
# See `secrets_mark`.
_KEY_OF_THIS_PROCESS = os.urandom(32)


class StatedResource:
    """One call of `ctx.apply`. `wanted` is the entry that a new resource would get."""

    def __init__(
        self, scene: Scene, external: External[Any], wanted: ExternalEntry, goal: Goal, company: Company
    ) -> None:
        self._scene, self._external, self._goal = scene, external, goal
        cls, changes = type(external), scene.journal.children.values()
        applied = (each.after for each in changes if each.kind == SECRET and each.after)
        self._secrets = secrets_mark(external, [*scene.journal.secrets_read, *applied], _KEY_OF_THIS_PROCESS)
        self._wanted = wanted.but(secrets=self._secrets, making="asked")
        self._options = {name: getattr(wanted, name) for name in ("data", "keep", "orphan", "goes", "by")}
        entry = scene.recorder.external(wanted.identity)
        if entry and entry.fields != wanted.fields and has_only_gained_nulls(cls, entry, wanted.fields):
            entry = entry.but(fields=wanted.fields)
        self._resource = ExternalResource(scene, cls, entry or self._wanted.but(salt=new_salt()), company)

    async def converge(self) -> Any:
        """Return what `find`, `create` or `update` has."""
        scene, external, has_update = self._scene, self._external, overrides(self._external, "update")
        await self._resource.notice_cut_short()
        # With other fields, the entry may turn out to be that of another resource, which keeps its options.
        if self._resource.is_recorded and self._resource.entry.fields == self._wanted.fields:
            await self._resource.store(self._resource.entry.but(**self._options))
        if self._resource.life is Life.GOING:
            await self._resource.delete()  # It is made anew once it has gone.
        before, life = self._resource, self._resource.life
        found = await self._find()
        resource, differs = self._resource, False
        if resource is not before:
            life = resource.life
        if found is not None:
            await self._note_seen(found, may_update=has_update and self._goal is Goal.AS_STATED)
            differs = self._goal is Goal.AS_STATED and await resource.differs(external, found, self._secrets)
        match next_call(life, self._goal, found is not None, differs, has_update):
            case NextCall.WAIT:
                return await self._while_unseen()
            case NextCall.CREATE:
                return await self._create()
            case NextCall.REPLACE:
                await self._require_no_loss()
                return await self._create()
            case NextCall.UPDATE:
                change = ExternalChange(self._wanted, resource.entry.fields, self._wanted.fields)
                scene.journal.externals.append(change)
                found = await resource.update(external, found, self._secrets)
                if resource.entry.copied:
                    # Its fields are the stated ones now, so it can be confirmed.
                    await self._find_unconfirmed()
                    await resource.store(resource.noting(found))
            case NextCall.STALL:
                message = (
                    f"{self._wanted} is not as it is stated, and cannot be changed: its class has no "
                    "`update`."
                )
                scene.journal.not_ready("ExternalImmutable", message, stalled=True)
            case NextCall.NOTHING if self._goal is Goal.AS_STATED:
                await resource.store(resource.entry.but(fields=self._wanted.fields, calling=None))
        return found

    async def _find(self) -> Any:
        """What the stated fields find. Afterwards `_resource` is the one that they stand for."""
        resource = self._resource
        if resource.entry.copied:
            found = await self._find_unconfirmed()
        else:
            found = await resource.find(self._external)
        if resource.entry.fields != self._wanted.fields:
            found = await self._after_a_change(found)
        elif found is None and not resource.is_recorded:
            found = await self._find_by_old_token()
        return found

    async def _find_unconfirmed(self) -> Any:
        """Whatever is found without the help of the copy of the record no longer rests on that."""
        resource = self._resource
        found = await resource.as_if(last=None).find(self._external)
        is_confirmed = found is not None and resource.entry.fields == self._wanted.fields
        if found is None and resource.entry.last:
            found = await resource.find(self._external)
        if found is not None:
            asked = resource.as_if(found=resource.noting(found).found)
            if is_confirmed:
                asked = asked.as_if(last=None)
            other = await rival_for(self._scene, asked, self._external, is_first_sight=True)
            if not other and not is_confirmed:
                other = earlier_owner_of(self._scene, asked.entry)
            await self._refuse_if(other)
            resource.entry = resource.entry.but(copied=not is_confirmed)
        return found

    async def _find_by_old_token(self) -> Any:
        """Look for a resource from before tokens were unique, if the owner may have had one."""
        scene, owner = self._scene, self._scene.owner.seen
        if not (scene.memory.is_from_elsewhere or self._wanted.orphan) or retry_of(owner):
            return None
        earlier = self._resource.as_if(salt="")
        if (found := await earlier.find(self._external)) is None:
            return None
        is_vouched = annotation_of(owner, ORIGINAL_GONE_ANNOTATION) == "true"
        if not (is_vouched or says_restored(owner)):
            raise Stalled(
                "ExternalUnclaimed",
                f"{self._wanted} exists for an object of this name, which may be in another cluster. If "
                f"that is gone, take it over with the annotation {ORIGINAL_GONE_ANNOTATION}=true. To get a "
                f"new one, set {RETRY_ANNOTATION}.",
            )
        self._resource = earlier.as_if(restored=not is_vouched)
        return found

    async def _after_a_change(self, found: Any) -> Any:
        """A resource that the changed fields no longer find is set aside, as a child that is not stated."""
        scene, resource, wanted = self._scene, self._resource, self._wanted
        aside = set_aside(scene.recorder.current, wanted)
        if same := next((each for each in aside if each.fields == wanted.fields), None):
            back = resource.as_if(**dict(same))
            if (again := await back.find(self._external)) is not None and not same.deletion:
                returned = same.but(superseded=0, **self._options)
                earlier = resource.entry.but(keep=resource.entry.keep or same.keep)

                def swapped(record: Record) -> Record:
                    return with_set_aside(record.without_external(same), earlier).with_externals(returned)

                await scene.recorder.change(swapped)
                self._resource = back.as_if(superseded=0, **self._options)
                return again
        if found is None:
            if resource.life is Life.UNMADE and resource.entry.failure and not await _finds_any(resource):
                return None
            # The second `find` is for a resource that has shown only between the first two.
            is_gone = await resource.as_if(superseded=1).find() is None
            if is_gone or (found := await resource.find(self._external)) is not None:
                return found
        elif not await is_another(resource, self._external, found):
            return found
        # If both find something, one resource may only be answering in two ways, so the earlier is never
        # pruned. It keeps the token, and shares the fate of the stated one.
        earlier = resource.entry.but(keep=resource.entry.keep or found is not None)
        await scene.recorder.change(lambda record: with_set_aside(record, earlier))
        if found is None:
            fresh = wanted.but(salt=new_salt())
        else:
            fresh = wanted.but(salt=earlier.salt, restored=earlier.restored, copied=earlier.copied)
        self._resource = resource.as_if(**dict(fresh))
        return found

    async def _note_seen(self, found: Any, may_update: bool) -> None:
        resource, is_first_sight = self._resource, not self._resource.is_recorded
        await self._require_own(found)
        if resource.entry.deletion:
            # Nobody knows whether that call of `delete` arrived, so the resource may yet go.
            self._scene.journal.run_after(max(self._external.settles_in, 1))
        if resource.entry.making or resource.entry.last or not resource.entry.found:
            resource.entry = resource.noting(found)
        # One that is found without a record was made for unknown fields, so it is due for an update.
        calling = "update" if is_first_sight and may_update else resource.entry.calling
        await resource.store(as_seen(resource.entry).but(calling=calling, **self._options))
        for twin in twins_of(self._scene.recorder.current, resource.entry):
            await resource.as_if().store(twin.but(**self._options | {"keep": True}))

    async def _require_own(self, found: Any) -> None:
        """Raise if nothing shows that what was found is this entry's resource, and another owner has it."""
        resource, entry = self._resource, self._resource.entry
        is_new, has_changed = not resource.is_recorded, entry.fields != self._wanted.fields
        if not (is_new or has_changed or entry.making == "asked"):
            return
        stated = resource.as_if(**dict(resource.noting(found).but(fields=self._wanted.fields)))
        is_first_sight = is_new or has_changed
        other = await rival_for(self._scene, stated, self._external, is_first_sight, not is_first_sight)
        if is_new or not has_changed:
            await self._refuse_if(other)
        elif other and not await _finds_any(resource):
            # The entry is still that of the earlier fields, whose resource may be late, or lost.
            await self._refuse_if(other, is_forgotten=False)

    async def _refuse_if(self, other: str | None, is_forgotten: bool = True) -> None:
        if other:
            if is_forgotten:
                await self._resource.forget()
            raise ChildNotOwned(
                f"{self._wanted} exists and belongs to {other}, so it is left alone: state another"
            )

    async def _create(self) -> Any:
        scene, resource = self._scene, self._resource
        # Only another attempt at the same making may have the same token.
        if resource.life is not Life.UNMADE or resource.entry.fields != self._wanted.fields:
            await resource.forget()
            resource = self._resource = resource.as_if(**dict(self._wanted.but(salt=new_salt())))
        resource.entry = resource.entry.but(secrets=self._secrets, **self._options)
        scene.journal.externals.append(ExternalChange(self._wanted, None, self._wanted.fields))
        made, other = await resource.create(self._external), None
        try:
            resource.entry = resource.noting(made)
            # One that shows at once needs no third write of the record.
            if await _finds_any(resource, self._external):
                resource.entry = as_seen(resource.entry)
                other = await rival_for(scene, resource, self._external, was_made=True)
            else:
                scene.journal.run_after(resource.look_again_in())
        finally:
            if not scene.supervision.is_ending():
                await resource.store(resource.entry)
        await self._refuse_if(other)
        return made

    async def _while_unseen(self) -> Any:
        """Go on with what is recorded of a resource that `find` does not show yet, or end the pass."""
        scene, resource, owner = self._scene, self._resource, self._scene.owner.seen
        if resource.entry.making == "asked":
            raise resource.wait_to_settle()
        if resource.doubt or resource.life is not Life.LATE:
            if resource.entry.last and resource.entry.fields == self._wanted.fields:
                scene.journal.run_after(resource.look_again_in())
                return resource.last
            if owner.ready and owner.ready.status == "True" and scene.status.is_settled:
                message = f"{resource.entry} has not shown yet."
                raise Outdated("ExternalSettling", message, after=resource.look_again_in())
            raise resource.wait_to_settle()
        if not is_given_up(resource.entry.lost, owner):
            await resource.store(resource.entry.but(lost=resource.entry.lost or noticed(owner)))
            message = (
                f"{resource.entry} was created, and `find` has still not shown it. It is looked for again. "
                f"To have another made, give the annotation {RETRY_ANNOTATION} a new value."
            )
            raise NotReady("ExternalLate", message, after=resource.look_again_in())
        earlier = resource.entry
        await scene.recorder.change(lambda record: with_set_aside(record, earlier))
        return await self._create()

    async def _require_no_loss(self) -> None:
        scene, resource, owner = self._scene, self._resource, self._scene.owner.seen
        if not (self._wanted.data and scene.settings.protect_data) or owner.deleting:
            return
        if not is_given_up(resource.entry.lost, owner):
            await resource.store(resource.entry.but(lost=resource.entry.lost or noticed(owner)))
            scene.journal.run_after(_LOOK_AGAIN)
            raise data_lost([str(resource.entry)])
        message = f"Data has vanished, and is made anew: {resource.entry}."
        scene.journal.announce("DataMadeAnew", message, warning=True)


async def is_another(resource: ExternalResource, stated: External[Any], found: Any) -> bool:
    """Whether the recorded fields may find another resource than the stated ones have `found`."""
    if (mark := resource.noting(found).found) and mark == resource.entry.found:
        return False
    if not (recorded := await _finds_any(resource)) or recorded[0] == found:
        return False
    # If `find` answers differently on every call, or only for our token, we assume that it is one resource.
    return bool(
        await resource.find(stated) == found
        and await resource.as_if(salt=new_salt(), last=None).find() is not None
    )


async def _finds_any(resource: ExternalResource, external: External[Any] | None = None) -> list[Any]:
    """What `find` gives, in a list. An error gives nothing, as after a typo or a server that has moved."""
    try:
        found = await resource.find(external)
    except Exception:
        return []
    return [] if found is None else [found]
