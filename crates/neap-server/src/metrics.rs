//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use neap::Model;
use serde_json::json;

use crate::failure::Result;
use crate::feed;
use crate::routes::App;

const BUCKET_SECONDS: [f64; 12] = [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    responses: BTreeMap<u16, u64>,
    first_step: Histogram,
    answer: Histogram,
}

#[derive(Default)]
struct Histogram {
    at_most: [u64; BUCKET_SECONDS.len()],
    count: u64,
    sum: f64,
}

impl Histogram {
    fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.at_most.iter_mut().zip(BUCKET_SECONDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        self.count += 1;
        self.sum += seconds;
    }
}

impl Metrics {
    pub fn count_response(&self, status: StatusCode) {
        *self.counts().responses.entry(status.as_u16()).or_default() += 1;
    }

    pub fn time_first_step(&self, time: Duration) {
        self.counts().first_step.add(time);
    }

    pub fn time_answer(&self, time: Duration) {
        self.counts().answer.add(time);
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP neap_{name} {help}\n# TYPE neap_{name} {kind}\n");
    }

    fn sample(&mut self, name: impl Display, value: impl Display) {
        self.0 += &format!("neap_{name} {value}\n");
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, value);
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.family(name, "histogram", help);
        for (bound, count) in BUCKET_SECONDS.iter().zip(histogram.at_most) {
            self.sample(format!("{name}_bucket{{le=\"{bound}\"}}"), count);
        }
        self.sample(format!("{name}_bucket{{le=\"+Inf\"}}"), histogram.count);
        self.sample(format!("{name}_sum"), histogram.sum);
        self.sample(format!("{name}_count"), histogram.count);
    }
}

pub(crate) async fn report(State(app): State<Arc<App>>) -> Result<impl IntoResponse> {
    // The device's figures wait for the pass that is under way.
    let page = tokio::task::spawn_blocking(move || write(&app)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0))
}

fn write(app: &App) -> Page {
    let (model, mut page) = (app.scheduler.model(), Page::default());
    let (memory, load) = (model.memory(), app.scheduler.load());
    let budget = app.scheduler.limits().cache_tokens.saturating_mul(model.cache_bytes_per_token());
    page.single("requests_running", "Requests that share the passes.", load.running);
    page.single("requests_queued", "Requests that wait for a place or for cache.", load.queued);
    page.single("requests_cancelled_total", "Requests whose client left before the end.", load.cancelled);
    page.single("passes_total", "Passes over the network.", load.passes);
    page.single("steps_total", "Denoising steps of all requests.", load.steps);
    page.single("prompt_tokens_total", "Tokens in prompts.", load.prompt_tokens);
    page.single("cached_tokens_total", "Prompt tokens that were already in the cache.", load.cached_tokens);
    page.single("generated_tokens_total", "Tokens generated.", load.generated_tokens);
    page.single("cache_budget_bytes", "The most KV cache that running requests may need.", budget);
    page.single("cache_allocated_bytes", "KV cache allocated.", memory.cache);
    page.single("cache_running_bytes", "KV cache that running requests hold.", memory.cache_running);
    page.single("cache_kept_bytes", "KV cache that holds prefixes for reuse.", memory.cache_kept);
    page.single("scratch_bytes", "Activations and working space.", memory.scratch);

    write_offload(model, &mut page);

    let counts = app.metrics.counts();
    page.family("http_responses_total", "counter", "Responses by status.");
    for (status, count) in &counts.responses {
        page.sample(format!("http_responses_total{{status=\"{status}\"}}"), count);
    }
    page.histogram("first_step_seconds", "From a request's arrival to its first step.", &counts.first_step);
    page.histogram("answer_seconds", "From a request's arrival to its last step.", &counts.answer);
    page
}

fn write_offload(model: &Model, page: &mut Page) {
    let counters = json!(model.offload_stats());
    // Hit rates since the start say little, and any window's follow from the counters.
    for (name, value) in counters.as_object().into_iter().flatten().filter(|(name, _)| !name.ends_with("_rate")) {
        let metric = name.strip_suffix("_time").map_or(name.clone(), |stem| format!("{stem}_seconds"));
        page.single(&format!("offload_{metric}_total"), &format!("The offload counter {name}."), value);
    }
    let tiers: String = feed::routed_layers(model).map(|(_, tiers)| tiers).collect();
    page.family("experts", "gauge", "Routed experts by the fastest tier that has them.");
    for (tier, letter) in [("gpu", 'g'), ("ram", 'r'), ("disk", 'd')] {
        page.sample(format!("experts{{tier=\"{tier}\"}}"), tiers.matches(letter).count());
    }
}
