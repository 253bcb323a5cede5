# The prices are made up. Set them, and the labels, to your own.
apiVersion: berth.dev/v1
kind: Accelerator
metadata: {name: t20}   # Enflame
spec:
  resource: enflame.com/gcu
  nodeSelector: {accelerator: t20}
  tops: 128
  price: 1
  shapes:
    - {cards: 1, cpu: 8, memory: 32Gi}
    - {cards: 4, cpu: 32, memory: 128Gi}
    - {cards: 8, cpu: 64, memory: 256Gi}
---
apiVersion: berth.dev/v1
kind: Accelerator
metadata: {name: mlu290}   # Cambricon
spec:
  resource: cambricon.com/mlu
  nodeSelector: {accelerator: mlu290}
  tops: 256
  price: 2.2
  shapes:
    - {cards: 1, cpu: 8, memory: 64Gi}
    - {cards: 2, cpu: 16, memory: 128Gi}
    - {cards: 4, cpu: 32, memory: 256Gi}
---
apiVersion: berth.dev/v1
kind: Accelerator
metadata: {name: t4}   # NVIDIA
spec:
  resource: nvidia.com/gpu
  nodeSelector: {nvidia.com/gpu.product: Tesla-T4}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  tops: 130
  price: 1.5
  shapes:
    - {cards: 1, cpu: 4, memory: 16Gi}
    - {cards: 2, cpu: 8, memory: 32Gi}
    - {cards: 4, cpu: 16, memory: 64Gi}
---
apiVersion: berth.dev/v1
kind: Accelerator
metadata: {name: cpu}
spec:
  shapes: [{cpu: 1, memory: 1Gi}]
---
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: accelerator}
spec: {plugin: {bundled: accelerator}}
