apiVersion: v2
name: berth
description: A Kubernetes scheduler whose policy is WebAssembly
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
