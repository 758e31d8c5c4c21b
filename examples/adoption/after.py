import kopf

from kopfstand import Operator

app = Operator("backups", migrate_from=["kopf"])


@kopf.on.resume("backups.adoption.example.com")
@kopf.on.create("backups.adoption.example.com")
@kopf.on.update("backups.adoption.example.com")
@app.reporting()
def schedule(spec, **_):
    if "schedule" not in spec:
        return {"phase": "Failed", "lastError": "no schedule"}
    return {"phase": "Scheduled"}
