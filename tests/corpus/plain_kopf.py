"""Plain kopf operators that publish a Note in a ConfigMap, beside a password. VARIANT chooses one."""

import asyncio
import contextlib
import datetime
import os
import secrets

import kopf
from kubernetes_asyncio import client, config

VARIANT = os.environ["VARIANT"]
MERGE = {"_content_type": "application/merge-patch+json"}


@contextlib.asynccontextmanager
async def core():
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        yield client.CoreV1Api(connection)


async def unless(code, request):
    """Make a request, and return whether the server has answered with something other than this code."""
    try:
        await request
    except client.ApiException as error:
        if error.status != code:
            raise
        return False
    return True


def owned(body, metadata, **content):
    child = {"metadata": dict(metadata), **content}
    if VARIANT != "cleans up":
        kopf.append_owner_reference(child, body)
    return child


@kopf.on.startup()
def configure(settings, **_):
    settings.execution.default_backoff = 0.5
    # If a deletion meets a timer at work, kopf looks again only after this long. Its default is 60 s.
    settings.background.cancellation_polling = 0.5


async def publish(body, name, namespace, spec, patch, **_):
    note = owned(body, {"name": name}, data={"text": spec["text"]})
    password = owned(body, {"name": name}, stringData={"password": secrets.token_hex()})
    async with core() as api:
        is_new = await unless(409, api.create_namespaced_secret(namespace, password))
        if not is_new and VARIANT == "regenerates" and not body.get("status"):
            await api.patch_namespaced_secret(name, namespace, password, **MERGE)
        if not is_new and VARIANT == "assumes that it is done" and not body.get("status"):
            return
        if not await unless(409, api.create_namespaced_config_map(namespace, note)):
            await api.patch_namespaced_config_map(name, namespace, note, **MERGE)
    patch.status["text"] = spec["text"]


if VARIANT == "duplicates":

    @kopf.on.create("notes")
    async def make(body, namespace, patch, **_):
        async with core() as api:
            await api.create_namespaced_config_map(namespace, owned(body, {"generateName": "note-"}))
        patch.status["made"] = True

elif VARIANT == "trusts its cache":

    @kopf.index("configmaps")
    def made(namespace, **_):
        return {namespace: True}

    @kopf.on.event("notes")
    async def make_if_unseen(type, body, namespace, made, patch, **_):
        if type != "DELETED" and namespace not in made:
            async with core() as api:
                await api.create_namespaced_config_map(namespace, owned(body, {"generateName": "note-"}))
            await asyncio.sleep(0.4)  # That is long enough for the cache, as long as it does not lag.
            patch.status["made"] = True

else:
    kopf.on.create("notes")(kopf.on.update("notes")(publish))

if VARIANT in ("sound", "cleans up"):

    @kopf.on.event("configmaps")
    async def repair(type, name, namespace, body, **_):
        async with core() as api:
            notes = await client.CustomObjectsApi(api.api_client).list_namespaced_custom_object(
                "corpus.example.com", "v1", namespace, "notes", field_selector=f"metadata.name={name}"
            )
            for note in (each for each in notes["items"] if "deletionTimestamp" not in each["metadata"]):
                wanted = owned(note, {"name": name}, data={"text": note["spec"]["text"]})
                if type == "DELETED":
                    await unless(409, api.create_namespaced_config_map(namespace, wanted))
                elif body.get("data") != wanted["data"]:
                    await unless(404, api.patch_namespaced_config_map(name, namespace, wanted, **MERGE))


if VARIANT == "cleans up":

    @kopf.on.delete("notes")
    async def withdraw(name, namespace, **_):
        async with core() as api:
            await unless(404, api.delete_namespaced_config_map(name, namespace))
            await unless(404, api.delete_namespaced_secret(name, namespace))

    @kopf.timer("notes", interval=0.5)
    async def beat(patch, **_):
        patch.status["seen"] = datetime.datetime.now(datetime.UTC).isoformat()
