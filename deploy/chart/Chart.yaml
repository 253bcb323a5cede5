apiVersion: v2
name: berth
description: A Kubernetes scheduler whose policy is WebAssembly
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
