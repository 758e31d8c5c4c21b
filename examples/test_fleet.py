from fleet import App, app


def shop(*clusters):
    return App(metadata={"name": "shop"}, spec={"image": "shop:1", "clusters": clusters})


async def test_an_application_runs_on_two_clusters_and_leaves_one(sandbox):
    east, west = await sandbox.add_cluster("east"), await sandbox.add_cluster("west")
    await sandbox.run(app)
    await sandbox.not_ready(await sandbox.apply(shop("east", "west")), "DeploymentNotReady")
    for cluster in (east, west):
        await cluster.make_workloads_ready()
    assert (await sandbox.assert_converges(shop())).status.running_in == ["east", "west"]

    east.cluster.stop()
    assert (await sandbox.not_ready(shop(), "ClusterUnreachable")).status.running_in == ["west"]
    east.cluster.restart()
    await sandbox.ready(await sandbox.apply(shop("west")))
    assert await east.client.list("deployments", east.namespace) == []
