//! `/v1/chat/completions` and `/v1/completions`. A client that leaves drops its jobs, and that cancels them.

mod choice;
mod fields;
mod order;
mod prompts;
mod reply;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use serde_json::Value;

use crate::Config;
use crate::failure::{Failure, Result};
use crate::routes::App;
use choice::{Choice, Piece};
use reply::Reply;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Endpoint {
    Chat,
    Text,
}

pub(crate) async fn complete(app: Arc<App>, endpoint: Endpoint, body: Body) -> Result<Response> {
    let body = read_body(&app.config, body).await?;
    let (arrived, scheduler) = (Instant::now(), app.scheduler.clone());
    // Tokenising a long prompt here would hold up every other connection.
    let (form, jobs) = tokio::task::spawn_blocking(move || order::submit(&scheduler, endpoint, &body)).await??;

    let count = jobs.len();
    let choices = jobs.into_iter().enumerate().map(|(index, job)| Choice::new(app.clone(), form, arrived, index, job));
    let mut pieces = stream::select_all(choices.map(Choice::pieces));
    let mut reply = Reply::new(app, form);
    if form.is_streamed {
        let events = Sse::new(events(reply, count, pieces)).keep_alive(KeepAlive::default());
        // The header asks a proxy not to hold events back.
        return Ok(([("x-accel-buffering", "no")], events).into_response());
    }
    let mut choices: Vec<_> = (0..count).map(|index| Piece { index, ..Piece::default() }).collect();
    while let Some(piece) = pieces.next().await.transpose()? {
        reply.count(&piece);
        choices[piece.index].append(piece);
    }
    Ok(Json(reply.whole(&choices)).into_response())
}

fn events(
    reply: Reply,
    choices: usize,
    pieces: impl Stream<Item = Result<Piece>> + Unpin,
) -> impl Stream<Item = Result<Event, Infallible>> {
    let event = |chunk: Value| Event::default().data(chunk.to_string());
    let first: Vec<_> = (0..choices).filter_map(|index| reply.first_chunk(index)).map(event).collect();
    let rest = stream::unfold(Some((reply, pieces)), move |state| async move {
        let (mut reply, mut pieces) = state?;
        let last = match pieces.next().await {
            Some(Ok(piece)) => {
                reply.count(&piece);
                return Some((Vec::from_iter(reply.chunks(piece).into_iter().map(event)), Some((reply, pieces))));
            }
            Some(Err(failure)) => Some(failure.body()),
            None => reply.last_chunk(),
        };
        Some((last.map(event).into_iter().chain([Event::default().data("[DONE]")]).collect(), None))
    });
    stream::iter(first).chain(rest.flat_map(stream::iter)).map(Ok)
}

/// A body that is too large is read to its end and thrown away: most clients can't hear a refusal while they send.
async fn read_body(config: &Config, mut body: Body) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Some(Vec::new()), config.max_body_bytes);
    let read = async {
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            bytes.take_if(|bytes| bytes.len() + data.len() > limit);
            bytes.iter_mut().for_each(|bytes| bytes.extend_from_slice(&data));
        }
        Ok::<_, axum::Error>(())
    };
    match (tokio::time::timeout(config.client_timeout, read).await, bytes) {
        (_, None) => Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"))),
        (Err(_), _) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive")),
        (Ok(Err(error)), _) => Err(Failure::new(StatusCode::BAD_REQUEST, format!("can't read the body: {error}"))),
        (Ok(Ok(())), Some(bytes)) => Ok(bytes),
    }
}

fn new_id(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(24)).collect()
}
