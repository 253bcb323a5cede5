//! berth against a real kube-apiserver and etcd, under the chart's own service account.

mod differential;
mod faults;
mod harness;
mod kubelet;
mod native;
mod observe;
mod policies;
mod random;
mod volumes;
