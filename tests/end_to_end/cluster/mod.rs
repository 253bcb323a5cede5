//! berth against a real kube-apiserver and etcd, under the chart's own service account.

mod differential;
mod faults;
mod harness;
mod hooked;
mod kubelet;
mod native;
mod observe;
mod policies;
mod random;
mod reinvocation;
mod reviews;
mod usage;
mod volumes;
mod webhook;
mod webhook_life;
