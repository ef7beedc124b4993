//! The HTTP endpoints for operators.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::telemetry::Telemetry;

const INDEX: &str = concat!("schemagate ", env!("CARGO_PKG_VERSION"), "\n\n/metrics\n/healthz\n/readyz\n");

/// `not_ready` says what the proxy still lacks, if anything.
pub fn router(
    telemetry: Arc<Telemetry>,
    not_ready: impl Fn() -> Option<String> + Clone + Send + Sync + 'static,
) -> Router {
    let metrics = async move || match tokio::task::block_in_place(|| telemetry.metrics.render()) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    };
    let readiness = async move || match not_ready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(lack) => (StatusCode::SERVICE_UNAVAILABLE, lack + "\n"),
    };
    Router::new()
        .route("/", get(INDEX))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
}
