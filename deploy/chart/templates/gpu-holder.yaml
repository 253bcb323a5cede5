{{- if not .Values.observe }}
{{- $image := printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
# The pod that takes one whole GPU for the pods that share it. berth adds its node and its GPU.
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ .Values.schedulerName }}-gpu-holder
  namespace: {{ .Release.Namespace }}
  {{- include "berth.labels" . | nindent 2 }}
template:
  spec:
    # Neither a scheduler nor a kubelet may push it out from under its shares.
    priorityClassName: {{ .Values.priorityClassName | quote }}
    tolerations: [{operator: Exists}]
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    initContainers:
      - name: report
        image: {{ quote $image }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [berth, hold-gpu, --report=/dev/termination-log]
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext: {{ toJson $confined }}
    containers:
      - name: hold
        image: {{ quote $image }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [berth, hold-gpu]
        securityContext: {{ toJson $confined }}
{{- end }}
