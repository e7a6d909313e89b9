# The values with which the release is installed.
installed:
  monitoring:
    serviceMonitor: {enabled: true}
    prometheusRule: {enabled: true}
    dashboard: {enabled: true}
  serving:
    enabled: true
    kinds: [serving, operation]
    args: [--operation-routes, --polyaxon-patience=1m, --zap-log-level=info, --zap-time-encoding=epoch]
  externalService:
    enabled: true
    selector: tier!=other
    args: [--allow-cidr=10.77.0.0/16, --deny-cidr=10.77.9.0/24, --log-level=info]
  serviceImport:
    enabled: true
    namespaces: [default]
    args: [--routing=weighted, --leader-lease-renew-deadline=30s]
  gpuClusterPolicy:
    enabled: true
    env: [{name: FLOTILLA_GPU_LABEL_GRACE, value: 1m}]

# Each value of the release's chart, set so that it shows in what is rendered.
every:
  image: {registry: registry.example.com, tag: pinned, pullPolicy: Always, pullSecrets: [pull]}
  crds: {install: false}
  monitoring:
    serviceMonitor: {enabled: true, interval: 17s, labels: {monitor: a}}
    prometheusRule: {enabled: true, labels: {rule: a}}
    dashboard: {enabled: true, labels: {grafana_dashboard: "2"}}
  gpuClusterPolicy: &common
    enabled: true
    replicas: 3
    args: [--log-level=debug]
    env: [{name: FLOTILLA_LOG_FORMAT, value: text}]
    resources: {requests: {cpu: 11m, memory: 33Mi}, limits: {memory: 333Mi}}
    podLabels: {team: a}
    podAnnotations: {note: a}
    priorityClassName: high
    nodeSelector: {pool: a}
    tolerations: [{key: dedicated, operator: Exists}]
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]
    topologySpreadConstraints: [{topologyKey: zone, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}]
  externalService: &scoped
    <<: *common
    namespaces: [first, second]
    selector: tier=gold
  serviceImport: *scoped
  serving:
    <<: *scoped
    kinds: [operation]
    polyaxon:
      api: {host: api.example.com, port: 443}
      streams: {host: streams.example.com, port: 8001}
      finalizers: {logs: true, status: true}
      authToken: {name: auth, key: token}
      internalToken: {name: internal, key: secret}
