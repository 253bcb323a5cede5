{{- if include "berth.hasWebhook" . }}
# berth fills these in. They are made here so that it needs no right to any others, and so that
# uninstalling it removes them.
{{- range $kind := list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $.Values.schedulerName }}
  {{- include "berth.labels" $ | nindent 2 }}
{{- end }}
---
# Its key signs the record of who asked for each pod.
apiVersion: v1
kind: Secret
metadata:
  namespace: {{ .Release.Namespace }}
  name: {{ .Values.schedulerName }}-requesters
  {{- include "berth.labels" . | nindent 2 }}
{{- if not .Values.webhook.certSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  namespace: {{ .Release.Namespace }}
  name: {{ .Values.schedulerName }}-webhook
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}
{{- end }}
