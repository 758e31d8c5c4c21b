"""The chart's alerts and its dashboard, on the real Prometheus."""

import json
import math
from urllib.parse import quote

import pytest
import yaml

from kopfstand.cli.loading import load_source
from kopfstand.controlplane.binaries import fetched
from kopfstand.controlplane.plane import copy_serving_certificate
from kopfstand.controlplane.processes import free_ports
from kopfstand.testing import until
from kopfstand.testing.install import install_webhooks
from tests.support.charts import chart_of, rendered
from tests.support.process import QUICK, ROOT, as_variables, http_get, until_status
from tests.support.promtool import promtool
from tests.support.widgets import widget

OURS = 'namespace="default", job="r-kopfstand-ingress-metrics"'
LEASE = "r-kopfstand-ingress"
# For each alert: a series, its values by the minute when all is well and when not, and the labels that it
# passes on.
CASES = {
    "KopfstandNoLeader": ("leader_election_master_status", {"name": LEASE}, "1+0x40", "0+0x40"),
    "KopfstandShardUnserved": (
        "leader_election_master_status",
        {"name": f"{LEASE}-shard-1"},
        "1+0x40",
        "0+0x40",
    ),
    "KopfstandWatchDown": ("kopfstand_watch_up", {"kind": "pods"}, "1+0x27 0+0x12", "0+0x40"),
    "KopfstandObjectsStalled": (
        "kopfstand_stalled_objects",
        {"kind": "a", "reason": "B"},
        "_x25 1+0x15",
        "2+0x40",
    ),
    "KopfstandDeletionsHeld": ("kopfstand_held_deletions", {"controller": "a"}, "0+0x40", "1+0x40"),
    "KopfstandDataKept": ("kopfstand_kept_data", {}, "1+0x1400 0+0x60", "1+0x1460"),
    "KopfstandQueueGrowing": ("workqueue_depth", {"controller": "a"}, "900-20x40", "0+20x40"),
}

WATCHED = """
class Ticket(External[str]):
    holds_data = True
    def find(self, ctx): return "found"
    def create(self, ctx): return "found"
    def delete(self, ctx, found): ...

app = Operator("watched")

@app.validate(Widget)
async def check(obj, admission): ...

@app.reconcile(Widget, owns=[Ticket], reads=[Remote(V1ConfigMap)], every=0.2)
async def reconcile(obj, ctx):
    if obj.spec.size == 2:
        raise Stalled("TooLarge", "Make it smaller.")
    await ctx.apply(Ticket())
    await (await ctx.cluster("spoke")).get(V1ConfigMap, "any")
"""


def rules_in(cluster, *flags):
    objects = rendered(cluster, "--set=prometheusRule.enabled=true", *flags)
    return next(obj["spec"] for obj in objects if obj["kind"] == "PrometheusRule")


def check_alert(cluster, folder, rules, alert, metric, labels, well, unwell):
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    query = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
    at = "1450m" if alert == "KopfstandDataKept" else "30m"
    matchers = ", ".join([OURS, *(f'{name}="{value}"' for name, value in labels.items())])

    def case(values, fires):
        # Another release has the opposite state, and must make no difference.
        other = {
            "series": f"{metric}{{{matchers.replace('default', 'other')}}}",
            "values": well if fires else unwell,
        }
        expected = {"expr": query, "eval_time": at, "exp_samples": [{"labels": "{}", "value": 1}] * fires}
        series = [{"series": f"{metric}{{{matchers}}}", "values": values}, other]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [expected]}

    tests = {"rule_files": ["rules.yaml"], "tests": [case(well, False), case(unwell, True)]}
    (folder / "tests.yaml").write_text(yaml.safe_dump(tests))
    assert "SUCCESS" in cluster.run(promtool(), "test", "rules", folder / "tests.yaml")


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_and_is_silent(cluster, tmp_path, alert):
    check_alert(cluster, tmp_path, rules_in(cluster), alert, *CASES[alert])


def test_without_leader_election_a_replica_that_is_down_is_the_alarm(cluster, tmp_path):
    rules = rules_in(cluster, "--set=replicas=1,settings.leaderElection=false")
    check_alert(cluster, tmp_path, rules, "KopfstandNoLeader", "up", {}, "1+0x40", "0+0x40")


def test_each_alert_is_tested_says_what_to_do_and_can_be_left_out(cluster):
    [group] = rules_in(cluster)["groups"]
    assert {rule["alert"] for rule in group["rules"]} == CASES.keys()
    manual = (ROOT / "docs" / "production.md").read_text()
    assert all(
        len(rule["annotations"]["description"]) > 100 and rule["alert"] in manual for rule in group["rules"]
    )
    assert "KopfstandWatchDown" not in str(
        rules_in(cluster, "--set=prometheusRule.disabled={KopfstandWatchDown}")
    )


async def test_every_query_of_the_dashboard_has_data(box, spoke, kopf_run, spawn, tmp_path):
    chart = chart_of(box.cluster, tmp_path, WATCHED)
    objects = rendered(box.cluster, '--set=metricsSelector=job="ours"', chart=chart)
    [text] = next(obj for obj in objects if obj["kind"] == "ConfigMap")["data"].values()
    queries = [target["expr"] for panel in json.loads(text)["panels"] for target in panel["targets"]]
    assert len(queries) == len(yaml.safe_load((chart / "monitoring/panels.yaml").read_text())["panels"])

    port, webhook, prometheus = free_ports(3)
    copy_serving_certificate(box.cluster, tmp_path)
    ports = {"http_port": port, "webhook_port": webhook, "webhook_cert_dir": tmp_path}
    kopf_run(
        "-n",
        box.namespace,
        tmp_path / "op.py",
        **as_variables(**ports, **QUICK, lease_namespace=box.namespace),
    )
    await until_status(port, "/readyz", 200)
    operator = load_source([tmp_path / "op.py"], []).operator()
    box._leftovers += await install_webhooks(
        box.client, operator, box.namespace, webhook, tmp_path / "tls.crt"
    )
    await box.not_ready(await box.apply(widget("stalled", size=2)), "TooLarge")
    await box.ready(await box.apply(widget()))

    scrape = {
        "job_name": "ours",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    spawn(
        [
            fetched("prometheus", ["prometheus"]) / "prometheus",
            f"--web.listen-address=127.0.0.1:{prometheus}",
        ],
        {},
        tmp_path,
    )
    await until_status(prometheus, "/-/ready", 200)

    async def series(query):
        _, answer = await http_get(
            prometheus, f"/api/v1/query?query={quote(query.replace('$__rate_interval', '1m'))}"
        )
        return [
            each
            for each in json.loads(answer)["data"]["result"]
            if each["metric"] and not math.isnan(float(each["value"][1]))
        ]

    async def all_have_data():
        await box.client.apply(widget("probe"), manager="probe", dry_run=True)
        queries[:] = [query for query in queries if not await series(query)]
        return not queries

    await until(all_have_data, lambda: f"no data for {queries}", 60)
    [stalled] = await series("kopfstand_stalled_objects")
    assert (stalled["metric"]["reason"], stalled["value"][1]) == ("TooLarge", "1")
