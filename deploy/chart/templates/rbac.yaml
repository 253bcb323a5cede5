apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.namespacedMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [clusterpolicies, overrides, policies, tenants]
    verbs: [list, watch]
  # To check that a pod which names a DaemonSet as its owner really is one's.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  # For the facts that policies declare, and for pushed plugins.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  {{- if not .Values.observe }}
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [get]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  # For the bill and its prices, and to carry a user from a workload to its pods.
  - {apiGroups: [berth.dev], resources: [usageledgers], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [berth.dev], resources: [accelerators], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [usageprofiles], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  # To undo a gang's unfinished start, and to keep autoscalers off held nodes.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups, podgroups/status]
    verbs: [list, watch, patch]
  # To tell whose a PodGroup is before it has pods.
  - {apiGroups: [kubeflow.org], resources: [jaxjobs, paddlejobs, xgboostjobs], verbs: [get]}
  # The gangs that other schedulers' objects declare.
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, priorityclasses, workloads], verbs: [list, watch]}
  - {apiGroups: [scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  # To ask Cluster Autoscaler for all of a gang's nodes at once.
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, create, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, delete]}
  # The workloads that gangs are inferred from.
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs, tfjobs], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, watch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  {{- range (.Values.workloads).kinds }}
  - apiGroups: [{{ .apiVersion | splitList "/" | first | quote }}]
    resources: [{{ default (printf "%ss" (lower .kind)) .plural | quote }}]
    verbs: [get, list, watch]
  {{- end }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, patch]}
  # To allocate devices. berth creates a claim for a pod whose extended resources a DRA driver serves.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding, resourceclaims/status], verbs: [patch]}
  - {apiGroups: [berth.dev], resources: [overrides], verbs: [get, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To resize running pods, and to leave alone what an autoscaler goes by.
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
  # To audit further kinds, and to report what the audit finds.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  {{- range (.Values.audit).rules }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [list]}
  {{- end }}
  - {apiGroups: [wgpolicyk8s.io], resources: [clusterpolicyreports, policyreports], verbs: [list, create, patch, delete]}
  - {apiGroups: [berth.dev], resources: [policyexceptions, reservations], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [clusterpolicies/status, policies/status, reservations/status, tenants/status], verbs: [patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- if include "berth.hasTasks" . }}
  - {apiGroups: [berth.dev], resources: [tasks], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [berth.dev], resources: [teamalgorithms, teamdatasets], verbs: [list]}
  - {apiGroups: [berth.dev], resources: [accelerators, algorithms, datasets, images, memberclusters, privacybudgets], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [creditledgers, privacyledgers], verbs: [get, list, create, patch]}
  - {apiGroups: [berth.dev], resources: [logrequests], verbs: [get, list, watch, delete]}
  - apiGroups: [berth.dev]
    resources: [accelerators/status, logrequests/status, memberclusters/status, privacybudgets/status, tasks/status]
    verbs: [patch]
  # To let a pod start once its privacy budget is charged, and to end one that must stay for its log.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  # Some clusters ask for this of whoever makes a Task an object's owner.
  - {apiGroups: [berth.dev], resources: [tasks/finalizers], verbs: [update]}
  - {apiGroups: [berth.dev], resources: [managertemplates], verbs: [get]}
  - {apiGroups: [berth.dev], resources: [taskrecords], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps, pods, services], verbs: [get, create, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [create, delete]}
  {{- end }}
  {{- if include "berth.logStore" . }}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  {{- if include "berth.hasWebhook" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ quote .Values.schedulerName }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.namespacedMetadata" . | nindent 2 }}
rules:
  {{- if not .Values.observe }}
  # To keep pinned plugins and the places that are held for moved pods, and to collect unused plugins.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list, patch, delete]}
  # For the pods that hold shared GPUs, and those that show autoscalers the demand for them.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .Values.schedulerName }}]
    verbs: [get, update, patch]
  {{- end }}
  {{- if include "berth.hasTasks" . }}
  # For members' kubeconfigs.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  {{- end }}
  {{- if include "berth.hasWebhook" . }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Values.schedulerName }}-webhook, {{ .Values.schedulerName }}-requesters], verbs: [get, update]}
  {{- end }}
---
# Whoever may view a namespace may see its policies and its sizing advice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-view
  {{- include "berth.labels" . | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [berth.dev], resources: [policies, usageprofiles], verbs: [get, list, watch]}
---
# To bind to whoever may see all of the dashboard.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-dashboard
  {{- include "berth.labels" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, pods/log], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs, tfjobs], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list]}
  - {apiGroups: [scheduling.run.ai, scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list]}
  {{- range (.Values.workloads).kinds }}
  - apiGroups: [{{ .apiVersion | splitList "/" | first | quote }}]
    resources: [{{ default (printf "%ss" (lower .kind)) .plural | quote }}]
    verbs: [list]
  {{- end }}
  - apiGroups: [berth.dev]
    resources: [clusterpolicies, creditledgers, policies, privacybudgets, taskrecords, tasks, tenants, usageledgers, usageprofiles]
    verbs: [get, list]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include (ternary "berth.namespacedMetadata" "berth.metadata" (eq $kind "Role")) $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
