"""A plain kopf operator with a volume, a password, two members and a backup. VARIANT plants one bug."""

import asyncio
import os
import secrets

import kopf

from kopfstand import AlreadyExists, Client
from tests.support.pods import claim, container, is_ready, pod

VARIANT = os.environ["VARIANT"]
SLOW_TO_STOP = (
    "import signal, os, time; signal.signal(15, lambda *_: (time.sleep(4), os._exit(0))); time.sleep(999)"
)
VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


@kopf.on.startup()
def configure(settings, **_):
    settings.execution.default_backoff = 0.3
    settings.background.cancellation_polling = 0.3


async def make(client, obj, owner=None):
    if owner:
        kopf.append_owner_reference(obj, owner)
    try:
        await client.create(obj)
    except AlreadyExists:
        return False
    return True


async def members(client):
    return await client.list("pods", "default", labels="app=member")


async def back_up(client, text, owner):
    template = {
        "spec": {"restartPolicy": "Never", "containers": [container("import time; time.sleep(1)")], **VOLUME}
    }
    await make(
        client,
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": f"backup-{text}"},
            "spec": {"template": template},
        },
        owner,
    )
    while not (await client.get("jobs", f"backup-{text}"))["status"].get("succeeded"):
        await asyncio.sleep(0.1)


async def remove(client, *pods):
    for each in pods:
        await client.delete(each)


@kopf.timer("notes", interval=0.3)
async def reconcile(body, spec, status, patch, **_):
    text = spec["text"].encode().hex()[:20]
    async with Client() as client:
        await make(client, claim("data"))
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "password"},
            "stringData": {"it": secrets.token_hex()},
        }
        await make(client, secret, body if VARIANT == "loses the password" else None)
        present = await members(client)
        old = [each for each in present if each["metadata"]["labels"]["text"] != text]
        is_calm = len(present) == 2 and all(
            is_ready(each) and "deletionTimestamp" not in each["metadata"] for each in present
        )
        is_upgrade = "text" in status if VARIANT == "trusts its status" else True
        if old and is_calm:
            if VARIANT == "backs up too soon":
                await remove(client, old[0])
            if is_upgrade:
                await back_up(client, text, body)
            if VARIANT != "backs up too soon":
                await remove(client, *(old if VARIANT == "restarts all" else old[:1]))
        for number in range(2):
            labels = {"app": "member", "text": text}
            if f"m-{number}" not in [each["metadata"]["name"] for each in present]:
                await make(client, pod(f"m-{number}", container(SLOW_TO_STOP), labels=labels, **VOLUME), body)
        if not old and status.get("text") != text:
            patch.status["text"] = text
