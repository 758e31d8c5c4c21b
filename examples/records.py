"""Keeps DNS records in an outside HTTP service, which has GET, PUT and DELETE on /records/NAME."""

import base64
import os
from typing import Annotated, Any
from urllib.parse import quote

import aiohttp
from kubernetes_asyncio.client import V1Namespace, V1Secret
from pydantic import Field

from kopfstand import (
    Column,
    Context,
    Immutable,
    Model,
    NotReady,
    Operator,
    Resource,
    Stalled,
    Status,
)


class RecordSpec(Model):
    host: Annotated[str, Field(pattern="^[a-z0-9][-a-z0-9.]*$", max_length=253), Immutable(), Column("Host")]
    address: str
    token_secret: str = "dns-token"
    """A Secret with the service's token, under the key `token`."""


class RecordStatus(Status):
    address: Annotated[str | None, Column("Address")] = None
    """What the service is known to hold."""


class Record(Resource[RecordSpec, RecordStatus], api="dns.example.com/v1"):
    """A record in the DNS service."""


app = Operator("records")
app.allow(V1Namespace, "get")


async def request(method: str, record: Record, ctx: Context, body: Any = None) -> Any:
    """The service's answer, or None if it has no such record."""
    secret = await ctx.get(V1Secret, record.spec.token_secret)
    if not secret or "token" not in (secret.data or {}):
        raise NotReady("TokenMissing", f"Create the Secret {record.spec.token_secret}, with the key `token`.")
    if ctx.dry_run and method != "GET":
        return None
    url = f"{os.environ['RECORDS_URL']}/records/{quote(record.spec.host)}"
    headers = {"Authorization": f"Bearer {base64.b64decode(secret.data['token']).decode().strip()}"}
    timeout = aiohttp.ClientTimeout(total=10)
    async with aiohttp.request(method, url, json=body, headers=headers, timeout=timeout) as answer:
        if answer.status == 401:
            raise Stalled("TokenRefused", f"The service refuses the token in {record.spec.token_secret}.")
        if answer.status == 404:
            return None
        answer.raise_for_status()
        return await answer.json()


# The service sends no events, so `every` is what finds a record that was changed there.
@app.reconcile(Record, reads=[V1Secret], every=float(os.environ.get("RECORDS_EVERY", 300)))
async def publish(record: Record, ctx: Context) -> RecordStatus:
    wanted = {"address": record.spec.address}
    if await request("GET", record, ctx) != wanted:
        await request("PUT", record, ctx, wanted)
        ctx.event("Published", f"{record.spec.host} is now {record.spec.address}.")
    return RecordStatus(address=record.spec.address)


@app.cleanup(Record)
async def withdraw(record: Record, ctx: Context) -> None:
    try:
        await request("DELETE", record, ctx)
    except NotReady:
        # Deleting a namespace deletes the token too, and nobody can create it there again.
        namespace = await ctx.client.get(V1Namespace, record.metadata.namespace)
        if not namespace.metadata.deletion_timestamp:
            raise
        ctx.log.warning(
            "%s stays in the DNS service, as the token went with its namespace.", record.spec.host
        )
