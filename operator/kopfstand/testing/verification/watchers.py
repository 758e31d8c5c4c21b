"""What is checked again and again during a run: the author's invariant, and ours about pods."""

import asyncio
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kopfstand.client.client import Client
from kopfstand.decide.pods import is_pod_ready
from kopfstand.model.json import Json
from kopfstand.model.kinds import JOB
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import controller_of
from kopfstand.testing.verification.states import Difference
from kopfstand.testing.verification.tap import Tap, group_of
from kopfstand.testing.verification.world import World

_PAUSE = 0.1


async def answer_of(function: Callable[..., Any], client: Client | None) -> Any:
    """Call an author's function, which may be async and may take a client. A sync one runs in a thread."""
    arguments = [client] if client and inspect.signature(function).parameters else []
    answer = (
        function(*arguments)
        if inspect.iscoroutinefunction(function)
        else await asyncio.to_thread(function, *arguments)
    )
    return await answer if inspect.isawaitable(answer) else answer


class Invariant:
    """The author's check of the application. The first time that it raises is a finding."""

    def __init__(self, function: Callable[..., Any] | None, client: Client, faults: list[Difference]) -> None:
        self._function, self._client, self._faults = function, client, faults
        self._one_at_a_time = asyncio.Lock()

    async def check(self) -> None:
        """Call it once."""
        async with self._one_at_a_time:
            try:
                if self._function:
                    await answer_of(self._function, self._client)
            except Exception as error:
                self._function = None
                self._faults.append(Difference("invariant", f"{type(error).__name__}: {error}"))

    async def watch(self) -> None:
        """Call it again and again."""
        while self._function:
            await self.check()
            await asyncio.sleep(_PAUSE)


async def watch_pods(world: World, tap: Tap, faults: list[Difference]) -> None:
    """Note pods that meet on a claim, and members that the operator restarts all at once."""
    down: set[tuple[int, str]] = set()
    while True:
        pods = await world.pods()
        found = list(meetings(pods))
        for group, deleted in tap.pods_deleted.items():
            has_ready = any(is_pod_ready(pod) and group_of(pod) == group for pod in pods)
            if len(deleted) > 1 and not has_ready and not world.has_deleted:
                down.add((tap.step, group))
            elif has_ready and (tap.step, group) in down:
                found.append(
                    Difference(
                        "members",
                        f"were all down at once, as the operator restarted {', '.join(sorted(deleted))}",
                    )
                )
        faults += [each for each in found if each not in faults]
        await asyncio.sleep(_PAUSE)


def meetings(pods: Sequence[Json]) -> Iterator[Difference]:
    """A Job's pod may share a claim with a server, but not with one that is ending or another Job's."""
    running = [pod for pod in pods if value_at(pod, ("status", "phase")) == "Running"]
    for pod, other in itertools.permutations(running, 2):
        is_apart = _is_of_a_job(other) and group_of(other) != group_of(pod)
        if (
            _is_of_a_job(pod)
            and (is_apart or "deletionTimestamp" in other["metadata"])
            and "deletionTimestamp" not in pod["metadata"]
        ):
            for claim in _claims_of(pod) & _claims_of(other):
                beside = "another Job's" if is_apart else "one that was still ending"
                yield Difference("pods", f"a Job's ran on the claim {claim} beside {beside}")


def _is_of_a_job(pod: Json) -> bool:
    return bool((controller := controller_of(pod["metadata"])) and controller.kind == JOB.name)


def _claims_of(pod: Json) -> set[str]:
    volumes = pod["spec"].get("volumes", ())
    return {each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each}
