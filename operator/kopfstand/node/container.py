"""The life of one container: starting it, probing it, starting it again, and stopping it."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Protocol

from kopfstand.client.errors import ApiError
from kopfstand.model.json import Json
from kopfstand.model.kinds import POD
from kopfstand.node.node import Node, wait_for
from kopfstand.node.probes import succeeds
from kopfstand.node.programs import Launch, Process, StandIn
from kopfstand.node.spec import Missing, containers_of, folder_for

# A kubelet waits from ten seconds to five minutes before it starts a container again.
_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 30.0
# Until a probe has first succeeded, it is tried this often. Failures still count once in each period.
_EAGER = 0.1
_RETRY = 0.25


class Home(Protocol):
    """What a container needs of its pod."""

    node: Node
    obj: Json
    address: str
    folder: Path

    def note_change(self) -> None:
        """Have the pod's status written again."""

    async def launch_of(self, container: Json, programs: str) -> Launch:
        """What a container's process is started with. Raises `Missing` or `OSError`."""


class Container:
    """`policy` is the restart policy that holds for it, and `status` is what the pod's status says of it."""

    def __init__(self, home: Home, name: str, policy: str) -> None:
        self._home, self._node, self.name, self._policy = home, home.node, name, policy
        self.program: Process | StandIn | None = None
        self.state: Json = {"waiting": {"reason": "PodInitializing"}}
        self._last_state: Json = {}
        self._runs, self._image = 0, self.spec["image"]
        self.is_started = self.is_ready = False
        self._is_over, self._is_idle = asyncio.Event(), asyncio.Event()
        self._is_idle.set()

    @property
    def spec(self) -> Json:
        """Its part of the pod's spec, in which the image can change."""
        return next(each for each in containers_of(self._home.obj) if each["name"] == self.name)

    @property
    def status(self) -> Json:
        """Its entry in the pod's status."""
        return {
            "name": self.name,
            "image": self._image,
            "imageID": "",
            "restartCount": max(self._runs - 1, 0),
            "state": self.state,
            "lastState": self._last_state,
            "started": self.is_started,
            "ready": self.is_ready,
        }

    @property
    def has_succeeded(self) -> bool:
        """Whether its last run has ended well."""
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    def log(self, earlier: int = 0) -> Path:
        """The output of its last run, or of one before that."""
        return self._home.folder / f"{self.name}.{self._runs - earlier}.log"

    async def run(self) -> None:
        """Run it until its policy or `stop` says that it is done."""
        backoff = 0.0
        while not self._is_over.is_set():
            self._is_idle.clear()
            try:
                is_replaced = await self._run_once()
            finally:
                self._is_idle.set()
            is_done = self._policy == "Never" or (self._policy == "OnFailure" and self.has_succeeded)
            if self._is_over.is_set() or (is_done and not is_replaced):
                return
            if is_replaced:
                backoff = 0
            ended = self.state
            self._set_state({"waiting": {"reason": "CrashLoopBackOff"}}, last=ended)
            if await wait_for(self._is_over, backoff):
                self._set_state(ended)
            backoff = min(max(2 * backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)

    async def stop(self, time_left: Callable[[], float]) -> None:
        """End it for good. It is killed once it has no time left, which can become less meanwhile."""
        self._is_over.set()
        await self._end_run(time_left)

    async def _run_once(self) -> bool:
        """Run it once, and return whether that run was ended because the container has got another image."""
        started, message = self._node.timestamp(), ""
        try:
            if not (program := await self._start()):
                return False
            self.program, started = program, self._node.timestamp()
            self._set_state({"running": {"startedAt": started}})
            tending = self._node.tasks.create_task(self._tend())
            code = await program.wait()
            tending.cancel()
        except (OSError, ValueError) as error:
            code, message = 128, str(error)
        if code and (last_words := self._last_words()).startswith("bwrap: "):
            code, message = 128, last_words.removeprefix("bwrap: ")
        self.program, self.is_started, self.is_ready = None, False, False
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": "StartError" if message else reason, "message": message}
        self._set_state({"terminated": ended | {"startedAt": started, "finishedAt": self._node.timestamp()}})
        if message:
            self._warn("Failed", f"The container {self.name} could not start: {message}")
        return bool(self._image != self.spec["image"])

    async def _start(self) -> Process | StandIn | None:
        """Start its program. That is None if it is stopped while it waits for something that it needs."""
        config, self._image = self._node.config, self.spec["image"]
        if not (programs := folder_for(self._image, config.images)):
            self._runs += 1
            self.log().write_text(
                f"This container is a stand-in, as no folder was named for the image {self._image}.\n"
            )
            return StandIn(completes=self._policy != "Always")
        while not self._is_over.is_set():
            try:
                launch = await self._home.launch_of(self.spec, programs)
            except (Missing, ApiError) as error:
                waiting = {"waiting": {"reason": "CreateContainerConfigError", "message": str(error)}}
                if waiting != self.state:
                    self._set_state(waiting)
                    self._warn("Failed", f"The container {self.name} waits, as {error}.")
                await wait_for(self._is_over, _RETRY)
            else:
                self._runs += 1
                return await Process.start(config.bubblewrap, launch, self.log())
        return None

    async def _tend(self) -> None:
        """Follow a run, and end it if its hook or a probe fails, or if its image changes."""
        async with asyncio.TaskGroup() as tasks:
            watches = [
                tasks.create_task(watch) for watch in (self._until_unhealthy(), self._until_replaced())
            ]
            await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
            deadline = time.monotonic() + self._home.obj["spec"]["terminationGracePeriodSeconds"]
            if not self._is_over.is_set():
                await self._end_run(lambda: deadline - time.monotonic())

    async def _until_replaced(self) -> None:
        while self._image == self.spec["image"]:
            await asyncio.sleep(_RETRY)

    async def _until_unhealthy(self) -> None:
        spec = self.spec
        if (hook := spec.get("lifecycle", {}).get("postStart")) and not await self._succeeds(hook, None):
            self._warn("FailedPostStartHook", f"The hook of {self.name} has failed.")
            return
        if "startupProbe" not in spec or await anext(self._verdicts(spec["startupProbe"])):
            self.is_started, self.is_ready = True, "readinessProbe" not in spec
            self._home.note_change()
            async with asyncio.TaskGroup() as tasks:
                readiness = tasks.create_task(self._follow_readiness(spec.get("readinessProbe")))
                await self._until_dead(spec.get("livenessProbe"))
                readiness.cancel()
        self._warn("Unhealthy", f"The container {self.name} has failed its probe, and is ended.")

    async def _until_dead(self, probe: Json | None) -> None:
        """Return when the liveness probe fails. Without one, this never returns."""
        if probe is None:
            await asyncio.Event().wait()
        else:
            async for is_alive in self._verdicts(probe):
                if not is_alive:
                    return

    async def _follow_readiness(self, probe: Json | None) -> None:
        if probe:
            async for is_ready in self._verdicts(probe):
                self.is_ready = is_ready
                self._home.note_change()

    async def _verdicts(self, probe: Json) -> AsyncIterator[bool]:
        """Yield the probe's verdict each time that it changes."""
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        verdict, last, streak, counts_from = None, None, 0, 0.0
        while True:
            began = time.monotonic()
            result = await self._succeeds(probe, probe["timeoutSeconds"])
            if result or began >= counts_from:
                streak = streak + 1 if result == last else 1
                last, counts_from = result, began + probe["periodSeconds"]
            if last is not verdict and streak >= probe["successThreshold" if last else "failureThreshold"]:
                verdict = bool(last)
                yield verdict
            await asyncio.sleep(counts_from - time.monotonic() if verdict or result else _EAGER)

    async def _succeeds(self, action: Json, seconds: float | None) -> bool:
        if not isinstance(program := self.program, Process):
            return bool(program and not program.is_frozen)
        try:
            async with asyncio.timeout(seconds):
                return await succeeds(action, program, self._node.network, self._home.address, self.spec)
        except TimeoutError:
            return False

    async def _end_run(self, time_left: Callable[[], float]) -> None:
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            await self._succeeds(hook, time_left())
        asked = None
        while not self._is_idle.is_set():
            # The program may only be starting.
            if self.program and time_left() <= 0:
                self.program.signal_all(signal.SIGKILL)
            elif self.program and self.program is not asked:
                asked = self.program
                asked.terminate()
            await wait_for(self._is_idle, 0.05)

    def _warn(self, reason: str, message: str) -> None:
        self._node.warn(POD, self._home.obj, reason, message)

    def _set_state(self, state: Json, last: Json | None = None) -> None:
        self.state, self._last_state = state, last or self._last_state
        self._home.note_change()

    def _last_words(self) -> str:
        with contextlib.suppress(OSError), self.log().open("rb") as log:
            return log.read(1000).decode(errors="replace").strip()
        return ""
