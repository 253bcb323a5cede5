{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ .Release.Name }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "berth.namespacedMetadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "berth.metadata" . }}
{{- end }}
