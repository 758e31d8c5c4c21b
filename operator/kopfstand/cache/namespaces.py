"""Following the cluster's namespaces, for an operator that serves them by pattern or by label."""

from kopfstand.cache.informers import Informers
from kopfstand.cache.store import Store
from kopfstand.declarations.namespaces import Namespaces


def serve_namespaces(wanted: Namespaces, store: Store | None, informers: Informers) -> None:
    """Start the informers. With a `store` of all namespaces, they come and go as those do from now on."""
    if not store:
        informers.serve(wanted.patterns or [""])
        return

    def update(*_: object) -> None:
        # A namespace that is terminating is still served, since its objects may need their cleanup.
        if store.partitions[""].sync.has_list:
            informers.serve(
                key.name for key, obj in store.objects.items() if wanted.admits(key.name, obj.labels)
            )

    informers.serve([])
    # These come before any controller's listeners, so a pass never sees a list without its informers.
    store.listeners.append(update)
    store.sync_listeners.append(update)
