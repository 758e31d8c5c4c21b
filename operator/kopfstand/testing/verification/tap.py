"""Seeing each write and each call of the operator during one run, and disturbing one of them.

Only a write that is *news* is numbered, and keeps the operator from counting as quiet. One that changes
nothing is no news, and neither is a refusal that the server has given before in the same step.
"""

import asyncio
import http
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Any, NamedTuple

import orjson

from kopfstand.client.errors import ApiError
from kopfstand.client.redaction import redacted
from kopfstand.decide.marks import Marks
from kopfstand.model.calls import Call
from kopfstand.model.data import NO_DATA, data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, POD, SECRET, STATEFUL_SET, Kind, key_of
from kopfstand.model.snapshot import controller_of
from kopfstand.testing.verification.ledger import Ledger
from kopfstand.testing.verification.plan import Disturbance, Point, with_subresource
from kopfstand.testing.verification.states import Difference
from kopfstand.testing.verification.world import HERE, Identity, World


class TappedWrite(NamedTuple):
    """One write. The name of its object is empty if the server is to choose it."""

    method: str
    identity: Identity
    subresource: str = ""


class Answer(NamedTuple):
    """What the server made of a write."""

    code: int
    body: Json
    refusal: ApiError | None = None


class Injected(Exception):
    """The driver must make the operator see a failure in place of the answer."""


def is_bookkeeping(kind: Kind) -> bool:
    """Whether the objects of a kind are no part of an operator's work."""
    is_peering = kind.group in ("kopf.dev", "zalando.org") and kind.name.endswith("Peering")
    return kind == LEASE or is_peering or kind.name == "Event" or kind.name.endswith("Review")


class Tap:
    """`essence` gives what must differ in an object for a write to be news."""

    def __init__(
        self,
        world: World,
        story: list[str],
        disturbance: Disturbance,
        subject: Identity,
        stable: Collection[str],
        essence: Callable[[Json], object],
        check: Callable[[], Awaitable[None]],
    ) -> None:
        """`stable` has the names that are the same in every run.

        Each write waits for `check`, which so sees states that would otherwise last only for a moment.
        """
        self._check = check
        self._world, self._story, self._disturbance = world, story, disturbance
        self._subject, self._stable, self._essence = subject, stable, essence
        self.crashed, self.ledger = asyncio.Event(), Ledger()
        self.points: list[Point] = []
        # How many writes were sent, news or not, and how many calls were news.
        self.sent = self.calls = self.step = 0
        self.last_news = time.monotonic()
        self.history: list[Json] = []
        self.faults: list[Difference] = []
        # The step in which each object was last written, and what the server has refused.
        self.written_in: dict[str, int] = {}
        self.refusals: list[str] = []
        self.in_flight: set[asyncio.Task[Answer]] = set()
        # The pods that the operator has deleted in the present step, by their controller.
        self.pods_deleted: dict[str, set[str]] = {}
        # How many of the `points` have changed something.
        self.changes = 0
        self._is_spent = False
        self._known: dict[tuple[Identity, str], Json] = {}
        self._last_calls: dict[tuple[Hashable, str], int] = {}
        # These three are about the present step.
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._refused: set[tuple[Point, int]] = set()
        self._data_deleted: dict[Identity, str] = {}

    def begin_step(self) -> None:
        """Note that the author is about to change something."""
        self.step += 1
        self._counts, self._refused, self._data_deleted = Counter(), set(), {}
        self.pods_deleted = {}

    def note_applied(self, identity: Identity, obj: Json) -> None:
        """Take in an object as the author has written it."""
        self._known[identity, ""] = obj

    async def write(self, write: TappedWrite, send: Callable[[], Awaitable[Answer]]) -> Answer:
        """Make a write. Raises `Injected`, or never returns if the operator has crashed."""
        await self._hang_if_crashed()
        self.sent += 1
        if self._disturbance.action == "fail" and self._is_chosen(self._point_of(write)):
            self._number(write, "it is made to fail", is_here=True)
            raise Injected("this write was made to fail")
        # A write that has reached the server is noted even if the operator dies before the answer.
        self.in_flight.add(task := asyncio.create_task(self._made(write, send)))
        task.add_done_callback(self.in_flight.discard)
        answer = await asyncio.shield(task)
        await self._hang_if_crashed()
        return answer

    async def call(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """The link that numbers the operator's calls to the outside, and disturbs one of them."""
        await self._hang_if_crashed()
        # An idle pass asks again what the last one asked, and how many of those run is a matter of chance.
        is_repeat = not call.changes and self._last_calls.get((call.about, call.method)) == len(self.points)
        self._last_calls[call.about, call.method] = len(self.points)
        self.calls += not is_repeat
        action = self._disturbance.action if not is_repeat and self.calls == self._disturbance.at else "none"
        if not is_repeat:
            self._tell(f"call {self.calls}. {call.method} {call.subject}", action.endswith("-call"))
        if action == "fail-call":
            raise ConnectionError("this call was made to fail")
        result = await proceed()
        if call.fields:
            self.ledger.note(call, result)
        if action == "lose-call":
            raise ConnectionError("the answer to this call was lost")
        if action == "crash-call":
            self.crashed.set()
        await self._hang_if_crashed()
        return result

    async def _hang_if_crashed(self) -> None:
        if self.crashed.is_set():
            await asyncio.Event().wait()

    async def _made(self, write: TappedWrite, send: Callable[[], Awaitable[Answer]]) -> Answer:
        await self._check()
        answer, action = await send(), self._disturbance.action
        if answer.body.get("kind") == write.identity.kind.name:
            write = write._replace(identity=write.identity._replace(key=key_of(answer.body)))
        if not (self._is_new_refusal(write, answer) if answer.refusal else self._has_changed(write, answer)):
            return answer
        self.changes += not answer.refusal
        is_here = action != "fail" and self._is_chosen(self._point_of(write))
        self._number(write, _shown(write, answer), is_here)
        if is_here and action == "lose":
            raise Injected("the answer to this write was lost")
        if is_here and action == "delete":
            await self._world.delete(self._subject)
        elif is_here:
            self.crashed.set()
        return answer

    def _is_new_refusal(self, write: TappedWrite, answer: Answer) -> bool:
        if (refusal := (self._point_of(write)._replace(occurrence=0), answer.code)) in self._refused:
            return False
        self._refused.add(refusal)
        if answer.code not in (404, 409):
            self.refusals.append(f"{self._world.name_of(write.identity)}: {_shown(write, answer)}")
        return True

    def _has_changed(self, write: TappedWrite, answer: Answer) -> bool:
        identity, body, world = write.identity, orjson.loads(orjson.dumps(answer.body)), self._world
        is_whole, name = body.get("kind") == identity.kind.name, world.name_of(identity)
        before = self._known.get(
            (identity, "" if is_whole or write.method == "DELETE" else write.subresource)
        )
        if identity.key.name:
            is_created = answer.code == 201 and not write.subresource
            world.touched[identity] = world.touched.get(identity, False) or is_created
            if is_created and (why := self._data_deleted.pop(identity, None)):
                self.faults.append(Difference(name, f"was deleted and made anew within one step, and {why}"))
        if write.method == "DELETE" and body.get("items") == []:
            return False
        if write.method == "DELETE" and identity.kind == POD:
            for pod in [body] if is_whole else body.get("items", ()):
                self.pods_deleted.setdefault(group_of(pod), set()).add(key_of(pod).name)
        if write.method == "DELETE":
            self._note_deletion(identity, before or identity.kind.stub(identity.key))
            if "deletionTimestamp" not in body.get("metadata", {}):
                self._known.pop((identity, ""), None)
                return True
        self._known[identity, "" if is_whole else write.subresource] = body
        if not is_whole:
            return bool(before != body)
        uid = body["metadata"].get("uid")
        if before and (before["metadata"].get("uid"), self._essence(before)) == (uid, self._essence(body)):
            return False
        self.history.append(identity.labelled(body))
        self.written_in[name] = self.step
        return True

    def _note_deletion(self, identity: Identity, last: Json) -> None:
        # A StatefulSet is made anew without its claims. A Secret's values are followed one by one.
        if identity.kind not in (STATEFUL_SET, SECRET) and not self._world.has_deleted:
            why = data_in(identity.kind, last, Marks.of(last).data or NO_DATA)
            self._data_deleted |= {identity: f"may have held data: {why}"} if why else {}

    def _point_of(self, write: TappedWrite) -> Point:
        name = self._world.name_of(write.identity)
        what = write.method, stable_name(name, self._stable), write.subresource
        return Point(*what, self.step, self._counts[what] + 1)

    def _is_chosen(self, point: Point) -> bool:
        is_chosen = not self._is_spent and point == self._disturbance.point
        self._is_spent |= is_chosen
        return is_chosen

    def _number(self, write: TappedWrite, answer: str, is_here: bool) -> None:
        point, name = self._point_of(write), self._world.name_of(write.identity)
        self._counts[point[:3]] += 1
        self.points.append(point)
        self.last_news = time.monotonic()
        what = with_subresource(name, write.subresource)
        self._tell(f"{len(self.points)}. {write.method} {what}: {answer}", is_here)

    def _tell(self, line: str, is_here: bool) -> None:
        self._story.append(f"  {line}{HERE if is_here else ''}")


def group_of(pod: Json) -> str:
    """What the members of one system have in common."""
    controller = controller_of(pod["metadata"])
    return controller.uid if controller else ""


def stable_name(name: str, stable: Collection[str]) -> str:
    """An object's name, or a stand-in for it if it is generated. With no `stable` names yet, none is."""
    return name if name in stable or not stable else f"{name.partition('/')[0]}/*"


def _shown(write: TappedWrite, answer: Answer) -> str:
    status = f"{answer.code} {http.HTTPStatus(answer.code).phrase}" if answer.code else "no answer"
    if not answer.refusal or answer.code in (404, 409) or write.identity.kind == SECRET:
        return status
    return f"{status} ({str(redacted(answer.refusal, 'it')).partition(': ')[2][:200]})"
