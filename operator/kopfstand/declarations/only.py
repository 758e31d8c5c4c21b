"""Narrowing a kind in `reads=`."""

from typing import NamedTuple

from kopfstand.model.codec.convert import kind_and_class
from kopfstand.model.errors import UsageError
from kopfstand.model.field_selector import Fields, FieldSelector, field_selector_of
from kopfstand.model.selector import Labels, Selector, selector_of


class Narrowing(NamedTuple):
    """Which objects of a kind are watched, and how much of each. The default is all of all."""

    labels: Selector = Selector()
    fields: FieldSelector = FieldSelector()
    metadata: bool = False


class Only:
    """A kind in `reads=`, of which the server sends only what matches. To the handler nothing else exists.

    Args:
        kind: A class, or a name like "v1/Pod".
        labels: A label selector, in any form that `ctx.list` takes.
        fields: A field selector, as a dict or as text like "status.phase!=Succeeded". The server decides
            which fields of a kind can be selected by.
        metadata: Read only the metadata of each object. Its other fields are None.

    Raises:
        UsageError: The kind or a selector is wrong.

    Example:
        @app.reconcile(Greeting, reads=[Only(V1ConfigMap, labels={"audience": "yes"}, metadata=True)])
        async def greet(greeting: Greeting, ctx: Context) -> GreetingStatus:
            return GreetingStatus(text=f"Hello, all {len(await ctx.list(V1ConfigMap))} of you")
    """

    def __init__(
        self, kind: type | str, *, labels: Labels = None, fields: Fields = None, metadata: bool = False
    ) -> None:
        if not isinstance(metadata, bool):
            raise UsageError("metadata= is True or False: to select by metadata, use labels= or fields=")
        self._kind, self._cls = kind_and_class(kind)
        self._narrowing = Narrowing(selector_of(labels), field_selector_of(fields), metadata)
