//! `/health`: whether a proxy should send requests here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use neap::{DEFAULT_BLOCK_LENGTH, Model};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::routes::App;

#[derive(Default)]
pub(crate) struct Health {
    is_draining: AtomicBool,
    is_in_doubt: AtomicBool,
}

impl Health {
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    /// A request's pass has failed. The fault may be that request's alone, or the GPU may be gone for good.
    pub fn doubt(&self) {
        self.is_in_doubt.store(true, Ordering::Relaxed);
    }
}

pub(crate) async fn report(State(app): State<Arc<App>>) -> (StatusCode, Json<Value>) {
    let unavailable = |status| (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": status})));
    if app.health.is_draining.load(Ordering::Relaxed) {
        return unavailable("draining");
    }
    if app.health.is_in_doubt.load(Ordering::Relaxed) {
        // The verdict is recorded there, since a proxy may stop waiting for it.
        let probe = move || {
            let is_failing = probe(app.scheduler.model()).is_err_and(|error| Failure::from(error).is_server_error());
            app.health.is_in_doubt.store(is_failing, Ordering::Relaxed);
            is_failing
        };
        if tokio::task::spawn_blocking(probe).await.unwrap_or(true) {
            return unavailable("failing");
        }
    }
    (StatusCode::OK, Json(json!({"status": "ok"})))
}

fn probe(model: &Model) -> neap::Result<()> {
    model.prefill(&[], DEFAULT_BLOCK_LENGTH)?.step(&[0; DEFAULT_BLOCK_LENGTH], 1)?;
    Ok(())
}
