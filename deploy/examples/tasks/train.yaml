# Five epochs in slices of two, and then a validation.
apiVersion: berth.dev/v1
kind: Task
metadata: {name: train}
spec:
  replicas: 2
  framework: PyTorch
  manager: watcher
  slices: {epochs: 5, epochsEach: 2, checkpointPath: /data/checkpoints, summaryPath: /data/summaries}
  resources:
    master: {requests: {cpu: 200m}}
  entrypoint: |
    echo "$BERTH_ROLE trains $BERTH_EPOCHS epochs from $BERTH_FIRST_EPOCH, with NCCL_DEBUG=$NCCL_DEBUG"
    sleep 1
    echo '{"loss": 0.25}' > "$BERTH_RESULT_FILE"
  template:
    spec:
      containers:
        - {name: main, image: "busybox:1.36", resources: {requests: {cpu: 100m}}}
---
apiVersion: berth.dev/v1
kind: Task
metadata: {name: validate}
spec:
  after: train
  template:
    spec:
      containers:
        - {name: main, image: "busybox:1.36", command: [echo, validating]}
