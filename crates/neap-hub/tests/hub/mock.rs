//! A hub on loopback, with the parts of the real one's API that downloads use. The command's tests share it.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

pub const REPOSITORY: &str = "someone/model";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const PAGE_ENTRIES: usize = 4;

/// How one request for a file of weights goes wrong.
#[derive(Clone)]
pub enum Fault {
    DropAfter(usize),
    StallAfter(usize),
    IgnoreRange,
    Body(Vec<u8>),
    Status(u16),
    Redirect(String),
}

pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// Used up in turn.
    pub faults: VecDeque<Fault>,
    /// Every request is refused without it.
    pub token: Option<&'static str>,
    /// Every connection is closed unanswered.
    pub is_down: bool,
    /// Changes each entry of the listing.
    pub edit_entry: Option<fn(&mut Value)>,
    /// Where the listing's later pages are said to be.
    pub pages_at: String,
    pub requests: Vec<Request>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn new(files: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes.into())).collect();
        let state = Arc::new(Mutex::new(State { commit: COMMIT.into(), files, ..State::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::clone(&state) };
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || serve(connection, &state));
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The files asked for since the last call, each with its range if it had one.
    pub fn take_downloads(&self) -> Vec<String> {
        let describe = |request: Request| {
            let range = request.headers.get("range").map(|range| format!(" {range}"));
            Some(file_name(&request.path)? + &range.unwrap_or_default())
        };
        self.state().requests.drain(..).filter_map(describe).collect()
    }
}

/// The name that the real hub gives a file's blob.
pub fn hash(name: &str, bytes: &[u8]) -> String {
    let sum = match is_weights(name) {
        true => digest(&SHA256, bytes),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()),
    };
    sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_weights(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

fn file_name(path: &str) -> Option<String> {
    Some(path.split_once("/resolve/")?.1.split_once('/')?.1.replace("%20", " ").replace("%23", "#"))
}

#[derive(Default)]
struct Response {
    status: u16,
    header: String,
    body: Vec<u8>,
    cut_at: Option<usize>,
    stalls: bool,
}

fn response(status: u16, header: String, body: impl Into<Vec<u8>>) -> Response {
    Response { status, header, body: body.into(), ..Response::default() }
}

fn serve(mut connection: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let request = Request { path, headers: lines.filter_map(header).collect() };
    let Response { status, header, body, cut_at, stalls } = {
        let mut state = state.lock().unwrap();
        let response = (!state.is_down).then(|| state.answer(&request));
        state.requests.push(request);
        response?
    };
    let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n{header}\r\n", body.len());
    connection.write_all(&[head.as_bytes(), &body[..cut_at.unwrap_or(body.len())]].concat()).ok()?;
    if stalls {
        connection.read_to_end(&mut Vec::new()).ok()?;
    }
    Some(())
}

impl State {
    fn answer(&mut self, request: &Request) -> Response {
        let authorization = request.headers.get("authorization");
        let is_allowed = self.token.is_none_or(|token| authorization == Some(&format!("Bearer {token}")));
        let Some((start, rest)) = request.path.split_once(&format!("/{REPOSITORY}/")).filter(|_| is_allowed) else {
            return response(401, String::new(), "");
        };
        match (start, rest.split_once('/').unwrap()) {
            ("/api/models", ("revision", revision)) if ["main", "refs%2Fpr%2F1", &self.commit].contains(&revision) => {
                response(200, String::new(), json!({"sha": self.commit}).to_string())
            }
            ("/api/models", ("tree", rest)) if rest.starts_with(&self.commit) => self.page(&request.path),
            ("", ("resolve", rest)) if rest.starts_with(&self.commit) => self.file(request),
            _ => response(404, "X-Error-Code: RevisionNotFound\r\n".into(), ""),
        }
    }

    fn page(&self, path: &str) -> Response {
        let (path, first) = path.split_once("&cursor=").map_or((path, 0), |(path, at)| (path, at.parse().unwrap()));
        let entries = self.files.iter().skip(first).take(PAGE_ENTRIES).map(|(name, bytes)| {
            let mut entry = json!({"type": "file", "path": name, "size": bytes.len(), "oid": hash(name, bytes)});
            if is_weights(name) {
                entry["lfs"] = json!({"oid": hash(name, bytes), "size": bytes.len()});
                entry["oid"] = hash("pointer", b"").into();
            }
            self.edit_entry.inspect(|edit| edit(&mut entry));
            entry
        });
        let next = first + PAGE_ENTRIES;
        let link = format!("Link: <{}{path}&cursor={next}>; rel=\"next\"\r\n", self.pages_at);
        response(200, if next < self.files.len() { link } else { String::new() }, Value::from_iter(entries).to_string())
    }

    fn file(&mut self, request: &Request) -> Response {
        let name = file_name(&request.path).unwrap();
        let bytes = &self.files[&name];
        let mut answer = match request.headers.get("range") {
            None => response(200, String::new(), &bytes[..]),
            Some(range) => {
                let first: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
                let header = format!("Content-Range: bytes {first}-{}/{}\r\n", bytes.len() - 1, bytes.len());
                response(206, header, &bytes[first..])
            }
        };
        match self.faults.pop_front_if(|_| is_weights(&name)) {
            None => {}
            Some(Fault::DropAfter(count)) => answer.cut_at = Some(count),
            Some(Fault::StallAfter(count)) => (answer.cut_at, answer.stalls) = (Some(count), true),
            Some(Fault::IgnoreRange) => answer = response(200, String::new(), &bytes[..]),
            Some(Fault::Body(body)) => answer.body = body,
            Some(Fault::Status(status)) => answer = response(status, String::new(), ""),
            Some(Fault::Redirect(url)) => answer = response(302, format!("Location: {url}{}\r\n", request.path), ""),
        }
        answer
    }
}
