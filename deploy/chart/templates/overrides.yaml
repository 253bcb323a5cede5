# An override says who gave it, and this keeps that true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ .Release.Name }}-overrides}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [overrides]}
  validations:
    - expression: object.spec.by == request.userInfo.username || (oldObject != null && object.spec == oldObject.spec)
      message: spec.by must be your own user name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ .Release.Name }}-overrides}
spec:
  policyName: {{ .Release.Name }}-overrides
  validationActions: [Deny]
