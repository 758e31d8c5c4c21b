"""`Client.watch`, when its first list breaks off."""

from types import SimpleNamespace

import pytest

from kopfstand import Unavailable
from kopfstand.client.watch import Watch


async def test_a_watch_that_is_awaited_again_after_a_broken_list_misses_no_object():
    failures = [Unavailable("the connection broke")]

    async def pages(scope):
        yield [{"name": "a"}], "7"
        if failures:
            raise failures.pop()
        yield [{"name": "b"}], "7"

    async def scope(): ...

    watch = Watch(SimpleNamespace(pages=pages), dict, scope, None)
    with pytest.raises(Unavailable):
        await watch
    await watch
    assert [(await anext(watch)).object["name"] for _ in range(2)] == ["a", "b"]
    await watch.aclose()
