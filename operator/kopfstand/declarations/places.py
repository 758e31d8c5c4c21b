"""Declaring children and reads that are not beside their owner."""

from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.declarations.only import Only
from kopfstand.model.codec.convert import kind_and_class
from kopfstand.model.errors import UsageError
from kopfstand.model.names import DNS_LABEL


class Reach(NamedTuple):
    """Where the children of one kind may be. The default is only beside their owner."""

    beside: bool = True
    # The name "" stands for every namespace, and for the cluster's own scope.
    namespaces: frozenset[str] = frozenset()

    def joined(self, other: "Reach") -> "Reach":
        """The places of both."""
        return Reach(self.beside or other.beside, self.namespaces | other.namespaces)

    def among(self, beside: Sequence[str]) -> list[str]:
        """The namespaces to look in, for owners in the namespaces `beside`. The single name "" is all."""
        found = dict.fromkeys([*(beside if self.beside else ()), *sorted(self.namespaces)])
        return [""] if "" in found else list(found)


class Anywhere:
    """A kind in `owns=` whose children may be in other namespaces than their owner, or cluster-scoped.

    They are watched, repaired and pruned as any others are, and deleted before their owner goes. The
    finalizer is added for you.

    Args:
        kind: A class, or a name like "v1/ConfigMap".
        namespaces: Allow only these, and get rights only there. To have children of this kind beside the
            owner too, also name the kind by itself.

    Raises:
        UsageError: The kind or a namespace is wrong.

    Example:
        @app.reconcile(Greeting, owns=[Anywhere(V1ConfigMap, namespaces=["default"])])
        async def greet(greeting: Greeting, ctx: Context) -> None:
            name = f"greeting.{greeting.metadata.namespace}.{greeting.metadata.name}"
            await ctx.apply(V1ConfigMap(metadata=V1ObjectMeta(name=name, namespace="default")))
    """

    def __init__(self, kind: type | str, *, namespaces: Sequence[str] | None = None) -> None:
        self._kind, self._cls = kind_and_class(kind)
        if namespaces is None:
            self._reach = Reach(False, frozenset({""}))
            return
        if not self._kind.namespaced:
            raise UsageError(f"a {self._kind.name} is in no namespace: leave namespaces= out")
        are_names = all(isinstance(name, str) and DNS_LABEL.fullmatch(name) for name in namespaces)
        if isinstance(namespaces, str) or not namespaces or not are_names:
            raise UsageError(f"namespaces={namespaces!r} must be a list of names, like ['monitoring']")
        self._reach = Reach(False, frozenset(namespaces))


class Remote:
    """A kind in `owns=` or `reads=` that is used in other clusters, through `ctx.cluster`.

    It gets no rights and no watch in the operator's own cluster.

    Args:
        kind: A class, or a name like "v1/ConfigMap". In `reads=`, it may be an `Only`.

    Example:
        @app.reconcile(Greeting, owns=[Remote(V1ConfigMap)])
        async def greet(greeting: Greeting, ctx: Context) -> None:
            spoke = await ctx.cluster("spoke")
            await spoke.apply(V1ConfigMap(data={"who": greeting.spec.who}))
    """

    def __init__(self, kind: type | str | Only) -> None:
        if isinstance(kind, Anywhere):
            raise UsageError("a Remote child may be in any namespace of its cluster: leave Anywhere out")
        self._is_narrowed = isinstance(kind, Only)
        self._entry = kind if isinstance(kind, Only) else Only(kind)


Owned = type | str | Anywhere | Remote
Readable = type | str | Only | Remote
