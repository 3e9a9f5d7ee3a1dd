//! Keeping out other sites' pages, and clients without the key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::failure::{Failure, Result};
use crate::routes::App;

/// Checks `Host` and `Origin`, answers a browser's preflight, and counts the response.
pub(crate) async fn screen(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match check_host(&app, request.headers()).and_then(|()| other_origin(&app, request.headers())) {
        Err(failure) => failure.into_response(),
        Ok(None) => next.run(request).await,
        Ok(Some(origin)) => {
            let is_preflight = request.method() == Method::OPTIONS;
            let mut response = if is_preflight { preflight(request.headers()) } else { next.run(request).await };
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            response
        }
    };
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Origin"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.metrics.count_response(response.status());
    response
}

pub(crate) async fn require_key(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    if let Some(key) = &app.config.api_key {
        let (scheme, given) = text(request.headers(), header::AUTHORIZATION).split_once(' ').unwrap_or_default();
        if !(scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim().as_bytes().ct_eq(key.as_bytes()))) {
            let message = "the API key is missing or wrong: send it as `Authorization: Bearer KEY`";
            return Err(Failure::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"));
        }
    }
    Ok(next.run(request).await)
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn lists(allowed: &[String], value: &str) -> bool {
    allowed.iter().any(|entry| entry == "*" || entry.trim_end_matches('/').eq_ignore_ascii_case(value))
}

/// A page on another site can point its own name at 127.0.0.1, and is then of the same origin as the server.
fn check_host(app: &App, headers: &HeaderMap) -> Result<()> {
    // Browsers always send the header. HTTP/1.0 health checks don't.
    if !app.is_loopback || !headers.contains_key(header::HOST) {
        return Ok(());
    }
    let authority = text(headers, header::HOST).parse::<Authority>();
    let name = authority.as_ref().map_or("", Authority::host);
    let is_local = name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    if is_local || lists(&app.config.allowed_hosts, name) {
        return Ok(());
    }
    let message = format!("the host {name:?} is not allowed: see --allow-host");
    Err(Failure::new(StatusCode::FORBIDDEN, message).code("host_not_allowed"))
}

/// The request's origin, if it is another than the server's own and is allowed.
fn other_origin(app: &App, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
    let Some(value) = headers.get(header::ORIGIN) else { return Ok(None) };
    let origin = text(headers, header::ORIGIN);
    let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    if authority.is_some_and(|authority| authority.eq_ignore_ascii_case(text(headers, header::HOST))) {
        Ok(None)
    } else if lists(&app.config.allowed_origins, origin) {
        Ok(Some(value.clone()))
    } else {
        let message = format!("the origin {origin:?} is not allowed: see --allow-origin");
        Err(Failure::new(StatusCode::FORBIDDEN, message).code("origin_not_allowed"))
    }
}

fn preflight(headers: &HeaderMap) -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, text(headers, header::ACCESS_CONTROL_REQUEST_HEADERS)),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
