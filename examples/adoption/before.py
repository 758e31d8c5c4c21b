import kopf


@kopf.on.resume("backups")
@kopf.on.create("backups")
@kopf.on.update("backups")
def schedule(spec, patch, **_):
    if "schedule" not in spec:
        # Stays for good, unless some code remembers to set it to None.
        patch.status["lastError"] = "no schedule"
    patch.status["phase"] = "Scheduled" if "schedule" in spec else "Failed"
