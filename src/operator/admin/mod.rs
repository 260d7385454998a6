//! The operator's read-only HTTP endpoints.

pub mod port;
mod token;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};

use super::reports::{Activity, AppsReport, NodeReport};
use crate::limits::operations::COUNT_REUSE;
use crate::limits::service::ADMIN_PAGES_MAX;
use crate::metrics::CONTENT_TYPE;
use crate::node::{Node, Phase, Status};
use crate::retention::shuffles::ShufflesReport;
use crate::retention::space;

/// A request is a line and a few headers.
const REQUEST_BYTES_MAX: usize = 32 << 10;

type Watch = watch::Receiver<Status>;

/// Answers one request and closes, so that the next one reaches whichever faro serves by then.
pub fn answer(socket: TcpStream, status: Watch) -> BoxFuture<'static, ()> {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/status", get(node_status))
        .route("/activity", get(activity))
        .route("/apps", get(apps))
        .route("/shuffles", get(shuffles))
        .route_layer(middleware::from_fn_with_state(status.clone(), token::require))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .with_state(status);
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES_MAX)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    Box::pin(async move { _ = connection.await })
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
    let has_stuck_loop = loaded(&status).is_ok_and(|node| node.engine.stuck_loops() > 0);
    let health = healthz(status).await;
    // A probe that raced with a takeover asks about the node, where the successor serves.
    let is_ready = matches!(health.phase, Phase::Serving | Phase::HandingOver) && !has_stuck_loop;
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health)
}

fn loaded(status: &Watch) -> Result<Arc<Node>, StatusCode> {
    status.borrow().node.clone().ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

/// These pages grow with the applications, and this thread also accepts Spark's connections.
async fn page(make: impl FnOnce() -> Response + Send + 'static) -> Result<Response, StatusCode> {
    static PAGES: Semaphore = Semaphore::const_new(ADMIN_PAGES_MAX);
    // The permit goes with the work, which continues if its client is displaced.
    let permit = PAGES.acquire().await;
    tokio::task::spawn_blocking(move || (make(), drop(permit)).0)
        .await
        .or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

async fn metrics(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let (node, current) = (loaded(&status)?, status.borrow().phase);
    Phase::ALL.iter().for_each(|phase| node.metrics.set_phase(phase.name(), *phase == current));
    page(move || ([(header::CONTENT_TYPE, CONTENT_TYPE)], space::scrape(&node)).into_response())
        .await
}

async fn node_status(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let (node, status) = (loaded(&status)?, status.borrow().clone());
    page(move || Json(NodeReport::of(&node, &status)).into_response()).await
}

async fn activity(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let (node, status) = (loaded(&status)?, status.borrow().clone());
    page(move || Json(Activity::of(&node, &status)).into_response()).await
}

async fn shuffles(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let report = ShufflesReport::prepare(&*loaded(&status)?, COUNT_REUSE).await;
    page(|| Json(report()).into_response()).await
}

async fn apps(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let report = AppsReport::prepare(&loaded(&status)?, COUNT_REUSE).await;
    page(|| Json(report()).into_response()).await
}
