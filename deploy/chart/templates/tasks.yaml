{{- if include "berth.hasTasks" . }}
# Whoever may edit a namespace may run Tasks in it, and whoever may view it may see them.
{{- range $role, $verbs := dict "view" "[get, list, watch]" "edit" "[create, update, patch, delete, deletecollection]" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-tasks-{{ $role }}
  {{- include "berth.labels" $ | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [berth.dev], resources: [tasks, teamalgorithms, teamdatasets{{ if eq $role "view" }}, taskrecords, privacybudgets{{ end }}], verbs: {{ $verbs }}}
  {{- if eq $role "view" }}
  # By which kept logs, and those of a Task in a member cluster, are read.
  - {apiGroups: [berth.dev], resources: [logrequests], verbs: [create, get, delete]}
  {{- end }}
{{- end }}
{{- $reader := list "accelerators" "algorithms" "datasets" "images" "creditledgers" "memberclusters" "tenants" | join ", " }}
---
# To bind to whoever may see the catalogue, the members and all tenants' credit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-catalogue
  {{- include "berth.labels" . | nindent 2 }}
rules:
  - {apiGroups: [berth.dev], resources: [{{ $reader }}], verbs: [get, list]}
---
# To bind to the user by which another cluster's berth sends Tasks here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-member
  {{- include "berth.labels" . | nindent 2 }}
rules:
  - {apiGroups: [berth.dev], resources: [{{ $reader }}, teamalgorithms, teamdatasets], verbs: [list]}
  - {apiGroups: [berth.dev], resources: [logrequests], verbs: [create, get, delete]}
  - {apiGroups: [berth.dev], resources: [tasks], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # A Task's author must be allowed what it launches.
  - {apiGroups: [""], resources: [configmaps, pods, services], verbs: [create]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [create]}
---
# Keeps a Task from lending berth's rights to its author, also while the webhook is off or not yet registered.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-tasks
  {{- include "berth.labels" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [tasks]}
  matchConditions:
    - name: changes-the-spec
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  validations:
    {{- $ranks := "template,tops,accelerator,image,dataset,algorithm" }}
    {{- $uses := dict "pods" $ranks "services" $ranks "configmaps" "files,entrypoint,dataset,algorithm" "statefulsets" "manager" }}
    {{- range $resource, $fields := $uses }}
    - expression: >-
        {{ toJson (splitList "," $fields) }}.all(field, !(field in object.spec)) ||
        authorizer.group('{{ if eq $resource "statefulsets" }}apps{{ end }}').resource('{{ $resource }}').namespace(request.namespace).check('create').allowed()
      message: this Task launches {{ $resource }}, and you may not create them
    {{- end }}
    - expression: >-
        request.operation == 'CREATE' || [object.spec, oldObject.spec].all(spec, spec.all(field,
        field in ['suspend', 'stop', 'backoffLimit', 'cleanPodPolicy', 'activeDeadlineSeconds', 'ttlSecondsAfterFinished'] ||
        (field in object.spec && field in oldObject.spec && object.spec[field] == oldObject.spec[field])))
      message: that part of a Task cannot be changed; delete the Task first, or give this one another name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-tasks
  {{- include "berth.labels" . | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-tasks
  validationActions: [Deny]
{{- end }}
