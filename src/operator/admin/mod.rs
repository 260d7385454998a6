//! The operator's read-only HTTP endpoints.

mod port;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

pub use self::port::AdminPort;
use super::reports::{Activity, AppsReport, NodeReport};
use crate::auth::Secret;
use crate::limits::operations::COUNT_REUSE;
use crate::limits::service::ADMIN_PAGES_MAX;
use crate::metrics::CONTENT_TYPE;
use crate::node::{Node, Phase, Status};
use crate::usage::shuffles::ShufflesReport;

type Watch = watch::Receiver<Status>;

pub fn routes(status: Watch) -> Router {
    // So that the next request reaches whichever faro serves by then.
    let close = async |response: Response| ([(header::CONNECTION, "close")], response);
    Router::new()
        .route("/metrics", get(metrics))
        .route("/status", get(node_status))
        .route("/activity", get(activity))
        .route("/apps", get(apps))
        .route("/shuffles", get(shuffles))
        .route_layer(middleware::from_fn_with_state(status.clone(), require_token))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .layer(middleware::map_response(close))
        .with_state(status)
}

/// With `--admin-token-file`, the pages that name applications are only for those who have the token.
async fn require_token(State(status): State<Watch>, request: Request, next: Next) -> Response {
    let node = match loaded(&status) {
        Ok(node) => node,
        Err(code) => return code.into_response(),
    };
    if node.admin_token.as_ref().is_some_and(|token| offered(&request).as_ref() != Some(token)) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response();
    }
    next.run(request).await
}

fn offered(request: &Request) -> Option<Secret> {
    let (scheme, token) =
        request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Secret::new(token.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("bearer"))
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
    node.usage.roots.refresh().await;
    Phase::ALL.iter().for_each(|phase| node.metrics.set_phase(phase.name(), *phase == current));
    page(move || ([(header::CONTENT_TYPE, CONTENT_TYPE)], node.usage.scrape()).into_response())
        .await
}

async fn node_status(State(status): State<Watch>) -> Result<Response, StatusCode> {
    let (node, status) = (loaded(&status)?, status.borrow().clone());
    let report = NodeReport::prepare(node, status).await;
    page(|| Json(report()).into_response()).await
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
