//! Interactive work in a cluster's pod, through the API server and with the user's own rights.

use std::io::{self, Read, Write};
use std::sync::Arc;

use berth_objects::json::text;
use berth_server::pod_access::{Exec, Input, Output, PodAccess, Session, WindowSize};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, TerminalSize};
use kube::client::UpgradeConnectionError;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Runtime;

use super::ClusterRemote;
use crate::api::ApiError;

struct Receiving<T>(Arc<Runtime>, T);

impl<T: AsyncRead + Unpin> Read for Receiving<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.block_on(self.1.read(buffer))
    }
}

struct Sending<T: AsyncWrite + Unpin>(Arc<Runtime>, T);

impl<T: AsyncWrite + Unpin> Write for Sending<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.block_on(self.1.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.block_on(self.1.flush())
    }
}

impl<T: AsyncWrite + Unpin> Drop for Sending<T> {
    fn drop(&mut self) {
        self.0.block_on(self.1.shutdown()).ok();
    }
}

/// `subresource` is what the user needs a right to.
fn refusal(error: kube::Error, subresource: &str) -> io::Error {
    match error {
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status))
            if status == 403 =>
        {
            io::Error::other(format!(
                "you may not use pods/{subresource} in this namespace; ask for a Role that allows it"
            ))
        }
        other => io::Error::other(ApiError::from(other)),
    }
}

fn exit_code(status: Option<Status>) -> io::Result<i32> {
    let status = status.ok_or_else(|| {
        io::Error::new(io::ErrorKind::ConnectionAborted, "the connection to the pod is lost")
    })?;
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
    let of_exit = causes.into_iter().find(|each| each.reason.as_deref() == Some("ExitCode"));
    let code = of_exit.and_then(|cause| cause.message?.parse().ok());
    code.ok_or_else(|| io::Error::other(status.message.unwrap_or_default()))
}

impl ClusterRemote {
    fn pods_beside(&self, pod: &Value) -> kube::Api<Pod> {
        kube::Api::namespaced(self.api.client.clone(), &text(&pod["metadata"]["namespace"]))
    }

    fn input(&self, stream: impl AsyncWrite + Unpin + Send + 'static) -> Input {
        Box::new(Sending(self.runtime.clone(), stream))
    }

    fn output(&self, stream: impl AsyncRead + Unpin + Send + 'static) -> Output {
        Box::new(Receiving(self.runtime.clone(), stream))
    }
}

impl PodAccess for ClusterRemote {
    fn exec(&self, pod: &Value, exec: &Exec) -> io::Result<Session> {
        let options = AttachParams::default()
            .container(&exec.container)
            .stdin(exec.has_input)
            .tty(exec.has_terminal)
            .stderr(!exec.has_terminal);
        let (pods, name) = (self.pods_beside(pod), text(&pod["metadata"]["name"]));
        let started = self.runtime.block_on(pods.exec(&name, &exec.words, &options));
        let mut process = started.map_err(|error| refusal(error, "exec"))?;
        let (mut window, runtime) = (process.terminal_size(), self.runtime.clone());
        let status = process.take_status().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Session {
            input: process.stdin().map(|own| self.input(own)),
            output: self.output(process.stdout().ok_or(io::ErrorKind::BrokenPipe)?),
            errors: process.stderr().map(|own| self.output(own)),
            resize: Box::new(move |WindowSize { columns, rows }| {
                if let Some(sender) = &mut window {
                    sender.try_send(TerminalSize { width: columns, height: rows }).ok();
                }
            }),
            wait: Box::new(move || {
                let status = runtime.block_on(status);
                drop(process);
                exit_code(status)
            }),
        })
    }

    fn dial(&self, pod: &Value, port: u16) -> io::Result<(Input, Output)> {
        let (pods, name) = (self.pods_beside(pod), text(&pod["metadata"]["name"]));
        let opened = self.runtime.block_on(pods.portforward(&name, &[port]));
        let mut tunnel = opened.map_err(|error| refusal(error, "portforward"))?;
        let stream = tunnel.take_stream(port).ok_or(io::ErrorKind::BrokenPipe)?;
        let (receiving, sending) = tokio::io::split(stream);
        Ok((self.input(sending), self.output(receiving)))
    }
}
