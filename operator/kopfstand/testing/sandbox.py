"""One test's namespace, and the operator that runs in it."""

import asyncio
import contextlib
import tempfile
import uuid
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import orjson

from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import Conflict, Invalid, NotFound, Unavailable
from kopfstand.client.scope import Scope
from kopfstand.client.target import Target, target_of
from kopfstand.controlplane.cluster import Cluster, connection_of, user_of
from kopfstand.controlplane.plane import ControlPlane, copy_serving_certificate, kubeconfig_for, note_kinds
from kopfstand.controlplane.processes import free_ports
from kopfstand.decide.marks import Marks
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings
from kopfstand.host.operator import Operator, declarations_of
from kopfstand.manifests.crd.definition import crds_of, stored_only
from kopfstand.manifests.rights_guard import STILL_NEEDED
from kopfstand.manifests.yaml import to_yaml
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import JOB, NAMESPACE, SECRET, WORKLOADS, Key
from kopfstand.model.names import STEP_LABEL
from kopfstand.model.selector import selector_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.testing.convergence import Convergence
from kopfstand.testing.install import MANAGER, converting_at, install_account, install_crds, install_webhooks
from kopfstand.testing.pods import folder_of_claim, plane_with_pods, runs_pods, signal_pod
from kopfstand.testing.running import Running
from kopfstand.testing.staging import crds_among, staged
from kopfstand.testing.stand_ins import finish_deleting, has_ended, make_fail, make_ready
from kopfstand.testing.verification.in_process import InProcess
from kopfstand.testing.verification.other_clusters import OtherClusters
from kopfstand.testing.verification.verifier import Choices, Verification, Verifier, is_inconclusive
from kopfstand.testing.waiting import TIMEOUT, until

T = TypeVar("T")

# The server hears of a webhook configuration through a watch, and gives no sign of it.
_WEBHOOK_LAG = 0.5


class Sandbox:
    """What the `sandbox` fixture gives: a fresh namespace on a real API server, in which to run an operator.

    Each wait gives up after `timeout` seconds, and then shows the last status and the handler's error.

    Attributes:
        namespace: The name of the fresh namespace.
        client: An administrator's client, whose default namespace that is.
        cluster: The `Cluster` that it is on.

    Example:
        await sandbox.run(app)
        hello = await sandbox.apply(Greeting(metadata=ObjectMeta(name="hello")))
        await sandbox.assert_converges(hello)
    """

    def __init__(self, cluster: Cluster, client: Client, namespace: str, folder: Path) -> None:
        self.cluster, self.client, self.namespace = cluster, client, namespace
        self._folder = folder
        self._running: Running | None = None
        self._leftovers: list[Json] = []
        self._webhooks: list[Json] = []
        self._others = contextlib.AsyncExitStack()
        # The sandbox on each other cluster, by the name of the Secret that leads to it.
        self._clusters: dict[str, Sandbox] = {}

    @property
    def writes(self) -> list[str]:
        """The operator's writes so far, like `PATCH /apis/...`, without Events and the Lease."""
        return list(self._operator().writes)

    async def install(self, *kinds: type | Json) -> None:
        """Install the CRDs of `Resource` classes, or CRDs given as dicts, and wait until they are served."""
        given = [kind for kind in kinds if isinstance(kind, dict)]
        crds = given + crds_of(kind for kind in kinds if isinstance(kind, type))
        await install_crds(self.client, crds)
        if isinstance(self.cluster, ControlPlane):
            note_kinds(self.cluster, {crd["metadata"]["name"] for crd in crds})

    async def add_cluster(self, secret_name: str, cluster: Cluster | None = None) -> "Sandbox":
        """Start a second control plane for `ctx.cluster`, and return a sandbox on it.

        That has a namespace of the same name as this one, and ends with it. An administrator's kubeconfig for
        it is put into a Secret here.

        Args:
            cluster: Use this one, and start none. Tests can share one, which saves a few seconds each.
        """
        if not cluster:
            cluster = await asyncio.to_thread(self._others.enter_context, ControlPlane())
        folder = Path(self._others.enter_context(tempfile.TemporaryDirectory()))
        other = await self._others.enter_async_context(opened(cluster, folder, self.namespace))
        kubeconfig = kubeconfig_for(connection_of(cluster), user_of(cluster), self.namespace)
        await self.apply(
            SECRET.stub(Key(self.namespace, secret_name)) | {"stringData": {"kubeconfig": kubeconfig}}
        )
        self._clusters[secret_name] = other
        return other

    async def run(
        self,
        app: Operator,
        *,
        namespaces: Sequence[str] | None = None,
        webhooks: bool = True,
        using: Values | None = None,
        **settings: Any,
    ) -> None:
        """Install an operator's CRDs, and run it in this process with only the rights that its chart grants.

        It takes the place of any earlier operator in this sandbox. On the embedded control plane, its
        converters and admission handlers are called too.

        Args:
            namespaces: The namespaces to serve. The default is the sandbox's own. An empty list means all.
            webhooks: With False, its admission handlers are not called.
            using: A stand-in for each lifespan that should not be opened.
            settings: Any of the operator's settings, like `workers=1`.
        """
        __tracebackhide__ = True
        running = await self._prepare(declarations_of(app), namespaces, webhooks, using, settings)
        await running.start()

    async def _prepare(
        self,
        declared: Declarations,
        namespaces: Sequence[str] | None,
        webhooks: bool,
        using: Values | None,
        settings: Json,
    ) -> Running:
        """Install all that an operator needs, and return it unstarted."""
        await self.stop()
        chosen = {**declared.settings.model_dump(), "drain_timeout": 1, "leader_election": False, **settings}
        selector = chosen["namespace_selector"]
        served = namespaces
        if served is None:
            served = [] if selector else [self.namespace]
        chosen |= await self._install_api(declared, webhooks)
        token, made = await install_account(
            self.client, declared, self.namespace, Namespaces.of(served, selector)
        )
        self._leftovers += made
        kubeconfig = self._folder / "operator.kubeconfig"
        kubeconfig.write_text(kubeconfig_for(connection_of(self.cluster), {"token": token}, self.namespace))

        self._running = Running(declared, Settings(**chosen), kubeconfig, served, using=using)
        return self._running

    async def _install_api(self, declared: Declarations, admission: bool) -> Json:
        """Install the CRDs and the webhooks, and return the settings that serve the latter."""
        crds, admission = crds_of((), [declared]), admission and bool(declared.webhooks)
        if self._webhooks:
            # They point at the port of the earlier operator.
            await self._remove(self._webhooks)
            await asyncio.sleep(_WEBHOOK_LAG)
        # Only the embedded server can call back to this process.
        if not isinstance(self.cluster, ControlPlane) or not (admission or declared.converters):
            await self.install(*map(stored_only, crds))
            return {}
        certificate, port = copy_serving_certificate(self.cluster, self._folder), free_ports(1)[0]
        await self.install(*(converting_at(crd, port, certificate) for crd in crds))
        if admission:
            self._webhooks = await install_webhooks(self.client, declared, self.namespace, port, certificate)
        await asyncio.sleep(_WEBHOOK_LAG)
        return {"webhook_port": port, "webhook_cert_dir": str(self._folder)}

    async def _remove(self, made: list[Json]) -> None:
        while made:
            try:
                await self.client.delete(made.pop())
            except NotFound:
                pass
            except Invalid as error:
                # Rights in a namespace that is being deleted go with it, once their guard has been removed.
                if STILL_NEEDED not in str(error):
                    raise

    async def stop(self) -> None:
        """Stop the operator. `restart` starts it again."""
        if self._running:
            await self._running.stop()

    async def restart(self) -> None:
        """Start the operator afresh, whether or not it was stopped, and wait for its first passes."""
        await self.stop()
        await self._operator().start()
        await self.idle()

    async def idle(self, timeout: float = TIMEOUT) -> None:
        """Wait until the operator has seen everything so far, and no pass is queued or running."""
        __tracebackhide__ = True
        await self._operator().idle(timeout)

    async def apply(self, obj: T) -> T:
        """Create or update an object, as `kubectl apply --server-side` would."""
        return await self.client.apply(obj, manager=MANAGER, force=True)

    async def wait(self, obj: T, check: Callable[[T], Any] = lambda _: True, timeout: float = TIMEOUT) -> T:
        """Wait until the object that `obj` names exists and `check` is true of it, and return it."""
        __tracebackhide__ = True
        target = await target_of(api_of(self.client), obj)
        found = await self._poll(
            target, lambda live: live and check(_typed(target, live)), "as expected", timeout
        )
        return _typed(target, cast(Json, found))

    async def ready(self, obj: T, timeout: float = TIMEOUT) -> T:
        """Wait until Ready is True for the current generation of the object, and return it."""
        __tracebackhide__ = True
        return await self._verdict(obj, "True", None, timeout)

    async def not_ready(self, obj: T, reason: str | None = None, timeout: float = TIMEOUT) -> T:
        """Wait until Ready is False for the current generation, and return the object.

        If `reason` is given, the condition must have that reason too.
        """
        __tracebackhide__ = True
        return await self._verdict(obj, "False", reason, timeout)

    async def gone(self, obj: Any, timeout: float = TIMEOUT) -> None:
        """Wait until the object no longer exists. Another one under its name counts as gone too."""
        __tracebackhide__ = True
        target = await target_of(api_of(self.client), obj)
        await self._poll(
            target, lambda live: not live or target.uid not in ("", live["metadata"]["uid"]), "gone", timeout
        )

    async def assert_converges(self, obj: T, timeout: float = TIMEOUT) -> T:
        """Assert that the object comes to rest and stays there, and return it.

        It must become Ready by the conventions. A second pass and a restart must write nothing. Each child
        must come back when it is deleted, and it then gets the status again that you had given it. A failure
        names the phase in which it happened.

        A child is not deleted if it holds data, is kept, is never updated, has `initial=` values, is a Secret
        that the handler reads, is a Pod of a roll, or has a finalizer.
        """
        __tracebackhide__ = True
        running, target = self._operator(), await target_of(api_of(self.client), obj)
        await Convergence(self, self._clusters, running, target, timeout).check(obj)
        return await self.ready(obj, timeout)

    async def make_workloads_ready(self) -> None:
        """Write the status that each workload in the namespace would have if its pods ran.

        That covers Deployments, StatefulSets, DaemonSets, ReplicaSets, Jobs, Pods and volume claims. It also
        finishes the deletion of a StatefulSet that is being recreated, as the garbage collector would.
        """
        self._refuse_real_pods()
        api = api_of(self.client)
        # All are listed first. A Job that the operator starts once a Deployment is ready is for a later call.
        present = [
            (kind, item) for kind in WORKLOADS async for item in api.items(Scope(kind, self.namespace))
        ]
        for kind, item in present:
            await make_ready(api, kind, item)
            if "orphan" in item["metadata"].get("finalizers", ()):
                await finish_deleting(api, kind, item)

    async def finish_step(
        self, obj: Any, step: str, *, failed: bool = False, timeout: float = TIMEOUT
    ) -> None:
        """Wait until a workflow of the object has started the Job of a step, and make that Job complete.

        Args:
            failed: Make it fail instead.
        """
        __tracebackhide__ = True
        self._refuse_real_pods()
        api = api_of(self.client)
        target = await target_of(api, obj)
        scope = Scope(JOB, "", selector_of({STEP_LABEL: step}).text)
        uid = (await api.get(target.kind, target.key))["metadata"]["uid"]

        async def running_jobs() -> list[Json]:
            return [
                job
                async for job in api.items(scope)
                if Marks.of(job).owner == uid and not job["spec"]["suspend"] and not has_ended(job)
            ]

        def explain() -> str:
            errors = self._running.errors_of(target.kind, target.key) if self._running else ""
            return f"{target.kind.describe(target.key)} runs no Job for the step {step}.\n{errors}"

        jobs = await until(running_jobs, explain, timeout)
        if failed:
            await make_fail(api, JOB, jobs[0])
        else:
            await make_ready(api, JOB, jobs[0])

    async def kill_pod(self, name: str) -> None:
        """Send SIGKILL to every process of a pod, as if it had crashed. Its restart policy then holds."""
        await self._signal(name, "SIGKILL")

    async def freeze_pod(self, name: str) -> None:
        """Halt every process of a pod, as if it hung. Its connections stay open, and nothing answers."""
        await self._signal(name, "SIGSTOP")

    async def thaw_pod(self, name: str) -> None:
        """Let a frozen pod go on."""
        await self._signal(name, "SIGCONT")

    async def claim_folder(self, name: str) -> Path:
        """Return the folder that has the files of a PersistentVolumeClaim."""
        return await folder_of_claim(
            plane_with_pods(self.cluster), api_of(self.client), Key(self.namespace, name)
        )

    async def verify(
        self,
        app: Operator,
        *steps: Any,
        observe: Callable[[], Any] | None = None,
        accept: Sequence[str] = (),
        seed: int = 0,
        budget: float = 60,
        only: str | None = None,
        namespaces: Sequence[str] | None = None,
        using: Values | None = None,
        strict: bool = False,
        invariant: Callable[..., Any] | None = None,
        settled: Callable[..., Any] | None = None,
        first: bool = False,
    ) -> Verification:
        """Assert that crashes, failed writes, missed edits and deletions do not change where `steps` end.

        A finding raises an AssertionError that tells its story, and so does an operator whose pass fails even
        when undisturbed. The operator's calls to other systems are really made. It is stopped afterwards.

        Args:
            app: The operator.
            steps: One object's creation and edits. Each is an object, or a list with what else it needs.
            observe: A function, which may be async, that returns the state of the world outside.
            accept: Differences that are intended, like `"PersistentVolumeClaim/*.spec.resources"`.
            seed: Chooses the generated edits.
            budget: No run starts after this many seconds. A warning names what was left.
            only: The name of one run to replay, like `"crash-3"`.
            namespaces: As for `run`.
            using: As for `run`.
            strict: Fail if the budget has left runs unmade.
            invariant: It is called again and again during every run, and raises to report a finding. It may
                be async, and may take a `Client`.
            settled: A function like that, which says whether the application has come to rest.
            first: Stop at the first finding.
        """
        __tracebackhide__ = True
        patterns = [accept] if isinstance(accept, str) else accept
        options = Choices(observe, patterns, seed, budget, only, invariant, settled, first)
        result = await verified(self, declarations_of(app), steps, options, namespaces, using)
        if result.finding:
            replays = (f"To replay it, pass seed={seed}, only={run!r}." for run, _ in result.findings)
            raise AssertionError("\n".join([f"{result}\n", *replays]))
        if is_inconclusive(result, strict):
            raise AssertionError(str(result))
        if result.unexplored or result.remark:
            warnings.warn(str(result), stacklevel=2)
        return result

    async def _verdict(self, obj: T, status: str, reason: str | None, timeout: float) -> T:
        __tracebackhide__ = True

        def reached(live: Json | None) -> bool:
            if not live or not (ready := Snapshot(live).ready):
                return False
            is_current = ready.generation in (None, live["metadata"].get("generation"))
            return is_current and ready.status == status and reason in (None, ready.reason)

        target = await target_of(api_of(self.client), obj)
        wanted = f"Ready={status}" + (f" because of {reason}" if reason else "")
        return _typed(target, cast(Json, await self._poll(target, reached, wanted, timeout)))

    async def _poll(
        self, target: Target[Any], check: Callable[[Json | None], Any], wanted: str, timeout: float
    ) -> Json | None:
        __tracebackhide__ = True
        live: Json | None = None

        async def holds() -> bool:
            nonlocal live
            try:
                live = await api_of(self.client).get(target.kind, target.key)
            except NotFound:
                live = None
            return bool(check(live))

        def explain() -> str:
            state = to_yaml({"status": live.get("status")}) if live else "It does not exist.\n"
            errors = self._running.errors_of(target.kind, target.key) if self._running else ""
            return f"{target.kind.describe(target.key)} is not {wanted}.\n{state}{errors}"

        await until(holds, explain, timeout)
        return live

    async def _signal(self, pod: str, name: str) -> None:
        await signal_pod(plane_with_pods(self.cluster), Key(self.namespace, pod), name)

    def _refuse_real_pods(self) -> None:
        if runs_pods(self.cluster):
            raise UsageError("pods run here, so their controllers write their statuses: just wait for them")

    def _operator(self) -> Running:
        if not self._running:
            raise UsageError("no operator has been started: call `await sandbox.run(app)` first")
        return self._running


def _typed(target: Target[T], live: Json) -> T:
    return load(target.cls, orjson.dumps(live), lenient=True)


async def verified(
    box: Sandbox,
    declared: Declarations,
    steps: Sequence[Any],
    options: Choices,
    namespaces: Sequence[str] | None,
    using: Values | None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Verification:
    """What `Sandbox.verify` and the command share. CRDs and namespaces in the steps are made once, first."""
    if not isinstance(box.cluster, ControlPlane):
        raise UsageError(
            "verify deletes objects and fakes statuses, so it runs only on the embedded control plane"
        )
    await box.install(*crds_among(steps))
    settings = {"drain_timeout": 0, "events": False, "leader_election": False, "shards": 1, "http_port": None}
    running = await box._prepare(declared, namespaces, False, using, settings)
    targets = await staged(box.client, steps)

    async def add(name: str) -> tuple[Cluster, Client]:
        other = box._clusters.get(name)
        if not other or not isinstance(other.cluster, ControlPlane):
            other = await box.add_cluster(name)
        return other.cluster, other.client

    remote = [
        cls for handler in declared.handlers for cls in (handler.remote.owns | handler.remote.reads).values()
    ]
    others = OtherClusters(box.client, targets, crds_among(steps) + crds_of(remote), add)
    verifier = Verifier(
        InProcess(running), box.client, others.admins, box.namespace, targets, options, box.cluster.runs_pods
    )
    running.kubeconfigs, others.may_add = others.kubeconfig, lambda: not verifier.baseline
    try:
        return await verifier.run(progress)
    finally:
        running.kubeconfigs = None


@contextlib.asynccontextmanager
async def opened(cluster: Cluster, folder: Path, name: str = "") -> AsyncIterator[Sandbox]:
    """A sandbox in a fresh namespace, which is deleted afterwards. It keeps its files in `folder`."""
    name, kubeconfig = name or f"test-{uuid.uuid4().hex[:10]}", folder / "kubeconfig"
    kubeconfig.write_text(kubeconfig_for(connection_of(cluster), user_of(cluster), name))
    async with Client(kubeconfig) as client:
        namespace = await client.apply(NAMESPACE.stub(Key("", name)), manager=MANAGER)
        box = Sandbox(cluster, client, name, folder)
        try:
            yield box
        finally:
            try:
                await close(box)
            finally:
                with contextlib.suppress(NotFound, Conflict, Unavailable):  # The test may have removed it.
                    await client.delete(namespace)


async def close(sandbox: Sandbox) -> None:
    """Stop the operator, and remove what it needed outside the namespace."""
    try:
        await sandbox.stop()
    finally:
        await sandbox._others.aclose()
        await sandbox._remove(sandbox._webhooks)
        await sandbox._remove(sandbox._leftovers)
