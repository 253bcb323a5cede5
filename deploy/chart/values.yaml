image:
  # Built from deploy/Dockerfile, and pushed where your nodes can pull it.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The schedulerName of the pods that berth places.
schedulerName: berth
# Further names that it answers to, for operators that set their own. No scheduler of such a name may run.
schedulerAliases: []
replicas: 2
# Of the ProvisioningRequests for waiting gangs, where Cluster Autoscaler's CRD exists. Empty for none.
provisioningClass: best-effort-atomic-scale-up.autoscaling.x-k8s.io

# A trial: one replica with read access only, which journals what it would have done.
observe: false

webhook:
  # Without it, only placement plugins run.
  enabled: true
  # Besides kube-system and berth's own. List those that the cluster needs to start, such as its network's.
  exemptNamespaces: []
  # A Secret with tls.crt, tls.key and ca.crt, such as cert-manager's. berth makes its own if empty.
  certSecret: ""

audit:
  # Further kinds that berth may list, such as {apiGroups: [""], resources: [configmaps]}.
  rules: []

plugins:
  # Where policies may fetch from, such as oci://registry.example/berth.
  sources: []
  # A Secret of the type kubernetes.io/dockerconfigjson, in berth's namespace.
  pullSecret: ""
  # In PEM: a private CA, and cosign's public keys. With any key, every plugin but the bundled ones must be signed.
  ca: ""
  keys: []

prometheus:
  # Where to read facts and what pods used, such as http://prometheus.monitoring:9090.
  url: ""
  # Secrets in berth's namespace. Give either one whose key `token` is a bearer token,
  tokenSecret: ""
  # or one with the keys `username` and `password`.
  basicAuthSecret: ""
  # Headers for each query, such as {X-Scope-OrgID: team} for Mimir.
  headers: {}
  # A Secret whose key `headers` has more of them, one `Name: value` on each line.
  headersSecret: ""
  # In PEM: the CA to trust in place of the system's.
  ca: ""

workloads:
  # Whether an operator's workload, such as a JobSet, is a gang without saying so.
  inferGangs: true
  # Kinds of your own, as docs/workloads.md describes them. berth gets the right to read each.
  kinds: []

tasks:
  # Launch Tasks and keep the history of jobs. For this berth may create pods in every namespace.
  enabled: true
  # A Secret whose key `url` is the webhook that owners hear from, and `adminUrl`, if any, the administrator's.
  notifySecret: ""
  # json or slack.
  notifyFormat: json
  # Further labels or annotations that name a job's user, its owners and its workflow.
  userLabels: []
  ownersLabels: []
  workflowLabels: []
  # Where the logs of Tasks go before their pods do. With neither a claim nor a bucket, the last attempt's pods stay.
  logs:
    # A PersistentVolumeClaim in berth's namespace that every replica can mount.
    claim: ""
    # Or a bucket, as BUCKET/PREFIX. The endpoint is Amazon's if empty.
    bucket: ""
    endpoint: ""
    region: us-east-1
    # A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    secret: ""
    maxAge: 30d
    rankSize: 10Mi
    namespaceSize: 10Gi

# More flags for `berth serve`, such as --plugin-memory=256Mi.
extraArgs: []

resources:
  requests: {cpu: 200m, memory: 256Mi}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
