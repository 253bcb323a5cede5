{{- if not .Values.observe }}
# berth counts a bound pod's GPUs by these annotations, so its owner must not change them.
# berth itself writes them in the Binding, which is no update.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ .Release.Name }}-bound-pods}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: has-a-node
      expression: oldObject.spec.?nodeName.orValue('') != ''
  validations:
    - expression: >-
        ['berth.dev/gpus', 'berth.dev/gpu-indices', 'berth.dev/gpu-slots'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
      message: pods cannot change their GPUs once they have a node
    - expression: >-
        object.metadata.?annotations[?'berth.dev/time-limit'] == oldObject.metadata.?annotations[?'berth.dev/time-limit']
      message: pods cannot change their time limit once they have a node
    # berth resizes a pod by these, and writes them through the status subresource.
    - expression: >-
        ['berth.dev/asked', 'berth.dev/resize'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
      message: only berth changes its notes on a pod's size
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ .Release.Name }}-bound-pods}
spec:
  policyName: {{ .Release.Name }}-bound-pods
  validationActions: [Deny]
---
# A pod counts against its user's limit for as long as it has this record.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ .Release.Name }}-requesters}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  validations:
    - expression: >-
        ['berth.dev/requester', 'berth.dev/requester-proof'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
      message: the annotations that say who asked for a pod cannot be changed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ .Release.Name }}-requesters}
spec:
  policyName: {{ .Release.Name }}-requesters
  validationActions: [Deny]
{{- end }}
