"""A replicated Valkey: one primary behind a Service, replicas with their own volumes, and failover.

Every member starts as a replica of nobody. Only `failover` makes a primary, and only the one that the status
names. So a write that one replica has acknowledged, as `WAIT 1 0` shows, is never lost.
"""

import asyncio
import base64
import secrets
from typing import Any

from kubernetes_asyncio import client as k8s
from pydantic import Field
from valkey.asyncio import Valkey
from valkey.exceptions import ValkeyError

from kopfstand import Context, Model, NotReady, Operator, Resource, Status

PORT = 6379
NOBODY = "127.0.0.1", "1"
# Each primary writes its number and name under this key, so the volumes alone show who came last.
TERM = "operator:term"


class CacheSpec(Model):
    members: int = Field(default=3, ge=2)
    image: str = "valkey/valkey:8"
    storage: str = "1Gi"
    resources: k8s.V1ResourceRequirements | None = None


class CacheStatus(Status):
    primary: str | None = None
    stepping_down: str | None = None
    """The member that is about to be replaced, and so must not be the primary."""


class Cache(Resource[CacheSpec, CacheStatus], api="valkey.example.com/v1"):
    """A replicated Valkey."""


app = Operator("valkey")


def names_of(cache: Cache) -> list[str]:
    """The members that the spec asks for."""
    return [f"{cache.metadata.name}-{number}" for number in range(cache.spec.members)]


def claim(cache: Cache, name: str) -> k8s.V1PersistentVolumeClaim:
    """The volume of one member."""
    size = k8s.V1VolumeResourceRequirements(requests={"storage": cache.spec.storage})
    spec = k8s.V1PersistentVolumeClaimSpec(access_modes=["ReadWriteOnce"], resources=size)
    return k8s.V1PersistentVolumeClaim(metadata=k8s.V1ObjectMeta(name=name), spec=spec)


def member(cache: Cache, name: str) -> k8s.V1Pod:
    """The pod of one member."""
    options = (
        "--bind $(IP) --dir /data --appendonly yes --appendfsync always --requirepass $(PASSWORD) "
        "--masterauth $(PASSWORD) --repl-ping-replica-period 1 --repl-diskless-sync-delay 0 "
        "--shutdown-timeout 2"
    )
    password = {"secretKeyRef": {"name": cache.metadata.name, "key": "password"}}
    container = k8s.V1Container(
        name="valkey",
        image=cache.spec.image,
        command=["valkey-server", *options.split(), "--replicaof", *NOBODY],
        env=[
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "PASSWORD", "valueFrom": password},
        ],
        resources=cache.spec.resources,
        volume_mounts=[{"name": "data", "mountPath": "/data"}],
    )
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    return k8s.V1Pod(
        metadata=k8s.V1ObjectMeta(name=name, labels={"cache": cache.metadata.name, "member": name}),
        spec=k8s.V1PodSpec(containers=[container], volumes=[volume]),
    )


async def ask(pod: k8s.V1Pod, secret: k8s.V1Secret, *command: str) -> Any:
    """A member's answer, or None if it gives none within a second."""
    if not pod.status or not pod.status.pod_ip:
        return None
    password = base64.b64decode(secret.data["password"]).decode()
    try:
        server = Valkey(host=pod.status.pod_ip, port=PORT, password=password, decode_responses=True)
        async with server, asyncio.timeout(1):
            return await server.execute_command(*command)
    except (ValkeyError, OSError):
        return None


@app.reconcile(Cache, owns=[k8s.V1Secret, k8s.V1PersistentVolumeClaim, k8s.V1Pod])
async def provide(cache: Cache, ctx: Context) -> CacheStatus:
    """State the password, the volumes and the members."""
    secret = await ctx.apply(
        k8s.V1Secret(string_data={"password": secrets.token_hex()}), initial=["data.password"]
    )
    primary, status = cache.status and cache.status.primary, CacheStatus()

    async def in_sync(pod: k8s.V1Pod) -> bool:
        info = await ask(pod, secret, "INFO", "replication") or {}
        if pod.metadata.name == primary:
            return info.get("role") == "master"
        return info.get("master_link_status") == "up"

    def is_primary(pod: k8s.V1Pod) -> bool:
        return bool(pod.metadata.name == primary)

    async def step_down(pod: k8s.V1Pod) -> bool:
        if not is_primary(pod) or not await in_sync(pod):
            return True
        status.stepping_down = primary
        return False

    for name in names_of(cache):
        ctx.require_ready(await ctx.apply(claim(cache, name), keep=True))
    pods = [member(cache, name) for name in names_of(cache)]
    await ctx.roll("members", pods, healthy=in_sync, order=is_primary, before=step_down)
    return status


@app.reconcile(Cache, name="failover", owns=[k8s.V1Service], reads=[k8s.V1Pod, k8s.V1Secret], every=1)
async def failover(cache: Cache, ctx: Context) -> CacheStatus:
    """Keep one member the primary, the others its replicas, and the Service pointed at it."""
    if not (secret := await ctx.get(k8s.V1Secret, cache.metadata.name)):
        raise NotReady("NoPassword", "The password has not been made yet.")
    pods = {
        pod.metadata.name: pod for pod in await ctx.list(k8s.V1Pod, labels={"cache": cache.metadata.name})
    }

    async def ask_all(names: list[str], *command: str) -> dict[str, Any]:
        names = [name for name in names if name in pods]
        return dict(
            zip(
                names,
                await asyncio.gather(*(ask(pods[name], secret, *command) for name in names)),
                strict=True,
            )
        )

    async def last_primary(names: list[str]) -> str:
        terms = [term for [term] in (await from_all(names, "MGET", TERM)).values() if term]
        return str(max(terms).split()[1]) if terms else names[0]

    async def from_all(names: list[str], *command: str) -> dict[str, Any]:
        answers = await ask_all(names, *command)
        if silent := [name for name in names if answers.get(name) is None]:
            raise NotReady(
                "NoPrimary", f"{silent[0]} does not answer, and may have writes that others lack.", after=1
            )
        return answers

    async def successor(others: list[str]) -> str:
        await from_all(others, "PING")
        # After this, the old primary gets no more acknowledgements, even if it is only slow.
        await from_all(others, "REPLICAOF", *NOBODY)
        offsets = {
            name: info["master_repl_offset"]
            for name, info in (await from_all(others, "INFO", "replication")).items()
        }
        if not all(offsets.values()):
            raise NotReady(
                "NoPrimary", "A replica has restarted too, so the primary must come back.", after=1
            )
        return max(others, key=offsets.__getitem__)

    members, status = sorted({*names_of(cache), *pods}), cache.status or CacheStatus()
    infos = await ask_all(members, "INFO", "replication")
    primary = status.primary or await last_primary(members)
    if not infos.get(primary) or primary == status.stepping_down:
        primary = await successor([name for name in members if name != primary])
    if primary != status.primary:
        await ctx.progress("Promoting", status=CacheStatus(primary=primary), always=True)
        ctx.event("Promoted", f"{primary} is the primary.")
        await ask_all([name for name in members if infos.get(name) and name != primary], "REPLICAOF", *NOBODY)

    if (infos[primary] or {}).get("role") != "master":
        await from_all([primary], "REPLICAOF", "NO", "ONE")
    [term] = (await from_all([primary], "MGET", TERM))[primary]
    if not term or term.split()[1] != primary:
        await from_all([primary], "SET", TERM, f"{int(term.split()[0]) + 1 if term else 1:09} {primary}")
    port = k8s.V1ServicePort(port=PORT)
    await ctx.apply(k8s.V1Service(spec=k8s.V1ServiceSpec(selector={"member": primary}, ports=[port])))
    # A replica that follows this address already ignores the command.
    replicas = [name for name in members if infos.get(name) and name != primary]
    await ask_all(replicas, "REPLICAOF", pods[primary].status.pod_ip, str(PORT))
    return CacheStatus(primary=primary)
