{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "berth.labels" -}}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ .Release.Name }}
{{ include "berth.labels" . }}
{{- end }}

{{- define "berth.hasWebhook" -}}
{{ if and .Values.webhook.enabled (not .Values.observe) }}true{{ end }}
{{- end }}

{{- define "berth.namespacedMetadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "berth.metadata" . }}
{{- end }}

{{- define "berth.hasTasks" -}}
{{ if and .Values.tasks.enabled (not .Values.observe) }}true{{ end }}
{{- end }}

{{- define "berth.logStore" -}}
{{- $logs := default dict .Values.tasks.logs }}
{{- if and $logs.claim $logs.bucket }}
{{- fail "give only one of tasks.logs.claim and tasks.logs.bucket" }}
{{- else if not (include "berth.hasTasks" .) }}
{{- else if $logs.claim }}/logs
{{- else if $logs.bucket }}s3://{{ trimPrefix "s3://" $logs.bucket }}
{{- end }}
{{- end }}
