import kopf


@kopf.on.resume("backups.adoption.example.com")
@kopf.on.create("backups.adoption.example.com")
@kopf.on.update("backups.adoption.example.com")
def schedule(spec, patch, **_):
    if "schedule" not in spec:
        # Stays for good, unless some code remembers to set it to None.
        patch.status["lastError"] = "no schedule"
    patch.status["phase"] = "Scheduled" if "schedule" in spec else "Failed"
