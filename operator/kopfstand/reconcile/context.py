"""`Context`: what a handler is given beside its object."""

import builtins
import datetime
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from kopfstand.children.children import Children
from kopfstand.children.remote.cluster import RemoteCluster
from kopfstand.client.client import Client
from kopfstand.decide.objects.intent import Options, Update
from kopfstand.declarations.external import External
from kopfstand.declarations.lifespans import Lifespan, value_of
from kopfstand.declarations.operator import Index
from kopfstand.members.roll import Roll
from kopfstand.model.codec.convert import to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.resource import is_foreign
from kopfstand.model.selector import Labels
from kopfstand.model.shape import shape_of
from kopfstand.model.status import stated
from kopfstand.pass_state.explaining import note_failure
from kopfstand.pass_state.scene import Scene
from kopfstand.status.conditions import FRAMEWORK_TYPES, checked_condition, checked_reason
from kopfstand.status.intent import status_of
from kopfstand.status.migration import is_of_kopf_status
from kopfstand.status.outcome import Outcome, Seconds, State, seconds
from kopfstand.status.readiness import unreadiness
from kopfstand.telemetry.events import Event
from kopfstand.workflows.run import Run
from kopfstand.workflows.workflows import Workflows

T = TypeVar("T")


class Context:
    """What a handler is given beside its object. The framework makes one for each pass."""

    def __init__(self, scene: Scene, children: Children, workflows: Workflows) -> None:
        self._scene, self._children, self._workflows = scene, children, workflows
        self._journal, self._reads = scene.journal, scene.reads

    @property
    def client(self) -> Client:
        """The client for requests of your own. It is not cached, and what it reads wakes nothing.

        Grant the rights that it needs with `app.allow`.

        Example:
            license = await ctx.client.get(V1Secret, "token", greeting.metadata.namespace)
        """
        return self._scene.effects.client()

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose lines carry the object, the field manager and the generation.

        Example:
            ctx.log.info("Greeting %s.", greeting.spec.who)
        """
        return self._journal.log

    @property
    def dry_run(self) -> bool:
        """True under `kopfstand plan`, where the handler should skip its effects outside the cluster.

        Example:
            if not ctx.dry_run:
                ctx.log.info("Sending the greeting by mail.")
        """
        return self._scene.effects.dry_run

    @overload
    async def apply(
        self,
        child: External[T],
        *,
        keep: bool = False,
        orphan: bool | None = None,
        update: Literal["apply", "never"] = "apply",
    ) -> T: ...

    @overload
    async def apply(
        self,
        child: T,
        *,
        keep: bool = False,
        adopt: bool = False,
        orphan: bool | None = None,
        update: Update = "apply",
        initial: Sequence[str] = (),
        shared: Sequence[str] = (),
    ) -> T: ...

    async def apply(
        self,
        child: Any,
        *,
        keep: bool = False,
        adopt: bool = False,
        orphan: bool | None = None,
        update: Update = "apply",
        initial: Sequence[str] = (),
        shared: Sequence[str] = (),
    ) -> Any:
        """State a child, of a kind in `owns=`, and return the live object.

        Its name and namespace default to the owner's. It is created if it is absent, repaired if it was
        changed, and pruned once a complete pass no longer states it.

        Args:
            child: A kubernetes_asyncio model, a `Resource` or a dict, with only the fields that you want. Or
                an `External`, for which this returns what its methods do.
            keep: Do not prune it when it is no longer stated.
            adopt: Also take over an object of this name that someone else made, if it has no controller.
            orphan: By default, data outlives its owner, and any other child goes with it. With True it is
                never deleted. With False, data goes with its owner too.
            update: With "never", an object that exists is returned as it is. With "recreate", a child is
                deleted and made anew if what you state has changed, the server calls the field immutable, and
                a dry run shows the new object to be valid.
            initial: Paths at which the stated value is used only while the live child has none, like
                `["data.password"]`. They are spelled as on the wire, and `*` is any item of a list. A
                Secret's `string_data` counts as `data`.
            shared: Paths of lists that the server treats as one value, and that others add to, like
                `["imagePullSecrets"]`. Your items are kept there until you stop stating them, and theirs
                stay.

        Raises:
            ChildNotOwned: The name is taken by an object that this owner may not have.
            Stalled: The child held data, and has vanished.
            ApiError: The server refused the child. The text names its fields, and never their values.
            UsageError: The child does not state a path in `initial`.

        Example:
            config = await ctx.apply(V1ConfigMap(data={"text": "Hello"}))
        """
        return await self._children.apply(child, Options(keep, adopt, orphan, update, initial, shared))

    async def roll(
        self,
        name: str,
        members: Sequence[Any],
        *,
        healthy: Callable[[Any], object] | None = None,
        order: Callable[[Any], object] | None = None,
        before: Callable[[Any], object] | None = None,
    ) -> builtins.list[Any]:
        """State the members of a replicated system, and return those that exist.

        Missing ones are made at once, and labels and annotations apply at once. Any other change, and the
        removal of a member that is no longer listed, is made to one member at a time, while all the others
        are healthy. An unhealthy one that is due goes first. A Pod is evicted and made anew. The pass goes on
        meanwhile, and the owner is not Ready. Each function is given a live member, and may be async.

        Args:
            members: Children, or one StatefulSet with `OnDelete`, whose pods are then the members.
            healthy: Whether a member is well. The default is the rules of `require_ready`.
            order: A sort key, and the lowest goes first. By default, the last listed does.
            before: It is called for the next member on each pass until it is true. Switch over or drain here.

        Example:
            await ctx.roll("notes", [V1ConfigMap(data={"who": greeting.spec.who})])
        """
        try:
            roll = Roll(self._children.cluster, name, healthy, order, before)
            return await roll.take(builtins.list(members))
        except Exception as error:
            # A handler that goes on has not stated every member, so nothing may be pruned.
            note_failure(self._scene, error, "ChildNotApplied", f"The roll {name} has failed")
            self._journal.note_gap(f"the roll {name} has failed")
            raise

    async def delete(self, child: Any) -> None:
        """Delete one of this object's children on purpose, even one that is kept or protected.

        Args:
            child: What `apply` takes, or what `get` returns. It is no error if the child is absent.

        Raises:
            ChildNotOwned: The object is not this owner's child.
            UsageError: This pass also states the child, before or after.
            NotReady: The owner has just changed, or one of this pass's reads may be out of date.

        Example:
            await ctx.delete(V1ConfigMap(metadata=V1ObjectMeta(name="draft")))
        """
        await self._children.delete(child)

    @overload
    async def workflow(
        self, function: Callable[[Run[T], "Context"], Awaitable[object]], input: T, *, name: str | None = None
    ) -> T: ...

    @overload
    async def workflow(
        self, function: Callable[[Run[None], "Context"], Awaitable[object]], *, name: str | None = None
    ) -> None: ...

    async def workflow(
        self, function: Callable[..., Any], input: Any = None, *, name: str | None = None
    ) -> Any:
        """Take the object to `input` by a run of a workflow, and return the input that was last reached.

        If `input` was reached already, the function is not called and nothing is written. While a step is not
        done, the pass ends here. If the run fails, this returns what was reached before, and the pass goes on
        but ends Stalled.

        Args:
            function: It is `async (run, ctx)`, and does its work in the steps of `Run`.
            input: A model, or plain JSON data. It is stored in the status, so it must hold no secret.
            name: The name under which the workflow is stored. The default is the function's name.

        Raises:
            Stalled: The run has failed and nothing was reached before, or the CRD has no `status.kopfstand`.

        Example:
            async def move(run: Run[str], ctx: Context) -> None:
                await run.call("tell", lambda: print(f"From {run.previous} to {run.input}"))

            who = await ctx.workflow(move, greeting.spec.who)
        """
        return await self._workflows.take(function, self, input, name)

    async def cluster(
        self, secret_name: str, key: str | None = None, *, namespace: str | None = None
    ) -> RemoteCluster:
        """Return another cluster, whose kubeconfig is in a Secret beside this object.

        Declare the kinds that you use there with `Remote`. This object is woken when the Secret changes.

        Args:
            key: Where the Secret has the kubeconfig. The default is `kubeconfig`, or else `value`.
            namespace: Where the Secret is. Only an object that is cluster-scoped says this.

        Raises:
            NotReady: The Secret is missing, or its kubeconfig would run a command or read a file.

        Example:
            spoke = await ctx.cluster("spoke")
            await spoke.apply(V1ConfigMap(data={"who": greeting.spec.who}))
        """
        return RemoteCluster(await self._children.remote.open(secret_name, key, namespace), self._children)

    def not_ready(self, reason: str, message: str = "") -> None:
        """Say that the object is not ready yet, and go on with the pass.

        The pass still counts as complete: its status is written whole, and it prunes. It ends with
        Ready=False, posts no Warning, and runs again only when woken. The first reason stands.

        Example:
            ctx.not_ready("WarmingUp", "The cache is being filled.")
        """
        self._journal.not_ready(checked_reason(reason), str(message))

    def require_ready(self, obj: Any) -> bool:
        """Return whether `obj` is ready by the rules of kstatus, and call `not_ready` with the cause if not.

        A Job is ready when it has completed. If `obj` has failed for good, the pass goes on but ends
        Stalled. Give it what `apply` or `get` returned, so that a change of `obj` wakes this object.

        Example:
            if ctx.require_ready(await ctx.get(V1Secret, "token")):
                ctx.log.info("The token is there.")
        """
        if obj is None:
            self.not_ready("DependencyMissing", "An object that is required does not exist.")
            return False
        body = to_dict(obj)
        if not (unready := unreadiness(body, self._scene.effects.now(), self._journal.kinds_with_status)):
            return True
        kind, metadata = body.get("kind", "Object"), body.get("metadata", {})
        subject = f"{kind} {'/'.join(filter(None, (metadata.get('namespace'), metadata.get('name'))))}"
        reason = f"{kind}Failed" if unready.failed else f"{kind}NotReady"
        verb = "has failed" if unready.failed else "is not ready"
        self._journal.not_ready(reason.replace("-", ""), f"{subject} {verb}: {unready.why}", unready.failed)
        if unready.changes_in:
            self.run_again(after=unready.changes_in)
        return False

    def run_again(self, *, after: Seconds | None = None, at: datetime.datetime | None = None) -> None:
        """Ask for another pass `after` a duration or `at` a time, however this pass ends.

        The earliest request wins, and any pass in between replaces it. Nothing is stored, since a restart
        runs every object anyway.

        Example:
            ctx.run_again(after=600)
        """
        if (after is None) == (at is None):
            raise UsageError("run_again takes one of after= and at=, like ctx.run_again(after=60)")
        if after is not None:
            if not isinstance(after, int | float | datetime.timedelta) or not math.isfinite(seconds(after)):
                raise UsageError(
                    f"after={after!r} must be a number of seconds or a timedelta: for a time, use at="
                )
            self._journal.run_after(seconds(after))
        elif isinstance(at, datetime.datetime) and at.tzinfo:
            # The handler will compare this time with its own clock, so that is the one that counts here.
            self._journal.run_in((at - datetime.datetime.now(datetime.UTC)).total_seconds())
        else:
            raise UsageError(f"at={at!r} must be a datetime with a time zone, like datetime.now(UTC) + delay")

    @overload
    async def get(
        self, kind: type[T], name: str, namespace: str | None = None, *, status: bool = True
    ) -> T | None: ...
    @overload
    async def get(
        self, kind: str, name: str, namespace: str | None = None, *, status: bool = True
    ) -> Json | None: ...
    async def get(
        self, kind: type | str, name: str, namespace: str | None = None, *, status: bool = True
    ) -> Any:
        """Return an object of a kind in `reads=` or `owns=`, or None if there is none.

        The answer comes from a cache. The read is tracked, so this object is woken when the answer changes.

        Args:
            kind: A class, or a name like "apps/v1/Deployment", which gives a dict.
            name: The object's name.
            namespace: Where to look. The default is the namespace of the object being handled.
            status: With False the answer has no status, so a change of status alone wakes nothing.

        Raises:
            NotReady: The object fails its model, or the operator cannot list its kind.

        Example:
            secret = await ctx.get(V1Secret, "token")
        """
        return await self._reads.get(kind, name, namespace, status)

    @overload
    async def list(
        self,
        kind: type[T],
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        index: Index[T] | None = None,
        key: str | None = None,
        status: bool = True,
    ) -> builtins.list[T]: ...
    @overload
    async def list(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        status: bool = True,
    ) -> builtins.list[Json]: ...
    async def list(
        self,
        kind: type | str,
        namespace: str | None = None,
        *,
        all_namespaces: bool = False,
        labels: Labels = None,
        index: Index[Any] | None = None,
        key: str | None = None,
        status: bool = True,
    ) -> builtins.list[Any]:
        """Return every object that matches, in order of namespace and name. The read is tracked as for `get`.

        An object that fails its model is left out, and the pass then prunes nothing.

        Args:
            namespace: Where to look. The default is the namespace of the object being handled.
            all_namespaces: Look in every namespace that the operator serves.
            labels: A dict of labels, a LabelSelector as a model or a dict, or text as kubectl takes it.
            index: A function under `@app.index`. Only objects for which it gives `key` are returned.

        Example:
            tokens = await ctx.list(V1Secret, labels={"purpose": "token"})
        """
        return await self._reads.list(kind, namespace, all_namespaces, labels, index, key, status)

    def serves(self, kind: type | str) -> bool:
        """Return whether the cluster has a kind in `reads=` or `owns=`. A change of that wakes this object.

        Example:
            if ctx.serves("monitoring.coreos.com/v1/ServiceMonitor"):
                ctx.log.info("The Prometheus Operator is installed.")
        """
        return self._reads.serves(kind)

    def use(self, lifespan: Lifespan[T]) -> T:
        """Return the value that a function under `@app.lifespan` has yielded.

        Example:
            http = ctx.use(session)
        """
        return value_of(lifespan, self._scene.values)

    def set_condition(
        self, type: str, status: bool | Literal["True", "False", "Unknown"], reason: str, message: str = ""
    ) -> None:
        """State a condition of your own. It is removed when a complete pass no longer states it.

        Args:
            type: The condition's type. On your own kinds, Ready and its relatives are the framework's.
            status: True, False or "Unknown".
            reason: One CamelCase word.
            message: A sentence for people.

        Example:
            ctx.set_condition("Published", True, "Uploaded", "The greeting is online.")
        """
        handler = self._journal.handler
        if type in FRAMEWORK_TYPES and handler.kind_has_verdict:
            raise UsageError(f"{type} follows from how the pass ends: return, or raise NotReady or Stalled")
        condition = {"type": type, "status": status, "reason": reason, "message": message}
        self._journal.conditions[type] = checked_condition(condition, any_reason=is_foreign(handler.cls))

    async def progress(
        self, reason: str = "Progressing", message: str = "", status: Any = None, *, always: bool = False
    ) -> None:
        """Show that work is under way, by writing Ready=False in the middle of a pass.

        It is written at once for a generation that has no verdict yet. For a later pass it would make Ready
        flap. So it then shows only if a change woke the pass, and the pass goes on for another second.

        If this reconciler's part of the status has changed since the pass read it, nothing is written, and
        the pass ends here and runs again. So with `always=True`, you can store a decision before acting on
        it.

        Args:
            status: Fields to lay over the last status.
            always: Write it in any case, also on a retry, a timer or a start-up.

        Example:
            await ctx.progress("Uploading", status=GreetingStatus(text="One moment"))
        """
        outcome = Outcome(
            State.WAITING, checked_reason(reason), message, stated(status), shape=shape_of(type(status))
        )
        self._scene.siblings.claim_status(outcome.fields or {})
        await self._scene.status.progress(outcome, always, is_conditional=True)

    @property
    def predecessor_status(self) -> dict[str, Any]:
        """With `replaces=`, the status that the earlier operator has left, such as the ids in it.

        Members that your status model lacks stay for as long as `replaces=` does. The others become yours
        when the status is first written, and are then in `obj.status` until you leave them out.

        Example:
            earlier_id = ctx.predecessor_status.get("create_fn", {}).get("id")
        """
        seen, operator = self._scene.owner.seen, self._scene.operator
        theirs = (
            each
            for each in (seen.entries() if operator.replaces else ())
            if each.manager in operator.earlier_managers
            or (each.manager == operator.name and is_of_kopf_status(each.fields))
        )
        steps = {step for each in theirs for step in each.fields.get("f:status", ())}
        return {name: value for name, value in status_of(seen).items() if f"f:{name}" in steps}

    def event(self, reason: str, message: str = "", *, warning: bool = False) -> None:
        """Post a Kubernetes Event about the object. It is sent in the background, so this never waits.

        Args:
            reason: One CamelCase word.
            warning: Give it the type Warning, and not Normal.

        Example:
            ctx.event("Greeted", f"Said hello to {greeting.spec.who}.")
        """
        owner = self._scene.owner
        event = Event.about(owner.kind, owner.seen, checked_reason(reason), message, warning)
        self._scene.effects.post(event)
