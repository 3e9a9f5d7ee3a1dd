//! A server on a thread, and a client that speaks HTTP/1.0, so that a body simply runs to the end of the connection.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use neap::{Builder, Device, Limits, Load, Scheduler};
use neap_server::{Config, Server};
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";
/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn toy_path() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../neap-cli/toy")
}

pub struct Running {
    pub address: SocketAddr,
    pub scheduler: Scheduler,
    pub thread: JoinHandle<()>,
    /// Dropping it stops the server.
    pub stop: Option<oneshot::Sender<()>>,
}

/// The toy, with the defaults.
pub fn toy() -> Running {
    toy_with(|_| {})
}

pub fn toy_with(adjust: impl FnOnce(&mut Config)) -> Running {
    serve(Builder::from_path(toy_path()), Limits::default(), 64, adjust)
}

pub fn serve(builder: Builder, limits: Limits, max_queued: usize, adjust: impl FnOnce(&mut Config)) -> Running {
    let mut config = Config::new("toy");
    adjust(&mut config);
    let scheduler = builder.device(Device::Cpu).threads(1).load().unwrap().scheduler(limits, max_queued).unwrap();
    let server = Server::bind("127.0.0.1:0", config).unwrap();
    let (address, (stop, stopped), own) = (server.address(), oneshot::channel(), scheduler.clone());
    let thread = thread::spawn(move || server.run_until(own, async { _ = stopped.await }).unwrap());
    Running { address, scheduler, thread, stop: Some(stop) }
}

/// A chat of one message, with more fields.
pub fn asking(content: &str, mut fields: Value) -> Value {
    fields["messages"] = fields.get("messages").cloned().unwrap_or(json!([{"role": "user", "content": content}]));
    fields
}

/// A request that runs for thousands of steps, unless it is cancelled.
pub fn endless(is_streamed: bool) -> Value {
    json!({"prompt": [5], "max_tokens": 4000, "threshold": 1, "ignore_eos": true, "stream": is_streamed})
}

impl Running {
    pub fn open(&self, method_and_path: &str, headers: &[&str], body: &[u8]) -> TcpStream {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!("{method_and_path} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
        self.send(&[head.as_bytes(), body].concat())
    }

    pub fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    }

    pub fn start(&self, path: &str, body: &Value) -> TcpStream {
        self.open(&format!("POST {path}"), &[], body.to_string().as_bytes())
    }

    pub fn post(&self, path: &str, body: &Value) -> Response {
        Response::read(self.start(path, body))
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Response {
        Response::read(self.open(&format!("GET {path}"), headers, b""))
    }

    pub fn wait_for(&self, condition: impl Fn(Load) -> bool) {
        wait_until(|| condition(self.scheduler.load()));
    }

    #[track_caller]
    pub fn assert_answers(&self) {
        assert_eq!(self.post(CHAT, &asking("Sort 42 7 19.", json!({}))).content(), "7 19 42");
    }
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    pub fn read(mut socket: TcpStream) -> Self {
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn chunks(&self) -> Vec<Value> {
        let mut events: Vec<_> = self.body.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        assert_eq!(events.pop(), Some("[DONE]"), "{self:?}");
        events.into_iter().map(|event| serde_json::from_str(event).unwrap()).collect()
    }

    /// A chat's text, streamed or not.
    #[track_caller]
    pub fn content(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.body);
        if self.body.starts_with('{') {
            return self.json()["choices"][0]["message"]["content"].as_str().unwrap().into();
        }
        self.chunks().iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
    }
}
