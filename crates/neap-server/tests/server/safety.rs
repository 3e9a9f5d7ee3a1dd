//! Who is let in, what is limited, and how the server stops.

use std::io::Read;
use std::time::Duration;

use neap::{Builder, Limits};
use neap_server::{Config, Error, Server};
use serde_json::json;

use crate::harness::*;
use crate::scripted::with_faults;

fn one_at_a_time(max_queued: usize) -> Running {
    serve(Builder::from_path(toy_path()), Limits { max_running: 1, ..Limits::default() }, max_queued, |_| {})
}

#[test]
fn an_open_address_with_no_key_is_refused_before_it_is_bound() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        assert!(matches!(Server::bind(address, Config::new("toy")), Err(Error::Exposed(_))));
    }
    let mut config = Config::new("toy");
    config.api_key = Some(String::new());
    assert!(matches!(Server::bind("127.0.0.1:0", config), Err(Error::Setting(_))));
}

#[test]
fn the_key_guards_all_but_health_and_the_page() {
    let server = toy_with(|config| config.api_key = Some("secret".into()));
    for path in ["/v1/models", "/v1/models/toy", "/info", "/metrics"] {
        let tries =
            [&[][..], &["Authorization: Bearer secre"], &["Authorization: secret"], &["Authorization: bearer secret"]];
        assert_eq!(tries.map(|headers| server.get(path, headers).status), [401, 401, 401, 200], "{path}");
    }
    assert_eq!([CHAT, TEXT].map(|path| server.post(path, &json!({})).status), [401, 401]);
    assert_eq!(server.get("/health", &[]).status, 200);
}

#[test]
fn other_hosts_and_origins_are_forbidden_unless_allowed() {
    let server = toy_with(|config| {
        config.allowed_hosts = vec!["neap.test".into()];
        config.allowed_origins = vec!["https://app.test/".into()];
    });
    for (headers, status) in [
        (&["Host: localhost:8080"][..], 200),
        (&["Host: [::1]:8080"], 200),
        (&["Host: NEAP.test"], 200),
        (&["Host: other.test"], 403),
        (&["Host: localhost.other.test"], 403),
        (&["Host: other.test", "Origin: http://other.test"], 403),
        (&["Host: 127.0.0.1:8080", "Origin: http://127.0.0.1:8080"], 200),
        (&["Host: 127.0.0.1:8080", "Origin: http://127.0.0.1:3000"], 403),
        (&["Host: localhost", "Origin: null"], 403),
        (&["Host: localhost", "Origin: https://app.test.other.test"], 403),
        (&["Host: localhost", "Origin: https://app.test"], 200),
    ] {
        let response = server.get("/v1/models", headers);
        assert_eq!(response.status, status, "{headers:?}");
        let is_readable = response.head.contains("access-control-allow-origin: https://app.test");
        assert_eq!(is_readable, headers.contains(&"Origin: https://app.test"));
    }
    let headers = ["Origin: https://app.test", "Access-Control-Request-Headers: authorization"];
    let preflight = Response::read(server.open(&format!("OPTIONS {CHAT}"), &headers, b""));
    assert!(preflight.status == 204 && preflight.head.contains("access-control-allow-headers: authorization"));
    let body = endless(false).to_string();
    assert_eq!(
        Response::read(server.open(&format!("POST {TEXT}"), &["Origin: https://other.test"], body.as_bytes())).status,
        403
    );
}

#[test]
fn a_body_past_the_limit_is_a_413() {
    let server = toy_with(|config| config.max_body_bytes = 100);
    let post = |length| Response::read(server.open(&format!("POST {TEXT}"), &[], &vec![b' '; length])).status;
    assert_eq!([100, 101, 10 << 20].map(post), [400, 413, 413]);
}

#[test]
fn a_full_queue_is_a_429_and_a_client_that_leaves_frees_its_place() {
    for is_streamed in [false, true] {
        let server = one_at_a_time(1);
        let running = server.start(TEXT, &endless(is_streamed));
        server.wait_for(|load| load.running == 1);
        let queued = server.start(TEXT, &endless(is_streamed));
        server.wait_for(|load| load.queued == 1);
        let refusal = server.post(CHAT, &asking("Hi", json!({"stream": true})));
        assert!(refusal.status == 429 && refusal.head.contains("retry-after: 1"), "{refusal:?}");
        drop(queued);
        server.wait_for(|load| (load.running, load.queued, load.cancelled) == (1, 0, 1));
        drop(running);
        server.assert_answers();
        assert_eq!((server.scheduler.load().cancelled, server.scheduler.model().memory().cache_running), (2, 0));
    }
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_is_dropped() {
    let server = toy_with(|config| config.client_timeout = Duration::from_secs(1));
    let mut body = endless(true);
    (body["trace"], body["n"]) = (true.into(), 4.into());
    let _unread = server.start(TEXT, &body);
    server.wait_for(|load| load.running == 4);
    server.assert_answers();
    server.wait_for(|load| load.running == 0);
    assert_eq!(server.scheduler.load().cancelled, 4);
}

#[test]
fn a_client_that_stops_sending_is_dropped() {
    let server = toy_with(|config| config.client_timeout = Duration::from_millis(300));
    let mut headless = server.send(b"POST /v1/comp");
    let bodiless = server.send(b"POST /v1/completions HTTP/1.0\r\nContent-Length: 10\r\n\r\n{");
    assert_eq!(Response::read(bodiless).status, 408);
    headless.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn stopping_finishes_running_and_queued_requests() {
    let mut server = one_at_a_time(1);
    let blocker = server.start(TEXT, &endless(true));
    server.wait_for(|load| load.running == 1);
    let queued = server.start(CHAT, &asking("Sort 42 7 19.", json!({})));
    let _idle = server.send(b"");
    server.wait_for(|load| load.queued == 1);
    server.stop = None;
    wait_until(|| std::net::TcpStream::connect(server.address).is_err());
    assert!(!server.thread.is_finished());
    drop(blocker);
    assert_eq!(Response::read(queued).content(), "7 19 42");
    server.thread.join().unwrap();
}

#[test]
fn a_draining_server_fails_its_health_check_but_still_answers() {
    let mut server = toy_with(|config| config.drain = Duration::from_secs(600));
    server.stop = None;
    wait_until(|| server.get("/health", &[]).status == 503);
    server.assert_answers();
}

#[test]
fn a_failed_pass_is_reported_and_fails_the_health_check_only_if_the_next_fails_too() {
    for (faulty, health) in [(&[5][..], 200), (&[0, 5], 503)] {
        let server = serve(with_faults(&["Hi"], faulty), Limits::default(), 0, |_| {});
        assert_eq!(server.get("/health", &[]).status, 200);
        assert_eq!(server.post(TEXT, &json!({"prompt": [5]})).status, 500);
        let chunks = server.post(TEXT, &json!({"prompt": [5], "stream": true})).chunks();
        assert_eq!(chunks[0]["error"]["type"], "server_error");
        assert_eq!([(); 2].map(|()| server.get("/health", &[]).status), [health; 2]);
    }
}
