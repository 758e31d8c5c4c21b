"""One call of `ctx.roll`: asking how each member is, and disturbing the one that `decide/rolls.py` names."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from kopfstand.children.objects.home import ClusterHome
from kopfstand.client.errors import EvictionRefused
from kopfstand.client.scope import Scope
from kopfstand.decide.pods import has_ended
from kopfstand.decide.rolls import Member, standing_of
from kopfstand.members.groups import ROLLING, Group, Seat
from kopfstand.model.codec.convert import load_child
from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import POD, Key
from kopfstand.model.names import LABEL_VALUE, ROLL_LABEL
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.readiness import unreadiness

Hook = Callable[[Any], Any]
_LOOK_AGAIN = 1.0


class Roll:
    """The arguments are those of `ctx.roll`."""

    def __init__(
        self, home: ClusterHome, name: str, healthy: Hook | None, order: Hook | None, before: Hook | None
    ) -> None:
        if not isinstance(name, str) or not LABEL_VALUE.fullmatch(name):
            raise UsageError(
                f"{name!r:.80} cannot name a roll: use up to 63 letters, digits, '-', '_' and '.'"
            )
        self._scene, self._group, self._name = home.site.scene, Group(home, name), name
        self._healthy, self._order, self._before = healthy, order, before
        # Why Kubernetes finds each of these members failed, by name.
        self._failures: dict[str, str] = {}

    async def take(self, members: Sequence[Any]) -> list[Any]:
        """State the members, make at most one move, and return those that exist."""
        journal = self._scene.journal
        if journal.stated.setdefault((Roll, self._name), self) is not self:
            raise UsageError(
                f"the roll {self._name} is called twice in one pass: give each call its own name"
            )
        seats = await self._group.seats(members)
        if any(each.disturb for each in seats):
            # A cache that lags may show the last member as it was before its turn.
            seats = await self._confirmed(seats)
        objects: dict[Key, Any] = {each.key: load_child(each.cls, each.live) for each in seats if each.live}
        by_name = {each.kind.describe(each.key): each for each in await self._in_order(seats, objects)}
        states = [await self._member(name, each, objects) for name, each in by_name.items()]
        turn, awaited = standing_of(states)
        if turn and awaited:
            doing = f"{turn} is next, and waits until {awaited} is healthy"
        elif turn:
            doing = await self._disturb(turn, by_name[turn], objects.get(by_name[turn].key))
        elif awaited:
            doing = f"it waits until {awaited} is healthy"
        else:
            return list(objects.values())
        self._group.note_needs(seats)
        # Only a change of the spec, or a person, will help a member that has failed.
        failure = self._failures.get(awaited or "")
        cause = f". It has failed: {failure}" if failure else ""
        journal.not_ready(ROLLING, f"In the roll {self._name}, {doing}{cause}.", stalled=bool(failure))
        journal.run_after(_LOOK_AGAIN)
        return list(objects.values())

    async def _confirmed(self, seats: list[Seat]) -> list[Seat]:
        # A StatefulSet's pods have no such label, and have just come from the server.
        cached = [each for each in seats if each.live and ROLL_LABEL in (each.live.labels or ())]
        scopes = {Scope(each.kind, each.key.namespace, f"{ROLL_LABEL}={self._name}") for each in cached}
        now = {
            item["metadata"]["uid"]: item
            for scope in scopes
            async for item in self._scene.effects.list(scope)
        }

        def confirmed(seat: Seat) -> Seat:
            if not seat.live or ROLL_LABEL not in (seat.live.labels or ()):
                return seat
            if not (live := now.get(seat.live.uid)):
                return seat._replace(live=None)
            is_same = live["metadata"].get("resourceVersion") == str(seat.live.version)
            return seat if is_same else seat._replace(live=Snapshot(live))

        return [confirmed(each) for each in seats]

    async def _in_order(self, seats: list[Seat], objects: dict[Key, Any]) -> list[Seat]:
        present = [each for each in reversed(seats) if each.live]
        if self._order and any(each.disturb for each in present):
            keys = {each.key: await _answer(self._order, objects[each.key]) for each in present}
            present.sort(key=lambda each: keys[each.key])
        return present + [each for each in seats if not each.live]

    async def _member(self, name: str, seat: Seat, objects: dict[Key, Any]) -> Member:
        scene, live = self._scene, seat.live
        if not live:
            # A StatefulSet's pod that cannot be made must not keep it from shrinking, or from being mended.
            return Member(
                name, is_due=bool(seat.disturb), is_in_transit=seat.is_expected and not seat.disturb
            )
        if live.deleting:
            return Member(name, is_in_transit=True)
        body = live.parse()
        unready = unreadiness(body, scene.effects.now(), scene.journal.kinds_with_status)
        if unready and unready.failed:
            self._failures[name] = unready.why
        is_down = bool(unready) or (seat.kind == POD and has_ended(body))
        is_healthy = not is_down
        if self._healthy:
            observed = value_at(body, ("status", "observedGeneration"))
            is_seen = seat.kind == POD or observed in (None, live.generation)
            is_healthy = is_seen and bool(await _answer(self._healthy, objects[seat.key]))
        return Member(name, bool(seat.disturb), is_healthy, is_down)

    async def _disturb(self, name: str, seat: Seat, obj: Any) -> str:
        """Return what the status is to say."""
        assert seat.disturb
        if self._before and obj is not None:
            is_prepared = await self._scene.effects.prepare_member(
                functools.partial(_answer, self._before, obj)
            )
            if not is_prepared:
                return f"{name} is next, and waits until before= is true for it"
        try:
            await seat.disturb()
        except EvictionRefused:
            return f"{name} is next, and waits until its PodDisruptionBudget allows that"
        return f"it is the turn of {name}"


async def _answer(hook: Hook, obj: Any) -> Any:
    answer = hook(obj)
    return await answer if inspect.isawaitable(answer) else answer
