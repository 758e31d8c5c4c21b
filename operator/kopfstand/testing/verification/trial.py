"""One run: apply the steps under one disturbance, note where that ends, and delete everything again."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any

import orjson

from kopfstand.client.api import Api
from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.deleting import delete
from kopfstand.client.errors import Forbidden, Invalid, NotFound, Unavailable
from kopfstand.client.target import Target
from kopfstand.model.calls import Call
from kopfstand.model.codec.dump import dump
from kopfstand.model.json import Json
from kopfstand.model.kinds import EVENT, Key, Kind, key_of
from kopfstand.model.names import KEEP_ANNOTATION, STEP_LABEL
from kopfstand.reconcile.calls import CallOptions
from kopfstand.testing.install import MANAGER
from kopfstand.testing.running import Running
from kopfstand.testing.stand_ins import finish_deleting, make_ready
from kopfstand.testing.verification.ledger import Ledger
from kopfstand.testing.verification.plan import Disturbance, Step
from kopfstand.testing.verification.states import Difference, State, name_of

# An operator counts as never going quiet after this many seconds or writes for one step.
_LONGEST_STEP, _MOST_WRITES = 30.0, 300
# How often a pass that fails or waits is run again, with no write, before it counts as stuck there.
_PATIENCE = 4


# Every `settles_in` is cut to this many seconds, and an outside resource gets this long to show or to go.
_LONGEST_SETTLING, _OUTSIDE_PATIENCE = 3.0, 8.0


class _Restless(Exception):
    pass


class Trial:
    """Call `run` once.

    `story` then has the steps and writes, `state` the end, and `faults` what went wrong.
    """

    def __init__(
        self,
        admin: Api,
        running: Running,
        home: str,
        subject: Target[Any],
        disturbance: Disturbance,
        observe: Callable[[], Any] | None,
    ) -> None:
        """`subject` is the last form of the object that is verified, and `home` the sandbox's namespace."""
        self._admin, self._running, self._home = admin, running, home
        self._subject, self._disturbance, self._observe = subject, disturbance, observe
        self.story: list[str] = []
        self.faults: list[Difference] = []
        self.state: State | None = None
        self.writes = self.writes_before_deletion = self.calls = 0
        self._ledger = Ledger()
        self._last_calls: dict[tuple[Hashable, str], int] = {}
        # Why the object was not Ready at the end, if it was not.
        self.unready = ""
        # Each object that was applied or written, in order, and whether the operator created it.
        self._touched: dict[tuple[Kind, Key], bool] = {}
        self._applied: dict[tuple[Kind, Key], None] = {}
        self._history: list[Json] = []
        self._crashed, self._deleted = asyncio.Event(), False

    async def run(self, steps: Sequence[Step]) -> None:
        """Whatever happens, the operator is stopped afterwards, and what the run made is gone."""
        self._running.links[:] = [self._intercept]
        self._running.calls = CallOptions([self._intercept_call], _LONGEST_SETTLING)
        try:
            await self._running.start()
            outside = await self._observed()
            await self._take(steps)
            self.writes_before_deletion = self.writes
            await self._delete_all(outside)
        except _Restless:
            self.faults.append(Difference("restless", "the operator never goes quiet"))
        finally:
            await self._running.stop()
            self._running.links.clear()
            self._running.calls = CallOptions()
            self.faults += self._ledger.duplicates
            await self._wipe()

    async def _take(self, steps: Sequence[Step]) -> None:
        action, at, edited, _ = self._disturbance
        if action == "fresh":
            steps = [list({(each.kind, each.key): each for step in steps for each in step}.values())]
        for number, step in enumerate(steps, 1):
            if (action, at) == ("down", number):
                await self._running.stop()
                self.story.append("The operator stops.")
            self.story.append(f"Step {number} is applied.")
            # The object itself comes last, so that a deletion at its first write is not undone.
            for each in sorted(step, key=lambda each: (each.kind, each.key) == self._identity):
                await self._apply(each, each.body)
            if self._running.manager:
                await self._settle()
            if self._deleted:
                return
        if not self._running.manager:
            await self._start_again()
            await self._settle()
        if edited:
            # The server has rules that the model lacks, and an edit that it refuses proves nothing.
            with contextlib.suppress(Invalid, Forbidden):
                await self._admin.write("apply", *self._identity, edited, manager=MANAGER, force=True)
                self.story.append("The edit is applied.")
                await self._settle()
                self.story.append("The sample is applied again.")
                await self._apply(self._subject, self._subject.body)
                await self._settle()
        # Which Jobs the last run of a workflow has left depends on where that run started from.
        objects = [
            obj for _, obj in await self._existing() if not _is_of_a_step(obj)
        ] + self._ledger.objects()
        history = [obj for obj in self._history if not _is_of_a_step(obj)]
        self.state = State(objects, await self._observed(), history)
        self.unready = self._running.errors_of(*self._identity)
        if action == "none":
            before = self.writes
            await self._start_again()
            await self._settle()
            if self.writes > before:
                self.faults.append(
                    Difference("restart", "the operator writes on a restart, with nothing changed")
                )

    async def _delete_all(self, outside: Any) -> None:
        for kind, key in dict.fromkeys([self._identity, *reversed(self._applied)]):
            if kind.name != "Namespace":
                await self._delete(kind, key)
                await self._settle()
        left = [(kind, obj) for kind, obj in await self._existing() if kind.name != "Namespace"]
        kept = [obj for _, obj in left if KEEP_ANNOTATION in obj["metadata"].get("annotations", {})]
        for kind, obj in left:
            if (kind, key_of(obj)) in self._applied:
                why = self._running.errors_of(kind, key_of(obj))
                self.faults.append(
                    Difference(name_of(obj, self._home), f"is never done being deleted. {why}")
                )
            elif self._touched[kind, key_of(obj)] and obj not in kept:
                self.faults.append(Difference(name_of(obj, self._home), "is left behind after the deletion"))
        self.faults += self._ledger.leaks()
        # An operator that orphans a child on purpose may well keep what that stands for.
        if not kept and not self._ledger.has_orphans and await self._observed() != outside:
            self.faults.append(
                Difference("observed", "is not as it was before, although the object is deleted")
            )

    @property
    def _identity(self) -> tuple[Kind, Key]:
        return self._subject.kind, self._subject.key

    async def _intercept(self, request: Request, send: Send) -> Response:
        """The link that numbers the operator's writes, and disturbs one of them."""
        kind = request.kind
        if (
            not request.is_write
            or request.dry_run
            or not kind
            or kind == EVENT
            or kind.name.endswith("Review")
        ):
            return await send(request)
        if self._crashed.is_set():
            await asyncio.Event().wait()
        self.writes += 1
        action = self._disturbance.action if self.writes == self._disturbance.at else "none"
        what = name_of(kind.stub(request.key), self._home) + (
            f", its {request.subresource}" if request.subresource else ""
        )
        self.story.append(
            f"  {self.writes}. {request.method} {what}"
            + "  <-- here" * (action in ("crash", "fail", "lose", "delete"))
        )
        if action == "fail":
            raise Unavailable("this write was made to fail", code=500)
        response = await send(request)
        if response.body.get("kind") == kind.name:
            identity = kind, key_of(response.body)
            self._touched[identity] = self._touched.get(identity, False) or response.code == 201
            self._history.append(orjson.loads(orjson.dumps(response.body)))
        if action == "lose":
            raise Unavailable("the answer to this write was lost")
        if action == "delete":
            await self._delete(*self._identity)
        if action == "crash":
            self._crashed.set()
            await asyncio.Event().wait()
        return response

    async def _intercept_call(self, call: Call, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """The link that numbers the operator's calls to the outside, and disturbs one of them."""
        if self._crashed.is_set():
            await asyncio.Event().wait()
        # An idle pass asks again what the last one asked, and how many of those run is a matter of chance.
        is_repeat = not call.changes and self._last_calls.get((call.about, call.method)) == self.writes
        self._last_calls[call.about, call.method] = self.writes
        self.calls += not is_repeat
        is_chosen = not is_repeat and self.calls == self._disturbance.at
        action = self._disturbance.action if is_chosen else "none"
        if not is_repeat:
            here = "  <-- here" if action.endswith("-call") else ""
            self.story.append(f"  call {self.calls}. {call.method} {call.subject}{here}")
        if action == "fail-call":
            raise ConnectionError("this call was made to fail")
        result = await proceed()
        if call.fields:
            self._ledger.note(call, result)
        if action == "lose-call":
            raise ConnectionError("the answer to this call was lost")
        if action == "crash-call":
            self._crashed.set()
            await asyncio.Event().wait()
        return result

    async def _settle(self) -> None:
        """Let the operator and the stand-ins work until neither has anything to do. Timers fire early."""
        first, calm = self.writes, 0
        clock = asyncio.get_running_loop().time
        deadline, last_active = clock() + _LONGEST_STEP, clock()
        while True:
            before = self.writes
            await self._idle(first, deadline)
            acted = await self._stand_in()
            calm = 0 if acted or self.writes != before else calm + 1
            last_active = last_active if calm else clock()
            awaited = self._running.awaiting_outside & self._running.due.keys()
            if awaited and clock() < last_active + _OUTSIDE_PATIENCE:
                calm = min(calm, 2)
            waiting = any(self._running.errors_of(*identity) for identity in self._running.due)
            if calm > (_PATIENCE if waiting else 1 if self._running.due else 0):
                return
            if calm:
                await asyncio.sleep(0.05 * calm * waiting)
                for identity in list(self._running.due):
                    self._running.wake(*identity)

    async def _idle(self, first: int, deadline: float) -> None:
        idle = asyncio.create_task(self._running.idle(2 * _LONGEST_STEP))
        try:
            while not self._crashed.is_set():
                if self.writes - first > _MOST_WRITES or asyncio.get_running_loop().time() > deadline:
                    raise _Restless
                if (await asyncio.wait([idle], timeout=0.02))[0]:
                    return idle.result()
        finally:
            idle.cancel()
        await self._start_again()
        return await self._idle(first, deadline)

    async def _start_again(self) -> None:
        await self._running.stop()
        self._crashed.clear()
        self.story.append("The operator starts again.")
        await self._running.start()

    async def _stand_in(self) -> bool:
        """Do what the workloads' controllers and the garbage collector would.

        Return whether there was work.
        """
        existing, acted = await self._existing(), False
        alive = {obj["metadata"]["uid"] for _, obj in existing}
        ours = {(kind.name, key.name) for kind, key in self._touched}
        for kind, obj in existing:
            owners = obj["metadata"].get("ownerReferences", ())
            is_garbage = owners and all(
                (o["kind"], o["name"]) in ours and o["uid"] not in alive for o in owners
            )
            if is_garbage and "deletionTimestamp" not in obj["metadata"]:
                acted = True
                with contextlib.suppress(NotFound):
                    await delete(self._admin, kind, key_of(obj), uid=None)
            else:
                acted |= await finish_deleting(self._admin, kind, obj) or await make_ready(
                    self._admin, kind, obj
                )
        return acted

    async def _existing(self) -> list[tuple[Kind, Json]]:
        found = []
        for kind, key in list(self._touched):
            with contextlib.suppress(NotFound):
                found.append((kind, await self._admin.get(kind, key)))
        return found

    async def _apply(self, target: Target[Any], body: Json) -> None:
        if not self._deleted:
            self._applied[target.kind, target.key] = None
            self._touched.setdefault((target.kind, target.key), False)
            await self._admin.write("apply", target.kind, target.key, body, manager=MANAGER, force=True)

    async def _delete(self, kind: Kind, key: Key) -> None:
        with contextlib.suppress(NotFound):
            await delete(self._admin, kind, key, uid=None)
            self._deleted = True
            self.story.append(f"{name_of(kind.stub(key), self._home)} is deleted.")

    async def _observed(self) -> Any:
        result = self._observe() if self._observe else None
        return dump(_ordered(await result if inspect.isawaitable(result) else result))

    async def _wipe(self) -> None:
        for kind, obj in await self._existing():
            key = key_of(obj)
            if kind.name != "Namespace" and (self._touched[kind, key] or (kind, key) in self._applied):
                with contextlib.suppress(NotFound):
                    await delete(self._admin, kind, key, uid=None)
                    await self._admin.write("merge", kind, key, {"metadata": {"finalizers": None}})


def _is_of_a_step(obj: Json) -> bool:
    return STEP_LABEL in obj["metadata"].get("labels", {})


def _ordered(value: Any) -> Any:
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value
