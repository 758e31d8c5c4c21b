"""An operator with one of several bugs. None of them shows in a test that applies a sample and checks it."""

import base64
import contextlib
import secrets
import time

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Secret

from kopfstand import ApiError, Model, NotFound, Operator, Resource, Stalled, Status, from_dict
from tests.support.workloads import deployment


class SiteSpec(Model):
    text: str = "a"
    cached: bool = False


class SiteStatus(Status):
    text: str | None = None
    ticket: str | None = None
    stamp: str | None = None


class Site(Resource[SiteSpec, SiteStatus], api="planted.example.com/v1"): ...


def site(**spec):
    return Site(metadata={"name": "s"}, spec=spec)


def operator(bug, tickets):
    """`tickets` is the outside world: a list of the names of the sites that have one."""
    app = Operator("planted")

    @app.reconcile(Site, owns=[V1ConfigMap, V1Secret, V1Deployment], every=1 if bug == "restless" else None)
    async def reconcile(obj, ctx):
        name, before = obj.metadata.name, obj.status or SiteStatus()
        if (not before.ticket) if bug == "duplicate" else (name not in tickets):
            tickets.append(name)

        stored = await ctx.get(V1Secret, name)
        forgets = {"regenerates": not before.ticket, "rotates on edit": before.text != obj.spec.text}.get(bug)
        password = (
            base64.b64decode(stored.data["password"]).decode()
            if stored and not forgets
            else secrets.token_hex()
        )
        await ctx.apply(V1Secret(string_data={"password": password}))

        text = before.text if bug == "frozen" and before.text else obj.spec.text
        if bug == "edge" and before.observed_generation not in (
            None,
            obj.metadata.generation - 1,
            obj.metadata.generation,
        ):
            text = before.text
        with contextlib.suppress(*[ApiError] * (bug == "swallows")):
            await note(obj, ctx, text)
        if obj.spec.cached:
            await ctx.apply(V1ConfigMap(metadata={"name": "cache"}), keep=bug == "never prunes")
        ctx.require_ready(await ctx.apply(from_dict(V1Deployment, deployment())))
        stamp = str(time.time()) if bug in ("restless", "stamps") else None
        return SiteStatus(text=text, ticket=name, stamp=stamp)

    async def note(obj, ctx, text):
        """A ConfigMap that is no child, and so is the handler's own to keep and to remove."""
        wanted = V1ConfigMap(
            metadata={"name": "note", "namespace": obj.metadata.namespace}, data={"text": text}
        )
        try:
            stored = await ctx.client.get(V1ConfigMap, "note", obj.metadata.namespace)
        except NotFound:
            try:
                await ctx.client.create(wanted)
            except ApiError:
                if bug == "gives up":
                    raise Stalled("Failed", "The note could not be made.") from None
                raise
        else:
            if stored.data != wanted.data:
                await ctx.client.patch(stored, {"data": wanted.data})

    @app.cleanup(Site)
    async def cleanup(obj, ctx):
        if bug == "leaks" and not (obj.status and obj.status.ticket):
            return
        with contextlib.suppress(*[NotFound] * (bug != "stuck")):
            await ctx.client.delete(await ctx.client.get(V1ConfigMap, "note", obj.metadata.namespace))
        tickets.clear()

    app.allow(V1ConfigMap, "get", "create", "patch", "delete")
    return app
