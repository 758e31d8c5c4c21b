# SERIES stands for the matchers of one release's series. A panel that `needs` something is left out without it.
panels:
  - title: Objects by Ready
    unit: short
    expr: max by (kind, ready) (kopfstand_objects{SERIES})
    legend: "{{kind}} {{ready}}"
  - title: Stalled objects
    unit: short
    expr: max by (kind, reason) (kopfstand_stalled_objects{SERIES}) or on () vector(0)
    legend: "{{kind}} {{reason}}"
  - title: Held deletions
    unit: short
    expr: sum by (controller) (kopfstand_held_deletions{SERIES})
    legend: "{{controller}}"
  - title: Passes
    unit: ops
    expr: sum by (controller, result) (rate(controller_runtime_reconcile_total{SERIES}[$__rate_interval]))
    legend: "{{controller}} {{result}}"
  - title: Time in a pass, p99
    unit: s
    expr: histogram_quantile(0.99, sum by (controller, le) (rate(controller_runtime_reconcile_time_seconds_bucket{SERIES}[$__rate_interval])))
    legend: "{{controller}}"
  - title: Oldest running pass
    unit: s
    expr: max by (controller) (workqueue_longest_running_processor_seconds{SERIES})
    legend: "{{controller}}"
  - title: Queue depth
    unit: short
    expr: sum by (controller) (workqueue_depth{SERIES})
    legend: "{{controller}}"
  - title: Time in the queue, p99
    unit: s
    expr: histogram_quantile(0.99, sum by (controller, le) (rate(workqueue_queue_duration_seconds_bucket{SERIES}[$__rate_interval])))
    legend: "{{controller}}"
  - title: Status writes
    unit: ops
    expr: sum by (result) (rate(kopfstand_status_writes_total{SERIES}[$__rate_interval]))
    legend: "{{result}}"
  - title: API requests
    unit: reqps
    expr: sum by (method, code) (rate(rest_client_requests_total{SERIES}[$__rate_interval]))
    legend: "{{method}} {{code}}"
  - title: Watches that are up
    unit: short
    expr: min by (kind) (kopfstand_watch_up{SERIES})
    legend: "{{kind}}"
  - title: Leases held
    unit: short
    expr: sum by (instance) (leader_election_master_status{SERIES})
    legend: "{{instance}}"
    needs: leases
  - title: Webhook requests
    unit: reqps
    expr: sum by (webhook, code) (rate(controller_runtime_webhook_requests_total{SERIES}[$__rate_interval]))
    legend: "{{webhook}} {{code}}"
    needs: webhooks
  - title: Time in a webhook, p99
    unit: s
    expr: histogram_quantile(0.99, sum by (webhook, le) (rate(controller_runtime_webhook_latency_seconds_bucket{SERIES}[$__rate_interval])))
    legend: "{{webhook}}"
    needs: webhooks
  - title: Calls to the outside
    unit: ops
    expr: sum by (type, method, result) (rate(kopfstand_external_calls_total{SERIES}[$__rate_interval]))
    legend: "{{type}} {{method}} {{result}}"
    needs: externals
  - title: Other clusters that are up
    unit: short
    expr: min by (secret) (kopfstand_remote_cluster_up{SERIES})
    legend: "{{secret}}"
    needs: clusters
  - title: CPU
    unit: percentunit
    expr: rate(process_cpu_seconds_total{SERIES}[$__rate_interval])
    legend: "{{instance}}"
  - title: Memory
    unit: bytes
    expr: process_resident_memory_bytes{SERIES}
    legend: "{{instance}}"
