"""Which objects a list or a watch is about."""

from typing import NamedTuple

from kopfstand.client.chain import JSON
from kopfstand.model.kinds import Kind


class Scope(NamedTuple):
    """The objects of a kind in one namespace or in all, which match two selectors."""

    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    def params(self) -> dict[str, str | int]:
        """The query parameters that select these objects."""
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: text for name, text in selectors.items() if text}

    def accept(self, form: str) -> str:
        """The Accept header. `form` is the kind that stands for metadata alone."""
        return f"{JSON};as={form};g=meta.k8s.io;v=v1" if self.metadata_only else JSON
