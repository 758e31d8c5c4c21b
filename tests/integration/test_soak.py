import pytest

from tests.soak.run import TAKEOVER, soak


@pytest.mark.thorough
@pytest.mark.parametrize(("replica_count", "shards"), [(2, 1), (3, 6)])
async def test_a_short_soak_ends_with_everything_right(replica_count, shards):
    leases = {"lease_duration": 4, "lease_renew_deadline": 3, "lease_retry_period": 0.5}
    replicas, _ = await soak(100, 20, 0, replica_count, shards, **leases)
    assert replicas.takeovers.keys() == TAKEOVER.keys()
