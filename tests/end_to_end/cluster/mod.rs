//! berth against a real kube-apiserver and etcd, under the chart's own service account.

mod differential;
mod faults;
mod gangs;
mod harness;
mod hooked;
mod isolation;
mod kubeflow;
mod kubelet;
mod kubelet_tasks;
mod launches;
mod native;
mod node;
mod observe;
mod policies;
mod preemption;
mod random;
mod reinvocation;
mod reviews;
mod tasks;
mod tenants;
mod usage;
mod volumes;
mod webhook;
mod webhook_life;
