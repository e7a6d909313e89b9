- alert: FlotillaPeerLost
  # Only the leader writes, so a standby that still reaches the peer is no help.
  expr: >-
    max by (job, peer) (flotilla_peer_connected{$JOB}) == 0
    or max by (job, peer) (flotilla_peer_connected{$JOB} == 0 and on (job, instance) flotilla_leader{$JOB} == 1)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: "The exports of the peer {{ $labels.peer }} cannot be read, so its endpoints are out of date."
- alert: FlotillaPeerTokenExpiring
  expr: min by (job, peer) (flotilla_peer_token_expiry_timestamp_seconds{$JOB}) - time() < 7 * 86400
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "The token for the peer {{ $labels.peer }} expires within a week."
- alert: FlotillaExportConflict
  expr: max by (job, namespace, name, reason) (flotilla_service_export_conflict{$JOB})
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "The exports of {{ $labels.namespace }}/{{ $labels.name }} disagree: {{ $labels.reason }}."
