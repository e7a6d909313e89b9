# For promtool. Each sample is a minute, and time starts at 0.
rule_files: [rules.json]
tests:
  - interval: 1m
    input_series:
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", peer="east"}', values: 1x4 0x5 1x20}
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", peer="north"}', values: 1x6 0 1x20}
      - {series: 'flotilla_peer_token_expiry_timestamp_seconds{job="flotilla-service-import", peer="east"}', values: 86400x30}
      - {series: 'flotilla_peer_token_expiry_timestamp_seconds{job="flotilla-service-import", peer="north"}', values: 864000x30}
      - {series: 'flotilla_service_export_conflict{job="flotilla-service-import", namespace="a", name="web", reason="PortConflict"}', values: 1x20 stale}
    alert_rule_test:
      - {alertname: FlotillaPeerLost, eval_time: 6m}
      - alertname: FlotillaPeerLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: flotilla-service-import, peer: east}
            exp_annotations: {summary: "The exports of the peer east cannot be read, so its endpoints are out of date."}
      - {alertname: FlotillaPeerLost, eval_time: 13m}
      - alertname: FlotillaPeerTokenExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: flotilla-service-import, peer: east}
            exp_annotations: {summary: The token for the peer east expires within a week.}
      - {alertname: FlotillaExportConflict, eval_time: 14m}
      - alertname: FlotillaExportConflict
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: flotilla-service-import, namespace: a, name: web, reason: PortConflict}
            exp_annotations: {summary: "The exports of a/web disagree: PortConflict."}
      - {alertname: FlotillaExportConflict, eval_time: 25m}
  - interval: 1m
    input_series:
      - {series: 'flotilla_leader{job="flotilla-service-import", instance="leader"}', values: 1x5}
      - {series: 'flotilla_leader{job="flotilla-service-import", instance="standby"}', values: 0x5}
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", instance="leader", peer="east"}', values: 0x5}
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", instance="standby", peer="east"}', values: 1x5}
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", instance="leader", peer="north"}', values: 1x5}
      - {series: 'flotilla_peer_connected{job="flotilla-service-import", instance="standby", peer="north"}', values: 0x5}
    alert_rule_test:
      - alertname: FlotillaPeerLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: flotilla-service-import, peer: east}
            exp_annotations: {summary: "The exports of the peer east cannot be read, so its endpoints are out of date."}
