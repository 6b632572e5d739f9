# For `promtool test rules`. Most cases ask which alerts fire, and so also show that no other does.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: a healthy leader and its standby, with quiet watches and one restart of the API server
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="a"}', values: 1x10 0x3 1x30}
  - {series: 'staticpod_leader{instance="b"}', values: 0x45}
  - {series: 'staticpod_watch_age_seconds{instance="b", resource="nodes"}', values: 49x10 60+60x3 49x30}
  - {series: 'staticpod_watch_errors_total{instance="b", resource="nodes"}', values: 0x10 20+20x3 80x30}
  - {series: 'staticpod_reconciler_errors_total{instance="a", reconciler="r"}', values: 0x10 20+20x3 80x30}
  - {series: 'staticpod_set_halted{instance="a", set="web"}', values: 0x45}
  - {series: 'staticpod_set_managed{instance="a", set="web"}', values: 1x45}
  - {series: 'staticpod_set_rollout_idle_seconds{instance="a", set="web"}', values: 0+60x20 0+60x20}
  promql_expr_test:
  - {expr: 'count_over_time(ALERTS{alertstate="firing"}[45m])', eval_time: 44m, exp_samples: []}

- name: an outage counts only for a managed set that has been up before
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="a"}', values: 1x10}
  - {series: 'staticpod_set_condition{instance="a", set="web", condition="Available", status="false"}', values: 1x10}
  - {series: 'staticpod_set_condition{instance="a", set="new", condition="Available", status="false"}', values: 1x10}
  - {series: 'staticpod_set_condition{instance="a", set="gone", condition="Available", status="false"}', values: 1x10}
  - {series: 'staticpod_set_managed{instance="a", set="web"}', values: 1x10}
  - {series: 'staticpod_set_managed{instance="a", set="new"}', values: 1x10}
  - {series: 'staticpod_set_managed{instance="a", set="gone"}', values: 0x10}
  - {series: 'staticpod_set_stable_revision{instance="a", set="web"}', values: 3x10}
  - {series: 'staticpod_set_stable_revision{instance="a", set="new"}', values: 0x10}
  - {series: 'staticpod_set_stable_revision{instance="a", set="gone"}', values: 3x10}
  alert_rule_test:
  - {alertname: StaticPodSetUnavailable, eval_time: 4m}
  - alertname: StaticPodSetUnavailable
    eval_time: 6m
    exp_alerts:
    - exp_labels: {set: web, severity: critical}
      exp_annotations:
        summary: Too few of a set's static pods are ready.
        description: "Set web is below its minimum. Run: static-pod-operator status web"

- name: a halt is one alert through a change of leader, and ends with its set
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="a"}', values: 1x14 stale}
  - {series: 'staticpod_leader{instance="b"}', values: 0x15 1x20}
  - {series: 'staticpod_set_halted{instance="a", set="web"}', values: 1x14 stale}
  - {series: 'staticpod_set_halted{instance="b", set="web"}', values: _x16 1x8 stale}
  - {series: 'staticpod_set_managed{instance="a", set="web"}', values: 1x14 stale}
  - {series: 'staticpod_set_managed{instance="b", set="web"}', values: _x16 1x8 stale}
  - {series: 'staticpod_set_condition{instance="a", set="web", condition="Degraded", status="true"}', values: 1x14 stale}
  promql_expr_test:
  - expr: count by (alertname, set) (ALERTS{alertstate="firing"})
    eval_time: 14m
    exp_samples: &halted [{labels: '{alertname="StaticPodRolloutHalted", set="web"}', value: 1}]
  - {expr: 'count by (alertname, set) (ALERTS{alertstate="firing"})', eval_time: 15m, exp_samples: *halted}
  - {expr: 'count by (alertname, set) (ALERTS{alertstate="firing"})', eval_time: 17m, exp_samples: *halted}
  - {expr: ALERTS, eval_time: 28m, exp_samples: []}

- name: a certificate warns from its time until it is renewed, and a set without one never does
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="a"}', values: 1x30}
  - {series: 'staticpod_set_certificate_warning_timestamp_seconds{instance="a", set="etcd"}', values: 600x20 9000x10}
  - {series: 'staticpod_set_certificate_warning_timestamp_seconds{instance="a", set="web"}', values: 0x30}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 9m, exp_samples: []}
  - expr: count by (alertname, set) (ALERTS{alertstate="firing"})
    eval_time: 14m
    exp_samples: [{labels: '{alertname="StaticPodCertificateExpiring", set="etcd"}', value: 1}]
  - {expr: ALERTS, eval_time: 22m, exp_samples: []}

- name: lasting trouble of each other kind
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="a"}', values: 1x40}
  - {series: 'staticpod_set_condition{instance="a", set="web", condition="Degraded", status="true"}', values: 1x40}
  - {series: 'staticpod_object_condition{instance="a", name="api", condition="Degraded", status="true"}', values: 1x40}
  - {series: 'staticpod_object_condition{instance="a", name="fine", condition="Degraded", status="true"}', values: 0x40}
  - {series: 'staticpod_set_rollout_idle_seconds{instance="a", set="dns"}', values: 0+60x40}
  - {series: 'staticpod_reconciler_errors_total{instance="a", reconciler="r"}', values: 0+20x40}
  - {series: 'staticpod_watch_age_seconds{instance="a", resource="pods"}', values: 0+60x40}
  - {series: 'staticpod_watch_age_seconds{instance="a", resource="secrets"}', values: 0+60x40}
  - {series: 'staticpod_watch_errors_total{instance="b", resource="pods"}', values: 0+20x40}
  promql_expr_test:
  - expr: count by (alertname, set, name, reconciler, instance) (ALERTS{alertstate="firing"})
    eval_time: 39m
    exp_samples:
    - {labels: '{alertname="StaticPodSetDegraded", set="web"}', value: 1}
    - {labels: '{alertname="StaticPodRolloutStalled", set="dns"}', value: 1}
    - {labels: '{alertname="StaticPodObjectDegraded", name="api"}', value: 1}
    - {labels: '{alertname="StaticPodOperatorRequestsFailing", reconciler="r"}', value: 1}
    - {labels: '{alertname="StaticPodOperatorWatchStale", instance="a"}', value: 1}
    - {labels: '{alertname="StaticPodOperatorWatchStale", instance="b"}', value: 1}

- name: standbys alone, and then no replica at all
  interval: 1m
  input_series:
  - {series: 'staticpod_leader{instance="b"}', values: 0x12 stale}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 11m
    exp_samples: &leaderless [{labels: '{alertname="StaticPodOperatorHasNoLeader"}', value: 1}]
  - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: *leaderless}
