"""The floor: list, watch, parse and apply under `kopf run`, with no error handling and no guarantees."""

import asyncio
import hashlib
import os
import ssl
import time
from pathlib import Path

import aiohttp
import kopf
import orjson
from pydantic import BaseModel

PATH = "/apis/bench.example.com/v1/namespaces/default/samples"
# An object is kept only while it waits, and without what the work does not read.
queue, tasks = asyncio.Queue(), []


class Sample(BaseModel):
    metadata: dict
    spec: dict[str, str]
    status: dict = {}


def take(obj):
    obj["metadata"].pop("managedFields")
    # orjson's own result holds on to a buffer several times its length.
    queue.put_nowait(bytes(memoryview(orjson.dumps(obj))))


async def inform(session):
    more = ""
    while more is not None:
        async with session.get(PATH, params={"limit": 500, "continue": more}) as answer:
            page = orjson.loads(await answer.read())
        for obj in page["items"]:
            take(obj)
        more = page["metadata"].get("continue") or None
    async with session.get(
        PATH, params={"watch": 1, "resourceVersion": page["metadata"]["resourceVersion"]}
    ) as answer:
        async for line in answer.content:
            take(orjson.loads(line)["object"])


async def work(session):
    while True:
        sample = Sample.model_validate_json(await queue.get())
        digest = hashlib.sha256(sample.spec["payload"].encode()).hexdigest()
        if sample.status.get("observedGeneration") != (generation := sample.metadata["generation"]):
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            ready = {"type": "Ready", "status": "True", "reason": "Done", "lastTransitionTime": now}
            status = {"digest": digest, "observedGeneration": generation, "conditions": [ready]}
            body = {"apiVersion": "bench.example.com/v1", "kind": "Sample", "status": status}
            url = f"{PATH}/{sample.metadata['name']}/status?fieldManager=floor&force=true"
            async with session.patch(url, data=orjson.dumps(body)) as answer:
                await answer.read()


@kopf.on.startup()
async def start(settings, **_):
    settings.scanning.disabled = True
    config = orjson.loads(Path(os.environ["KUBECONFIG"]).read_bytes())
    where, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    session = aiohttp.ClientSession(
        where["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=where["certificate-authority"])),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"},
        timeout=aiohttp.ClientTimeout(),
    )
    tasks.extend(map(asyncio.create_task, [inform(session), *(work(session) for _ in range(16))]))
