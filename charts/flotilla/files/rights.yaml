# The rights of each API that a controller can serve, by where they apply:
#   served    the namespaces in `namespaces`, or the whole cluster if that is empty
#   cluster   kinds that have no namespace
#   release   the release's namespace
#   fixed     named namespaces. Those under `whenScoped` are needed only once `served` no longer covers them
#   crds      the CRDs that it follows, by name
#
# The finalizers subresource is needed to set blockOwnerDeletion where the API server enforces that, as OpenShift's does.

serving:
  crds:
    - servings.overseer.quanxiang.cloud.io
    - gateways.gateway.networking.k8s.io
    - httproutes.gateway.networking.k8s.io
    - services.serving.knative.dev
    - virtualservices.networking.istio.io
  served:
    # patch is to remove the annotation that promotes a canary.
    - {apiGroups: [overseer.quanxiang.cloud.io], resources: [servings], verbs: [get, list, watch, patch]}
    - {apiGroups: [overseer.quanxiang.cloud.io], resources: [servings/status], verbs: [patch]}
    - {apiGroups: [overseer.quanxiang.cloud.io], resources: [servings/finalizers], verbs: [update]}
    - &deployments {apiGroups: [apps], resources: [deployments], verbs: &own [get, list, watch, create, patch, delete]}
    - &services {apiGroups: [""], resources: [services], verbs: *own}
    - {apiGroups: [serving.knative.dev], resources: [services], verbs: *own}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *own}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *own}
    - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: *own}
    - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: *own}
    # To store the stable templates.
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: *own}
    # To label running pods in place, which restarts none.
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, patch]}
    # To tell whether the URL begins with https.
    - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [list, watch]}
    # To say why pods fail.
    - &diagnosis {apiGroups: [""], resources: [events, pods], verbs: &read [get, list, watch]}
    # To label running pods, and to take over and then remove the bare pod that Overseer made.
    - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
    - &events {apiGroups: [""], resources: [events], verbs: [get, create, patch]}

operation:
  crds:
    - operations.core.polyaxon.com
    - mpijobs.kubeflow.org
    - mxjobs.kubeflow.org
    - paddlejobs.kubeflow.org
    - pytorchjobs.kubeflow.org
    - tfjobs.kubeflow.org
    - xgboostjobs.kubeflow.org
    - virtualservices.networking.istio.io
  served:
    # patch is for the finalizers and the record of calls, and delete for the TTL.
    - {apiGroups: [core.polyaxon.com], resources: [operations], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [core.polyaxon.com], resources: [operations/status], verbs: [patch]}
    - {apiGroups: [core.polyaxon.com], resources: [operations/finalizers], verbs: [update]}
    - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: *own}
    - {apiGroups: [batch], resources: [jobs], verbs: *own}
    - {apiGroups: [kubeflow.org], resources: [mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: *own}
    # To leave an autoscaled Deployment's count alone.
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
    - *diagnosis
    - *deployments
    - *services
    - *events

external-service:
  crds: [externalservices.eso.crowdfox.com, httproutes.gateway.networking.k8s.io]
  cluster:
    # To refuse the cluster's own addresses as backends.
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
    - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  served:
    - {apiGroups: [eso.crowdfox.com], resources: [externalservices], verbs: *read}
    - {apiGroups: [eso.crowdfox.com], resources: [externalservices/status], verbs: [patch]}
    - {apiGroups: [eso.crowdfox.com], resources: [externalservices/finalizers], verbs: [update]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: *own}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: *own}
    - {apiGroups: [""], resources: [endpoints], verbs: *own}
    - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: *own}
    - *services
    - *events

service-import:
  crds:
    - serviceimports.networking.kubeslice.io
    - slices.networking.kubeslice.io
    - destinationrules.networking.istio.io
    - serviceentries.networking.istio.io
    - virtualservices.networking.istio.io
  served:
    # patch is for the finalizer.
    - {apiGroups: [networking.kubeslice.io], resources: [serviceimports], verbs: [get, list, watch, patch]}
    - {apiGroups: [networking.kubeslice.io], resources: [serviceimports/status], verbs: [patch]}
    - {apiGroups: [networking.kubeslice.io], resources: [serviceimports/finalizers], verbs: [update]}
    - &istio {apiGroups: [networking.istio.io], resources: [destinationrules, serviceentries, virtualservices], verbs: *own}
    - *services
    - *events
  whenScoped:
    kubeslice-system:
      - {apiGroups: [networking.kubeslice.io], resources: [slices], verbs: *read}
      # To see which ports the egress gateway has.
      - {apiGroups: [""], resources: [services], verbs: *read}
      - *istio

gpu-cluster-policy:
  crds:
    - clusterpolicies.nvidia.com
    - clusterversions.config.openshift.io
    - gpuclusters.nvidia.com
    - servicemonitors.monitoring.coreos.com
  cluster:
    - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: *read}
    - {apiGroups: [nvidia.com], resources: [clusterpolicies/status], verbs: [patch]}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *own}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: *own}
    # To refuse what it does not support.
    - {apiGroups: [nvidia.com], resources: [gpuclusters], verbs: [list, watch]}
    - {apiGroups: [config.openshift.io], resources: [clusterversions], verbs: *read}
    # For psa.enabled.
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    # To tell which pods a driver upgrade has to evict, and when it may.
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: *read}
    # From here on: what it grants to the operands. It has neither escalate nor bind, so it must hold all of that itself.
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, update]}
    - {apiGroups: [""], resources: [pods], verbs: *read}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
    - apiGroups: [nvidia.com]
      resources: [clusterpolicies/finalizers, nvidiadrivers/finalizers]
      verbs: &everything [get, list, watch, create, update, patch, delete]
  release:
    - {apiGroups: [""], resources: [serviceaccounts, services], verbs: *own}
    - {apiGroups: [apps], resources: [daemonsets], verbs: *own}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: *own}
    - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors], verbs: *own}
    # To tell which driver a pod runs.
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
    # To see that the Secrets which the driver mounts exist. It asks only for metadata.
    - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
    # For psa.enabled. In a Role, this covers only the Role's own namespace.
    - {apiGroups: [""], resources: [namespaces], verbs: [get, patch]}
    # To learn why an operand's pods are refused.
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
    # From here on: what it grants to the operands.
    - {apiGroups: [""], resources: [configmaps, pods], verbs: *everything}
    - {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [get, list, watch, create, update]}
    - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: [use]}
  fixed:
    # Where the Events of an object without a namespace go.
    default: [*events]
