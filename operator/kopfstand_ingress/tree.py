"""Following a root's includes. Pure."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kopfstand_ingress.models import Header, HTTPProxy, Match, Route
from kopfstand_ingress.rules import Fault, Key, followed, key_of, repeats_exact

MAX_DEPTH = 10
# For one root, counting each as often as it is included.
MAX_ROUTES = 1000
MAX_CONDITION_TEXT = 200_000


class Branch(NamedTuple):
    """A route, under the conditions that add up on the way to it."""

    proxy: HTTPProxy
    route: Route
    path: str
    exact: bool
    headers: list[Header]
    # How many includes lie between the root and the route.
    depth: int

    @property
    def precedence(self) -> tuple[int, ...]:
        """Of two routes that match a request, the greater one gets it."""
        exact = sum(bool(header.exact) for header in self.headers)
        contains = sum(bool(header.contains) for header in self.headers)
        return self.exact, len(self.path), len(self.headers), exact, contains, -self.depth


class Tree:
    """`faults` has an entry for each proxy that the root reaches. Past the limits there are no `branches`."""

    def __init__(self, root: HTTPProxy, proxies: Mapping[Key, HTTPProxy | None]) -> None:
        self.branches: list[Branch] = []
        self.faults: dict[Key, list[Fault]] = {}
        self._proxies = proxies
        self._followed: dict[Key, list[tuple[str, Key, list[Match]]]] = {}
        self._routes = self._text = 0
        self._visit(root, [], [])
        if self._too_large:
            limits = f"{MAX_ROUTES} routes and includes, and {MAX_CONDITION_TEXT} characters of conditions"
            self._mark(key_of(root), Fault("TooManyRoutes", "spec", f"keep the host within {limits}"))
            self.branches = []

    @property
    def _too_large(self) -> bool:
        return self._routes > MAX_ROUTES or self._text > MAX_CONDITION_TEXT

    def _visit(self, proxy: HTTPProxy, above: list[Key], inherited: list[Match]) -> None:
        key = key_of(proxy)
        if key not in self.faults:
            self.faults[key], self._followed[key] = [], followed(proxy)
        elif self._too_large:
            return  # Includes can multiply without end, so from here on each proxy is visited once.
        self._routes += len(proxy.spec.routes) + len(proxy.spec.includes)
        for route in proxy.spec.routes:
            if not self._too_large:
                self._add(proxy, route, inherited + route.conditions, len(above))

        chain = [*above, key]
        for field, target, conditions in self._followed[key]:
            included, name = self._proxies.get(target), "/".join(target)
            if not included:
                self._mark(key, Fault("IncludeNotFound", field, f"create the HTTPProxy {name!r}"))
            elif included.spec.virtualhost:
                self._mark(key, Fault("RootIncludesRoot", field, f"{name} is a root: remove this include"))
            elif target in chain:
                self._mark(key, Fault("IncludeCreatesCycle", field, f"{name} leads back here: remove it"))
            elif len(chain) > MAX_DEPTH:
                self._mark(key, Fault("IncludeTooDeep", field, f"nest includes at most {MAX_DEPTH} deep"))
            else:
                self._visit(included, chain, inherited + conditions)

    def _add(self, proxy: HTTPProxy, route: Route, matches: list[Match], depth: int) -> None:
        path = re.sub("/+", "/", "".join(match.prefix or match.exact or "" for match in matches)) or "/"
        headers = [match.header for match in matches if match.header]
        self._text += len(path) + sum(len(h.name) + len(h.exact or h.contains or "") for h in headers)
        if repeats_exact(headers):
            fix = "keep one exact condition for each header, counting those of the includes above"
            self._mark(key_of(proxy), Fault("HeaderMatchConditionsNotValid", "spec.routes", fix))
        self.branches.append(
            Branch(proxy, route, path, any(match.exact for match in matches), headers, depth)
        )

    def _mark(self, key: Key, fault: Fault) -> None:
        self.faults[key].append(fault)
