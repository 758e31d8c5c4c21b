"""`Predecessor`: the operator that this one replaces."""

from collections.abc import Collection
from typing import Self

from kopfstand.model.errors import UsageError
from kopfstand.model.names import KOPF_FINALIZER, KOPF_PREFIX, checked_manager


class Predecessor:
    """The operator that came before, for `Operator(replaces=)`.

    The fields of its status that your model has, and its fields on our children, become ours, so that what we
    do not state goes. The children that it made for an owner are pruned if they are not stated. Our cleanup
    runs in place of its finalizers, and kopf's annotations are removed. Stop it before you start this one.

    Args:
        managers: The field managers under which it wrote. `kopfstand owners` shows them.
        finalizers: The finalizers that it put on its objects.

    Example:
        app = Operator("greeter", replaces=Predecessor(managers=["manager"], finalizers=["example.com/tidy"]))
    """

    def __init__(self, *, managers: Collection[str] = (), finalizers: Collection[str] = ()) -> None:
        if isinstance(managers, str) or isinstance(finalizers, str):
            raise UsageError("managers= and finalizers= each take a list of names, and not one name")
        if not all(isinstance(name, str) and name for name in finalizers):
            raise UsageError("each of finalizers= is a name, like 'example.com/tidy'")
        if own := {"orphan", "foregroundDeletion"}.intersection(finalizers):
            raise UsageError(f"the finalizer {min(own)} is Kubernetes' own: leave it out")
        self._managers, self._finalizers = tuple(map(checked_manager, managers)), tuple(finalizers)
        self._prefix = KOPF_PREFIX

    @classmethod
    def kopf(cls, *more_managers: str, finalizer: str = KOPF_FINALIZER, prefix: str = KOPF_PREFIX) -> Self:
        """A plain kopf operator. Name the manager of its own client too, like "OpenAPI-Generator".

        Args:
            finalizer: Its `settings.persistence.finalizer`, if it has set that.
            prefix: That of its annotations, if it has given its storages another.
        """
        predecessor = cls(
            managers=["kopf", *more_managers], finalizers=list({KOPF_FINALIZER: None, finalizer: None})
        )
        predecessor._prefix = f"{prefix.rstrip('/')}/"
        return predecessor
