"""The cache, whatever the order in which answers and events arrive."""

import random

import pytest

from kopfstand.model.kinds import CONFIG_MAP
from kopfstand.model.selector import Selector
from kopfstand.runtime.cache import Cache


@pytest.mark.parametrize("seed", range(50))
def test_it_never_goes_back_in_time_and_ends_equal_to_the_server(seed):
    rng, cache = random.Random(seed), Cache(CONFIG_MAP, [], Selector(), None, False)
    server, events, answers, newest = {}, [], [], {}

    def check(change):
        if change.new:
            assert change.new.version >= newest.get(change.key, 0)
            newest[change.key] = change.new.version

    cache.listeners.append(check)
    for version in range(1, 100):
        name = rng.choice("ab")
        uid = server[name]["metadata"]["uid"] if name in server else f"uid-{version}"
        obj = {"metadata": {"namespace": "n", "name": name, "uid": uid, "resourceVersion": str(version)}}
        if name in server and rng.random() < 0.4:
            events.append(("DELETED", obj))
            del server[name]
        else:
            events.append(("MODIFIED", obj))
            answers.append(obj)
            server[name] = obj
        while events and rng.random() < 0.45:
            cache.on_event("", *events.pop(0))
        while answers and rng.random() < 0.3:
            cache.observe(answers.pop(rng.randrange(len(answers))))
    for event in events:
        cache.on_event("", *event)
    for answer in answers:
        cache.observe(answer)
    assert {key[1]: obj.parse() for key, obj in cache.objects.items()} == server
