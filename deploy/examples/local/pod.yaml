apiVersion: v1
kind: Pod
metadata:
  name: train
  labels: {team: vision}
  annotations: {berth.dev/gpus: "0.25"}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sh, -c, 'echo "on GPU $CUDA_VISIBLE_DEVICES with $CPU millicores"; exec sleep 3600']
      env:
        - name: CPU
          valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}
