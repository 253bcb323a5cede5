{{- if not .Values.observe }}
# A leader that was paused can wake and send a bind that it decided on long ago. This turns it away.
# It outlives the release: an API server that once stops watching Leases for a policy keeps its old
# copy of them, and after a reinstall would turn every bind away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
  matchConditions:
    - name: from-berth
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  validations:
    - expression: object.metadata.?annotations[?'berth.dev/bound-by'].orValue('nobody') == params.spec.?holderIdentity.orValue('')
      message: only the holder of berth's Lease may bind pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
  paramRef:
    name: {{ .Values.schedulerName }}
    namespace: {{ .Release.Namespace }}
    # Deny would stop every scheduler's binds while there is no Lease, and so berth's own pods too.
    parameterNotFoundAction: Allow
{{- end }}
