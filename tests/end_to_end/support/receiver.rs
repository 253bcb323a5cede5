//! The other end of the webhook for notices.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;

pub struct Receiver {
    pub url: String,
    accepted: Arc<Mutex<Vec<Value>>>,
}

impl Receiver {
    /// It answers 500 to so many calls first.
    pub fn start(failures: usize) -> Self {
        let (listener, accepted) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<Value>>>::default());
        let receiver = Self {
            url: format!("http://{}/secret", listener.local_addr().unwrap()),
            accepted: accepted.clone(),
        };
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let mut request = BufReader::new(&stream);
                let head = Vec::from_iter(
                    request
                        .by_ref()
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty()),
                );
                let length = head.iter().find_map(|line| {
                    line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
                });
                let body = serde_json::from_reader(request.take(length.unwrap_or(0)))
                    .ok()
                    .filter(|_| number >= failures);
                let status = if body.is_some() { "200 OK" } else { "500 Internal Server Error" };
                accepted.lock().unwrap().extend(body);
                write!(
                    &stream,
                    "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                )
                .ok();
            }
        });
        receiver
    }

    pub fn heard(&self) -> Value {
        self.accepted.lock().unwrap().clone().into()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Value {
        eventually(&format!("{count} notices"), || self.accepted.lock().unwrap().len() >= count);
        self.heard()
    }
}
