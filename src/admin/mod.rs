//! The operator's read-only HTTP endpoints.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::limits::service::OPERATOR_DEADLINE;
use crate::metrics::CONTENT_TYPE;
use crate::service::{Phase, Status};

type Watch = watch::Receiver<Status>;

/// Answers one request and closes, so that the next one reaches whichever faro serves by then.
pub fn answer(socket: TcpStream, status: Watch) -> BoxFuture<'static, ()> {
    let routes = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(status);
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    Box::pin(async move { _ = tokio::time::timeout(OPERATOR_DEADLINE, connection).await })
}

#[derive(Serialize)]
struct Health {
    phase: Phase,
    /// What is wrong with the state store. faro serves all the same.
    degraded: Option<String>,
}

async fn healthz(State(status): State<Watch>) -> Json<Health> {
    let status = status.borrow();
    let degraded = status.node.as_ref().and_then(|node| node.store.degraded());
    Json(Health { phase: status.phase, degraded })
}

async fn readyz(status: State<Watch>) -> (StatusCode, Json<Health>) {
    let health = healthz(status).await;
    // A probe that raced with a takeover asks about the node, where the successor serves.
    let is_ready = matches!(health.phase, Phase::Serving | Phase::HandingOver);
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health)
}

async fn metrics(State(status): State<Watch>) -> Result<impl IntoResponse, StatusCode> {
    let node = status.borrow().node.clone().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let current = status.borrow().phase;
    Phase::ALL.iter().for_each(|phase| node.metrics.set_phase(phase.name(), *phase == current));
    let page = tokio::task::spawn_blocking(move || node.metrics.encode()).await;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page.or(Err(StatusCode::INTERNAL_SERVER_ERROR))?))
}
