{{- $prometheus := ternary .Values.prometheus dict (and (not .Values.observe) (not (empty .Values.prometheus.url))) }}
{{- if and $prometheus.tokenSecret $prometheus.basicAuthSecret }}
{{- fail "give only one of prometheus.tokenSecret and prometheus.basicAuthSecret" }}
{{- end }}
{{- $logs := ternary .Values.tasks.logs dict (not (empty (include "berth.logStore" .))) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.namespacedMetadata" . | nindent 2 }}
spec:
  replicas: {{ ternary 1 .Values.replicas .Values.observe }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      # These are read at the start, so a change must replace the pods.
      annotations:
        berth.dev/keys: {{ toJson .Values.plugins.keys | sha256sum | quote }}
        {{- with (.Values.workloads).kinds }}
        berth.dev/workload-kinds: {{ toJson . | sha256sum | quote }}
        {{- end }}
        {{- with $prometheus.ca }}
        berth.dev/prometheus-ca: {{ sha256sum . | quote }}
        {{- end }}
      labels:
        {{- include "berth.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- if $logs.claim }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --in-cluster
            - --log-json
            - --listen=0.0.0.0:8080
            - --system-namespace={{ .Release.Namespace }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- if hasKey .Values "provisioningClass" }}
            - --provisioning-class={{ .Values.provisioningClass }}
            {{- end }}
            {{- range .Values.schedulerAliases }}
            - --scheduler-alias={{ . }}
            {{- end }}
            {{- if eq (toString (.Values.workloads).inferGangs) "false" }}
            - --infer-gangs=false
            {{- end }}
            {{- if (.Values.workloads).kinds }}
            - --workload-kinds=/trust/workload-kinds.json
            {{- end }}
            {{- if .Values.observe }}
            - --observe
            {{- end }}
            {{- with $prometheus.url }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- if $prometheus.tokenSecret }}
            - --prometheus-token-file=/prometheus-auth/token
            {{- end }}
            {{- if $prometheus.basicAuthSecret }}
            - --prometheus-username=$(PROMETHEUS_USERNAME)
            - --prometheus-password-file=/prometheus-auth/password
            {{- end }}
            {{- range $name, $value := $prometheus.headers }}
            {{- /* Helm reads a numeric tenant as a float, which would print with an exponent. */}}
            - {{ printf "--prometheus-header=%s: %s" $name (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
            {{- if $prometheus.headersSecret }}
            - --prometheus-headers-file=/prometheus-headers/headers
            {{- end }}
            {{- if $prometheus.ca }}
            - --prometheus-ca-file=/trust/prometheus-ca.crt
            {{- end }}
            {{- if include "berth.hasWebhook" . }}
            - --webhook-listen=0.0.0.0:8443
            - --webhook-service={{ .Release.Name }}
            {{- range .Values.webhook.exemptNamespaces }}
            - --exempt-namespace={{ . }}
            {{- end }}
            {{- if .Values.webhook.certSecret }}
            - --webhook-cert-dir=/tls
            {{- end }}
            {{- end }}
            {{- range .Values.plugins.sources }}
            - {{ printf "--plugin-source=%s" . | quote }}
            {{- end }}
            {{- if .Values.plugins.pullSecret }}
            - --registry-config=/registry/.dockerconfigjson
            {{- end }}
            {{- if .Values.plugins.ca }}
            - --registry-ca-file=/trust/ca.crt
            {{- end }}
            {{- range $number, $_ := .Values.plugins.keys }}
            - --plugin-key=/trust/{{ $number }}.pub
            {{- end }}
            - --tasks={{ .Values.tasks.enabled }}
            - --notify-format={{ .Values.tasks.notifyFormat }}
            {{- with include "berth.logStore" . }}
            - {{ printf "--logs-store=%s" . | quote }}
            {{- end }}
            {{- range $flag, $field := dict "s3-endpoint" "endpoint" "s3-region" "region" "max-age" "maxAge" "rank-size" "rankSize" "namespace-size" "namespaceSize" }}
            {{- with get $logs $field }}
            - {{ printf "--logs-%s=%v" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range $flag, $field := dict "user" "userLabels" "owners" "ownersLabels" "workflow" "workflowLabels" }}
            {{- range default list (get $.Values.tasks $field) }}
            - {{ printf "--%s-label=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: BERTH_DATA_DIR, value: /data}
            - {name: BERTH_OWN_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with $prometheus.basicAuthSecret }}
            - {name: PROMETHEUS_USERNAME, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username}}}
            {{- end }}
            {{- with .Values.tasks.notifySecret }}
            - {name: BERTH_NOTIFY_URL, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}}
            - {name: BERTH_NOTIFY_ADMIN_URL, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: adminUrl, optional: true}}}
            {{- end }}
          {{- with $logs.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: 8443}
          # The API server goes on calling a replica for a moment after it has left the Service.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: trust, mountPath: /trust, readOnly: true}
            {{- if $logs.claim }}
            - {name: logs, mountPath: /logs}
            {{- end }}
            {{- if .Values.plugins.pullSecret }}
            - {name: registry, mountPath: /registry, readOnly: true}
            {{- end }}
            {{- if .Values.webhook.certSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if or $prometheus.tokenSecret $prometheus.basicAuthSecret }}
            - {name: prometheus-auth, mountPath: /prometheus-auth, readOnly: true}
            {{- end }}
            {{- if $prometheus.headersSecret }}
            - {name: prometheus-headers, mountPath: /prometheus-headers, readOnly: true}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: trust, configMap: {name: {{ .Release.Name }}-trust}}
        {{- with $logs.claim }}
        - {name: logs, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.plugins.pullSecret }}
        - {name: registry, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with or $prometheus.tokenSecret $prometheus.basicAuthSecret }}
        - {name: prometheus-auth, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $prometheus.headersSecret }}
        - {name: prometheus-headers, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.webhook.certSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.namespacedMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.namespacedMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-trust, namespace: {{ .Release.Namespace }}}
data:
  ca.crt: {{ quote .Values.plugins.ca }}
  {{- with $prometheus.ca }}
  prometheus-ca.crt: {{ quote . }}
  {{- end }}
  {{- with (.Values.workloads).kinds }}
  workload-kinds.json: {{ toJson . | quote }}
  {{- end }}
  {{- range $number, $key := .Values.plugins.keys }}
  {{ $number }}.pub: {{ quote $key }}
  {{- end }}
