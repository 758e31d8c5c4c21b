"""kopf as its manual teaches it. It compares first, so that a restart writes nothing."""

import datetime
import hashlib

import kopf


@kopf.on.resume("samples")
@kopf.on.create("samples")
@kopf.on.update("samples")
async def reconcile(spec, meta, status, patch, **_):
    if status.get("observedGeneration") != meta["generation"]:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        patch.status["digest"] = hashlib.sha256(spec["payload"].encode()).hexdigest()
        patch.status["observedGeneration"] = meta["generation"]
        patch.status["conditions"] = [
            {"type": "Ready", "status": "True", "reason": "Done", "lastTransitionTime": now}
        ]
