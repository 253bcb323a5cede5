//! Passes connections to ports of this machine on to a pod.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use berth_server::pod_access::PodAccess;

use super::Target;
use super::activity::Activity;
use crate::cli::Forward;
use crate::commands::follow::Current;
use crate::output;

/// Each with the pod's port that it stands for.
pub struct Ports(Vec<(TcpListener, u16)>);

impl Ports {
    /// On the loopback address alone, since whoever connects needs no rights.
    pub fn open(wanted: &[Forward], is_cluster: bool) -> Result<Self> {
        let mut all = Vec::new();
        for Forward { here, there } in wanted.iter().copied() {
            // In local mode the job itself needs that port of this machine.
            let here = if here == there && !is_cluster { 0 } else { here };
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, here)).with_context(|| {
                format!("cannot listen on port {here}; write 0:{there} to take any that is free")
            })?;
            all.push((listener, there));
        }
        Ok(Self(all))
    }

    pub(super) fn forward(
        self,
        target: &Target,
        current: &Current,
        pods: Arc<dyn PodAccess>,
        activity: &Activity,
    ) {
        for (listener, port) in self.0 {
            if let Ok(address) = listener.local_addr() {
                output::note(format_args!(
                    "Port {port} of {} is at http://{address}",
                    target.found.name
                ));
            }
            let tunnel = Tunnel {
                target: target.clone(),
                current: current.clone(),
                pods: pods.clone(),
                activity: activity.clone(),
                port,
            };
            thread::spawn(move || {
                for connection in listener.incoming().flatten() {
                    let tunnel = tunnel.clone();
                    thread::spawn(move || {
                        if let Err(error) = tunnel.carry(connection) {
                            output::warn(format_args!("cannot reach port {port}: {error:#}"));
                        }
                    });
                }
            });
        }
    }
}

#[derive(Clone)]
struct Tunnel {
    target: Target,
    current: Current,
    pods: Arc<dyn PodAccess>,
    activity: Activity,
    port: u16,
}

impl Tunnel {
    fn carry(&self, connection: TcpStream) -> Result<()> {
        let client = self.current.lock().clone();
        let (input, output) = self.pods.dial(&self.target.running_pod(&*client)?, self.port)?;
        connection.set_nodelay(true)?;
        // A browser drops connections all the time, and that is no news.
        thread::scope(|scope| {
            scope.spawn(|| self.activity.copy(&connection, input).ok());
            self.activity.copy(output, &connection).ok();
            connection.shutdown(Shutdown::Both).ok();
        });
        Ok(())
    }
}
