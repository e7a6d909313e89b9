# Each controller takes over another operator's API, so each is off until you enable it.

global:
  # Replaces image.registry, and the registries of NVIDIA's and Node Feature Discovery's default images.
  imageRegistry: ""

# Starts the names of the objects, in place of the release's name.
fullnameOverride: ""
# Labels for every object and pod of the chart.
commonLabels: {}

image:
  # Where the images are. Each is REGISTRY/flotilla-NAME:TAG.
  registry: localhost
  # The default is the chart's appVersion.
  tag: ""
  # Pins the image of a release with one controller, as in sha256:…. With several, give each its own.
  digest: ""
  # When the kubelet pulls a controller's image.
  pullPolicy: IfNotPresent
  # Names of Secrets for pulling the images.
  pullSecrets: []

crds:
  # False leaves the installed CRDs, such as an old operator's, as they are. The chart's are upgraded with it, and survive an uninstall.
  install: true

monitoring:
  serviceMonitor:
    # Makes a ServiceMonitor, which needs the Prometheus operator's CRDs.
    enabled: false
    # How often to scrape.
    interval: 30s
    # The labels that your Prometheus selects ServiceMonitors by.
    labels: {}
  prometheusRule:
    # Makes a PrometheusRule with the alerts, which needs the same CRDs.
    enabled: false
    # The labels that your Prometheus selects rules by.
    labels: {}
  dashboard:
    # Makes a ConfigMap with a dashboard, for Grafana's sidecar.
    enabled: false
    # The labels that the sidecar selects by.
    labels: {grafana_dashboard: "1"}

serving:
  # Runs models, notebooks and training jobs.
  enabled: false
  # The APIs to take over: serving (Overseer's), polyaxon (Polyaxon 2.12 and later) and operation (Polyaxon up to 2.11).
  # They select the CRDs and the rights too.
  kinds: [serving]
  # The image that downloads models. The default is kserve/storage-initializer:v0.20.0.
  modelImage: ""
  # The Prometheus that judges canaries. Whoever may edit a Serving can read any number in it.
  prometheus:
    # As in http://prometheus-operated.monitoring.svc:9090.
    url: ""
    # A bearer token, as {name: SECRET, key: KEY} in the release's namespace.
    token: {}
  # Where the polyaxon and operation APIs report their runs. The default of each host is localhost.
  polyaxon:
    # It is reached by HTTPS if its port is 443.
    api: {host: "", port: 8000}
    # The server that collects logs.
    streams: {host: "", port: 8000}
    # Hold each run until Polyaxon has had its logs call, or its last status and its notification.
    finalizers: {logs: false, status: false}
    # The token for Polyaxon's API, as {name: SECRET, key: KEY} in the release's namespace.
    authToken: {}
    # Polyaxon's internal token, in the same form.
    internalToken: {}
  # With two or more, the pods are spread over nodes and get a PodDisruptionBudget. One of them leads.
  replicas: 1
  # The namespaces to serve, which must exist. It then gets Roles there, and a ClusterRole only for what has no namespace. Empty is all.
  namespaces: []
  # A label selector for the resources to serve, as in tier=gold.
  selector: ""
  # Further flags.
  args: []
  # Further variables, in the form of a container's env.
  env: []
  # The container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  # Further labels for the pods.
  podLabels: {}
  # Annotations for the pods.
  podAnnotations: {}
  # The pods' priority class.
  priorityClassName: ""
  # Labels that the pods' nodes must have.
  nodeSelector: {}
  # The taints that the pods tolerate.
  tolerations: []
  # The pods' affinity.
  affinity: {}
  # Replaces the default spreading.
  topologySpreadConstraints: []
  image:
    # The default is flotilla-NAME. One that starts with a host is used as it is, and any other is under image.registry.
    repository: ""
    # Replaces image.tag and image.digest.
    tag: ""
    # Pins this controller's image, as in sha256:….
    digest: ""
  serviceAccount:
    # False binds the controller's roles to an account that exists.
    create: true
    # The default is the Deployment's name.
    name: ""
    # Annotations for an account that the chart makes.
    annotations: {}
  userRoles:
    # Lets Kubernetes' built-in view role read the controller's kinds.
    view: true
    # Lets the built-in edit and admin roles change them. Read what each kind allows its creator first.
    edit: false
  # Merged over the pod's security context, which has runAsNonRoot and the default seccomp profile. A null removes a field.
  podSecurityContext: {}
  # Merged over the container's, which drops all capabilities, forbids escalation and has a read-only root.
  securityContext: {}
  # Runs the pods in their node's network, which the Pod Security levels baseline and restricted refuse.
  hostNetwork: false
  # The ports to listen on. With hostNetwork, controllers that share a node need different ones.
  ports: {metrics: 8080, health: 8081}
  # The default is ClusterFirst, or with hostNetwork ClusterFirstWithHostNet.
  dnsPolicy: ""
  # The pods' further name servers, search domains and options.
  dnsConfig: {}
  # Further volumes for the pods.
  extraVolumes: []
  # Where the container mounts them.
  extraVolumeMounts: []
  networkPolicy:
    # Makes a NetworkPolicy that lets in only requests for metrics.
    enabled: false
    # The peers that may read the metrics. Empty is all.
    metricsFrom: []
    # Egress rules, which must cover the API server, DNS and whatever the controller probes or calls. Empty allows all.
    egress: []

# The other three have the same settings as serving, but for kinds, modelImage, prometheus and polyaxon.
externalService:
  # Puts health-checked Services in front of outside backends.
  enabled: false
  # Lets probes use the Secrets with the label flotilla.dev/probe-secret=true. RBAC cannot select by label, so this
  # grants the right to read every Secret in the namespaces that are served.
  probeSecrets: false
  replicas: 1
  namespaces: []
  selector: ""
  args: []
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  image:
    repository: ""
    tag: ""
    digest: ""
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  userRoles:
    # It is off here, as a probe's headers may hold tokens.
    view: false
    edit: false
  podSecurityContext: {}
  securityContext: {}
  hostNetwork: false
  ports: {metrics: 8080, health: 8081}
  dnsPolicy: ""
  dnsConfig: {}
  extraVolumes: []
  extraVolumeMounts: []
  networkPolicy:
    enabled: false
    metricsFrom: []
    egress: []

serviceImport:
  # Routes to other clusters' services.
  enabled: false
  # The API to serve: kubeslice, or mcs for multicluster.x-k8s.io, whose CRDs you install yourself.
  api: kubeslice
  # Required with mcs: one DNS label, by which all peers know this cluster. It and the next six values count only with mcs.
  clusterName: ""
  # The namespace of the peers' Secrets. The controller may read every Secret in it, so keep it for this alone.
  peersNamespace: flotilla-peers
  # Makes that namespace, unless it is the release's. It survives an uninstall.
  createPeersNamespace: true
  # Makes the read-only ServiceAccount with which peers read this cluster.
  createPeerAccount: true
  # How long a peer may be out of contact before its endpoints become the last resort.
  peerGrace: 60s
  # How long before they are removed. 0 is never.
  peerExpiry: 1h
  # The IP families of this cluster's Services, in the order of preference.
  ipFamilies: [IPv4]
  replicas: 1
  namespaces: []
  selector: ""
  args: []
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  image:
    repository: ""
    tag: ""
    digest: ""
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  userRoles:
    view: true
    edit: false
  podSecurityContext: {}
  securityContext: {}
  hostNetwork: false
  ports: {metrics: 8080, health: 8081}
  dnsPolicy: ""
  dnsConfig: {}
  extraVolumes: []
  extraVolumeMounts: []
  networkPolicy:
    enabled: false
    metricsFrom: []
    egress: []

# Its operands run in the release's namespace, which must allow privileged pods. It takes no namespaces or selector.
gpuClusterPolicy:
  # Deploys NVIDIA's GPU stack.
  enabled: false
  replicas: 1
  args: []
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  # A driver upgrade stops halfway while this pod cannot run.
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  # The chart adds those for a cordoned node and for a node in a driver upgrade.
  tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}, {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  affinity: {}
  topologySpreadConstraints: []
  image:
    repository: ""
    tag: ""
    digest: ""
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  userRoles:
    view: true
    edit: false
  podSecurityContext: {}
  securityContext: {}
  hostNetwork: false
  ports: {metrics: 8080, health: 8081}
  dnsPolicy: ""
  dnsConfig: {}
  extraVolumes: []
  extraVolumeMounts: []
  networkPolicy:
    enabled: false
    metricsFrom: []
    egress: []
  # From Kubernetes 1.30 on, refuses to delete an NVIDIADriver or a GPUCluster in the foreground, which would not wait for GPU pods.
  refuseForegroundDeletion: true
  policy:
    # Makes the ClusterPolicy, and brings Node Feature Discovery. Helm never deletes that policy.
    create: false
    # The name of the ClusterPolicy.
    name: cluster-policy
    # Starts from the images and settings of NVIDIA's gpu-operator 26.7.0. False starts from nothing.
    defaults: true
    # Any fields of the ClusterPolicy's spec. They are merged over the defaults, and the options below over them.
    spec: {}
    driver:
      # False if the nodes have a driver already. It is on unless set.
      enabled: null
      # The driver's version, or for a precompiled one its branch. Set it, so that a newer chart does not upgrade your drivers.
      version: null
      # Uses images with a driver that was built for the node's kernel. It is off unless set.
      usePrecompiled: null
      # One of auto, open and proprietary. It is auto unless set.
      kernelModuleType: null
      upgradePolicy:
        # Moves the nodes to a changed driver, evicting their GPU pods. It is on unless set.
        autoUpgrade: null
        # How many nodes are upgraded at once. It is 1 unless set.
        maxParallelUpgrades: null
    toolkit:
      # False if the nodes have NVIDIA's container toolkit already. It is on unless set.
      enabled: null
    mig:
      # One of none, single and mixed. It is single unless set.
      strategy: null
    devicePlugin:
      config:
        # A ConfigMap in the release's namespace with settings for time-slicing or MPS.
        name: null
        # The key of that ConfigMap for the nodes that choose none.
        default: null
    dcgmExporter:
      # Exports the GPUs' metrics. It is on unless set.
      enabled: null
  nfd:
    # False if the cluster has Node Feature Discovery already. Without policy.create, the chart installs none.
    enabled: true
    image:
      # A repository that starts with a host is used as it is. Any other is in registry.k8s.io, or in global.imageRegistry.
      repository: nfd/node-feature-discovery
      # The templates need 0.19 or later.
      tag: v0.19.0
      # Pins the image, as in sha256:….
      digest: ""
    master:
      # The master has the GPU controller's priority class, node selector and tolerations.
      resources:
        requests: {cpu: 20m, memory: 64Mi}
        limits: {memory: 1Gi}
    worker:
      # Merged over the chart's configuration of the worker, which is in files/gpu/nfd-worker.yaml.
      config: {}
      # The container's requests and limits.
      resources:
        requests: {cpu: 5m, memory: 64Mi}
        limits: {memory: 256Mi}
      # The pods' priority class.
      priorityClassName: system-node-critical
      # Labels that a node must have to be looked at, beside being a Linux node.
      nodeSelector: {}
      # The taints to tolerate, which are all by default.
      tolerations: [{operator: Exists}]
