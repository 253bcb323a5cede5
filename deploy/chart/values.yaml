image:
  # Built from deploy/Dockerfile, and pushed where your nodes can pull it.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The schedulerName of the pods that berth places.
schedulerName: berth
replicas: 2

# A trial: one replica with read access only, which journals what it would have done.
observe: false

# More flags for `berth serve`, such as --plugin-memory=256Mi.
extraArgs: []

resources:
  requests: {cpu: 200m, memory: 256Mi}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
