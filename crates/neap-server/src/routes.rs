//! The paths, and the state that they share.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use neap::Scheduler;
use serde_json::{Value, json};

use crate::api::{self, Endpoint};
use crate::failure::{Failure, Result};
use crate::health::{self, Health};
use crate::metrics::{self, Metrics};
use crate::{Config, feed, guard};

const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) struct App {
    pub scheduler: Scheduler,
    pub config: Config,
    pub is_loopback: bool,
    pub health: Health,
    pub metrics: Metrics,
    started: u64,
}

impl App {
    pub fn new(scheduler: Scheduler, config: Config, is_loopback: bool) -> Self {
        Self { scheduler, config, is_loopback, health: Health::default(), metrics: Metrics::default(), started: now() }
    }

    fn describe_model(&self) -> Value {
        let context = self.scheduler.model().context();
        json!({"id": self.config.name, "object": "model", "created": self.started, "owned_by": "neap", "max_model_len": context})
    }
}

/// Seconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(|State(app), body| api::complete(app, Endpoint::Chat, body)))
        .route("/v1/completions", post(|State(app), body| api::complete(app, Endpoint::Text, body)))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/info", get(feed::info))
        .route("/metrics", get(metrics::report))
        .route_layer(from_fn_with_state(app.clone(), guard::require_key))
        .route("/health", get(health::report))
        .route("/", asset("text/html; charset=utf-8", include_str!("../playground/index.html")))
        .route("/app.js", asset("text/javascript; charset=utf-8", include_str!("../playground/app.js")))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("../playground/style.css")))
        .fallback(async |uri: Uri| Failure::new(StatusCode::NOT_FOUND, format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} doesn't take {method}", uri.path()))
        })
        .layer(from_fn_with_state(app.clone(), guard::screen))
        .with_state(app)
}

fn asset(kind: &'static str, content: &'static str) -> MethodRouter<Arc<App>> {
    get(move || async move {
        let policy = (header::CONTENT_SECURITY_POLICY, PAGE_POLICY);
        ([(header::CONTENT_TYPE, kind), policy, (header::CACHE_CONTROL, "no-cache")], content)
    })
}

async fn models(State(app): State<Arc<App>>) -> Json<Value> {
    Json(json!({"object": "list", "data": [app.describe_model()]}))
}

async fn model(State(app): State<Arc<App>>, Path(name): Path<String>) -> Result<Json<Value>> {
    if name == app.config.name {
        return Ok(Json(app.describe_model()));
    }
    let message = format!("the model {name:?} is not served here; {:?} is", app.config.name);
    Err(Failure::new(StatusCode::NOT_FOUND, message).param("model").code("model_not_found"))
}
