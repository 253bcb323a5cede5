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
{{- if not .Values.webhook.enabled }}
---
# In place of the webhook, which keeps a Task from lending berth's rights to its author.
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
    {{- range $resource, $group := dict "pods" "" "services" "" "configmaps" "" "statefulsets" "apps" }}
    - expression: authorizer.group('{{ $group }}').resource('{{ $resource }}').namespace(request.namespace).check('create').allowed()
      message: a Task may launch {{ $resource }}, and you may not create them
    {{- end }}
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
{{- end }}
