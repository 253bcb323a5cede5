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
