apiVersion: berth.dev/v1
kind: Image
metadata: {name: pytorch}
spec: {framework: PyTorch, image: "registry.example/pytorch:2"}
---
apiVersion: berth.dev/v1
kind: Image
metadata: {name: pytorch-t20}
spec: {name: pytorch, framework: PyTorch, accelerator: t20, image: "registry.example/pytorch:2-gcu"}
---
apiVersion: berth.dev/v1
kind: Image
metadata: {name: pytorch-mlu290}
spec: {name: pytorch, framework: PyTorch, accelerator: mlu290, image: "registry.example/pytorch:2-mlu"}
---
apiVersion: berth.dev/v1
kind: Dataset
metadata: {name: digits}
spec:
  volume: {hostPath: {path: /tmp}}
  mountPath: /data/digits
  algorithm: greet
---
apiVersion: berth.dev/v1
kind: Algorithm
metadata: {name: greet}
spec:
  framework: PyTorch
  command: [sh, src/main.sh]
  parameters: {epochs: 1, rate: 0.1}
  files:
    src/main.sh: echo "training on $BERTH_DATASET_PATH with $*"
