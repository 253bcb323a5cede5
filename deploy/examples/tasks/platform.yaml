# Defaults for NCCL, which a Task's own values go before.
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: nccl}
spec:
  plugin: {bundled: env}
  match: {podSelector: {matchLabels: {berth.dev/framework: PyTorch}}}
  settings:
    env: {NCCL_DEBUG: WARN, NCCL_SOCKET_IFNAME: ^docker, TORCH_NCCL_ASYNC_ERROR_HANDLING: 1}
---
apiVersion: berth.dev/v1
kind: ManagerTemplate
metadata: {name: watcher}
spec:
  logFolder: /tmp/berth-managers
  flagLabels: [kubernetes.io/arch]
  template:
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      terminationGracePeriodSeconds: 1
      containers:
        - name: watcher
          image: busybox:1.36
          command: [sh, -c, 'echo "$BERTH_TASK runs on $BERTH_NODES" >> "$BERTH_LOG_FOLDER/log"; sleep 86400']
          resources: {requests: {cpu: 10m}}
