# SERIES stands for the matchers of one release's series, and LEASE for the name of its main Lease.
KopfstandNoLeader:
  expr: absent(leader_election_master_status{SERIES, name=LEASE} == 1)
  for: 3m
  severity: critical
  summary: No replica of the operator is at work.
  description: >-
    Nothing is reconciled, and deletions wait. Check that the pods run and are scraped. If they do, the body of
    /readyz and the log say why the Lease is out of reach. The usual causes are missing rights, and a lifespan that
    cannot open.
KopfstandShardUnserved:
  expr: max by (name) (leader_election_master_status{SERIES, name!=LEASE}) == 0
  for: 5m
  severity: critical
  summary: No replica holds the shard {{ $labels.name }}.
  description: >-
    The objects of that shard are not reconciled. If a rollout has changed settings.shards, finish it or roll it
    back. Otherwise check that the operator's Role names this Lease, and read the replicas' logs for a watch that
    they cannot open.
KopfstandWatchDown:
  expr: min by (kind) (kopfstand_watch_up{SERIES}) == 0
  for: 5m
  severity: warning
  summary: A replica cannot watch {{ $labels.kind }}.
  description: >-
    It misses changes to that kind, and prunes nothing that depends on it. The body of /readyz and the log name the
    namespace and the server's answer. Restore the rights or the CRD, or take a deleted namespace out of the value
    `namespaces`. The operator recovers without a restart.
KopfstandObjectsStalled:
  expr: max by (kind, reason) (kopfstand_stalled_objects{SERIES}) > 0
  for: 15m
  severity: warning
  summary: Objects of {{ $labels.kind }} are stalled because of {{ $labels.reason }}.
  description: >-
    They are not retried until someone changes something. Find them with `kubectl get {{ $labels.kind }} -A`. For each,
    `kopfstand why KIND/NAME` says what is wrong and what to change.
KopfstandDeletionsHeld:
  expr: sum by (controller) (kopfstand_held_deletions{SERIES}) > 0
  for: 15m
  severity: warning
  summary: The handler of {{ $labels.controller }} keeps something that it no longer states.
  description: >-
    It may hold data, so a person must decide, and nothing is lost meanwhile. Find the objects that have the condition
    DeletionHeld. Its message names what is kept, and how to let it go. If the data is still wanted, undo the edit or
    the release that left it out.
KopfstandDataKept:
  expr: max(kopfstand_kept_data{SERIES}) > 0
  for: 24h
  severity: info
  summary: Data has outlived its owner, or is held.
  description: >-
    Nothing is lost, but it may cost money, and nothing looks after it. `kopfstand kept -A` lists it, with how to get
    each back or be rid of it.
KopfstandQueueGrowing:
  expr: >-
    sum by (controller) (min_over_time(workqueue_depth{SERIES}[10m])) > 0
    and sum by (controller) (deriv(workqueue_depth{SERIES}[10m])) > 0
  for: 10m
  severity: warning
  summary: Work for {{ $labels.controller }} comes in faster than it is done.
  description: >-
    If kopfstand_oldest_pass_seconds names an object, a handler hangs there, and the log says where. If passes wait on
    other systems, raise settings.workers. If the pod uses a whole core, add replicas and settings.shards.
