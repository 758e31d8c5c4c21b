"""`verify` on real Valkey processes, with an invariant that there are never two primaries."""

import os
import types
from pathlib import Path

import pytest
from kubernetes_asyncio.client import V1Pod, V1Secret

from examples.valkey import caches
from examples.valkey.test_caches import cache, control_plane

pytestmark = pytest.mark.thorough

STEPS = cache(members=2), cache(members=2, image="valkey/valkey:9")
# Which member is the primary depends on what has happened before.
WHO_LEADS = "Cache/c.status.primary", "Service/c.spec.selector"


async def one_primary(client):
    """Members are asked one by one, so only those that say so twice were primaries at the same time."""
    for secret in await client.list(V1Secret):
        primaries = await client.list(V1Pod, secret.metadata.namespace)
        for _ in range(2):
            primaries = [
                pod for pod in primaries if "master" in (await caches.ask(pod, secret, "ROLE") or ())
            ]
        assert len(primaries) < 2, "there are two primaries"


@pytest.fixture(scope="module")
def cluster():
    with control_plane() as plane:
        yield plane


async def test_a_failover_that_promotes_before_it_demotes_is_found(sandbox):
    lines = Path(caches.__file__).read_text().splitlines()
    [demotion] = [line for line in lines if "await ask_all([name for name in members" in line]
    lines.remove(demotion)
    exec("\n".join(lines), vars(planted := types.ModuleType(caches.__name__)))
    steps = [each.model_dump(by_alias=True, exclude_none=True) for each in STEPS]
    with pytest.raises(AssertionError, match="there are two primaries"):
        await sandbox.verify(planted.app, *steps, invariant=one_primary, first=True, accept=WHO_LEADS)


@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "0").split())
async def test_the_example_is_not_accused(sandbox, seed):
    """All of its 230 runs would take half an hour. BUDGET has the seconds to spend on each seed."""
    budget = float(os.environ.get("BUDGET", 120))
    result = await sandbox.verify(
        caches.app, *STEPS, invariant=one_primary, accept=WHO_LEADS, seed=int(seed), budget=budget
    )
    assert result.explored and not result.remark
