import kopf

from kopfstand import Operator

app = Operator("backups", migrate_from=["kopf"])


@kopf.on.resume("backups")
@kopf.on.create("backups")
@kopf.on.update("backups")
@app.reporting()
def schedule(spec, **_):
    if "schedule" not in spec:
        return {"phase": "Failed", "lastError": "no schedule"}
    return {"phase": "Scheduled"}
