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
  - {apiGroups: [berth.dev], resources: [tasks{{ if eq $role "view" }}, taskrecords{{ end }}], verbs: {{ $verbs }}}
{{- end }}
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
    {{- $uses := dict "pods" "template" "services" "template" "configmaps" "files,entrypoint" "statefulsets" "manager" }}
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
