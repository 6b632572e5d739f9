# Each alert has an entry in docs/monitoring.md.
#
# Only the leader reports on sets. `last_over_time` bridges a change of leader, and `max without` drops the labels
# that name a replica, so that an alert neither resolves nor starts its wait again.
groups:
- name: static-pod-sets
  rules:
  - alert: StaticPodSetUnavailable
    expr: |
      max without (instance, pod, condition, status) (last_over_time(staticpod_set_condition{condition="Available", status="false"}[2m])) == 1
      and max without (instance, pod) (last_over_time(staticpod_set_managed[2m])) == 1
      and max without (instance, pod) (last_over_time(staticpod_set_stable_revision[2m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Too few of a set's static pods are ready.
      description: "Set {{ $labels.set }} is below its minimum. Run: static-pod-operator status {{ $labels.set }}"
  - alert: StaticPodRolloutHalted
    expr: |
      max without (instance, pod) (last_over_time(staticpod_set_halted[2m])) == 1
      and max without (instance, pod) (last_over_time(staticpod_set_managed[2m])) == 1
    for: 3m
    labels: {severity: warning}
    annotations:
      summary: A revision failed on a node, and goes no further.
      description: "The latest revision of set {{ $labels.set }} is halted. Run: static-pod-operator status {{ $labels.set }}"
  - alert: StaticPodSetDegraded
    expr: |
      max without (instance, pod, condition, status) (last_over_time(staticpod_set_condition{condition="Degraded", status="true"}[2m])) == 1
      unless max without (instance, pod) (last_over_time(staticpod_set_halted[2m])) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A set needs attention.
      description: "Set {{ $labels.set }} is Degraded. Run: kubectl describe sps {{ $labels.set }}"
  - alert: StaticPodRolloutStalled
    expr: max without (instance, pod) (last_over_time(staticpod_set_rollout_idle_seconds[2m])) > 1800
    for: 3m
    labels: {severity: warning}
    annotations:
      summary: A rollout has finished no node for half an hour.
      description: "Set {{ $labels.set }} is waiting. Run: static-pod-operator status {{ $labels.set }}"
  - alert: StaticPodCertificateExpiring
    expr: (max without (instance, pod) (last_over_time(staticpod_set_certificate_warning_timestamp_seconds[2m])) > 0) <= time()
    for: 3m
    labels: {severity: warning}
    annotations:
      summary: A certificate that a static pod uses is about to expire.
      description: "Set {{ $labels.set }} needs a new certificate. Run: static-pod-operator certs {{ $labels.set }}"
  - alert: StaticPodObjectDegraded
    expr: |
      max without (instance, pod, condition, status) (last_over_time(staticpod_object_condition{condition="Degraded", status="true"}[2m])) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A RevisionedDeployment or a ControlPlaneSet needs attention.
      description: "{{ $labels.kind }} {{ $labels.name }} is Degraded. Run: kubectl describe {{ $labels.kind }} {{ $labels.name }}"
- name: static-pod-operator
  rules:
  - alert: StaticPodOperatorHasNoLeader
    expr: absent(staticpod_leader == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: No replica of the operator is acting, or none is scraped.
      description: Static pods keep running, but nothing rolls out, and the alerts about sets cannot fire.
  - alert: StaticPodOperatorRequestsFailing
    # A reconciler that keeps failing tries again every 3 s.
    expr: sum without (instance, pod) (rate(staticpod_reconciler_errors_total[5m])) > 0.05
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The API server keeps refusing a reconciler's requests.
      description: "{{ $labels.reconciler }} keeps failing. Its log lines name the request."
  - alert: StaticPodOperatorWatchStale
    # The second half is for a watch that is accepted each time, and then fails.
    expr: |
      max without (resource, watched_namespace) (staticpod_watch_age_seconds) > 180
      or max without (resource, watched_namespace) (rate(staticpod_watch_errors_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A replica of the operator no longer sees changes.
      description: "A watch of {{ $labels.instance }} is stale. Look for `cannot watch` in its log."
