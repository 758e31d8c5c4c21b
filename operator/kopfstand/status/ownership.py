"""Who owns which field."""

from dataclasses import dataclass
from typing import Any

from kopfstand.model.codec.convert import to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.fields import paths


@dataclass(frozen=True)
class FieldOwner:
    """One manager's claim on one field. A field that is shared has several.

    Attributes:
        path: The steps from the object's root to the field.
        manager: The field manager.
        operation: "Apply" or "Update".
        subresource: The subresource through which it was written, if any.
    """

    path: tuple[str, ...]
    manager: str
    operation: str
    subresource: str | None

    @property
    def field(self) -> str:
        """The path as text: `status.conditions[type=Ready].reason`."""
        return "".join(step if step.startswith("[") else f".{step}" for step in self.path).removeprefix(".")


def field_owners(obj: Any) -> list[FieldOwner]:
    """Return every claim on an object that was read with a `Client`, in order of path.

    Example:
        for owner in field_owners(greeting):
            print(owner.field, owner.manager)
    """
    entries = to_dict(obj).get("metadata", {}).get("managedFields")
    if entries is None:
        raise UsageError("the object has no managedFields, which caches drop: read it with Client.get")
    owners = (
        FieldOwner(path, entry.get("manager", ""), entry["operation"], entry.get("subresource"))
        for entry in entries
        for path in paths(entry.get("fieldsV1", {}))
    )
    return sorted(owners, key=lambda owner: (owner.path, owner.manager))
