from tests.soak.run import TAKEOVER, soak


async def test_a_short_soak_ends_with_everything_right():
    takeovers, _ = await soak(
        100, 20, seed=0, lease_duration=4, lease_renew_deadline=3, lease_retry_period=0.5
    )
    assert takeovers.keys() == TAKEOVER.keys()
