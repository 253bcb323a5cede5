apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: logs}
spec:
  plugin: {bundled: sidecar}
  settings:
    sidecars:
      - container:
          name: ship
          image: busybox
          command: [sh, -c, 'echo "shipping the logs of $HOSTNAME"; exec sleep 3600']
        volumes: [{name: logs, emptyDir: {}}]
        mounts: [{name: logs, mountPath: /var/log/app}]
        env: [{name: LOG_FORMAT, value: json}]
---
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: sizes}
spec:
  plugin: {bundled: resources}
  settings:
    defaults: {cpu: 100m, memory: 64Mi}
    caps: {cpu: 2}
---
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: rules}
spec:
  plugin: {bundled: guardrails}
  settings: {requiredLabels: [team]}
---
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: placement}
spec:
  plugin: {bundled: binpack}
