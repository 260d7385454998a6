//! Questions to the admin port of this node's faro.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::AUTHORIZATION;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use tokio::time::timeout;

use crate::Outcome;

const READY_DEADLINE: Duration = Duration::from_secs(5);

/// faro gives its disks 10 s to be counted.
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

/// The list of 10,000 applications takes 2 MiB.
const PAGE_BYTES_MAX: usize = 16 << 20;

pub struct Faro {
    address: SocketAddr,
    token: Option<String>,
    http: Client<HttpConnector, String>,
}

impl Faro {
    pub fn new(address: SocketAddr, token_file: Option<&Path>) -> Outcome<Self> {
        let read = |path| {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read {path:?}: {error}"))
        };
        let token = token_file.map(read).transpose()?.map(|text| text.trim().into());
        Ok(Self { address, token, http: Client::builder(TokioExecutor::new()).build_http() })
    }

    pub async fn is_ready(&self) -> bool {
        matches!(timeout(READY_DEADLINE, self.get("/readyz")).await, Ok(Ok(_)))
    }

    /// Whether an evacuation has begun, whoever asked for it, and has not been cancelled.
    pub async fn is_leaving(&self) -> bool {
        #[derive(Deserialize)]
        struct Status {
            is_leaving: bool,
        }
        let Ok(Ok(page)) = timeout(READY_DEADLINE, self.get("/status")).await else { return false };
        serde_json::from_slice(&page).is_ok_and(|status: Status| status.is_leaving)
    }

    pub async fn executors(&self) -> Outcome<u64> {
        #[derive(Deserialize)]
        struct Status {
            executors: u64,
        }
        let page = timeout(PAGE_DEADLINE, self.get("/status")).await??;
        Ok(serde_json::from_slice::<Status>(&page)?.executors)
    }

    pub async fn apps_with_data(&self) -> Outcome<u64> {
        #[derive(Deserialize)]
        struct Apps {
            apps_with_data: u64,
        }
        let page = timeout(PAGE_DEADLINE, self.get("/apps")).await??;
        Ok(serde_json::from_slice::<Apps>(&page)?.apps_with_data)
    }

    async fn get(&self, route: &str) -> Outcome<Bytes> {
        let mut request = Request::get(format!("http://{}{route}", self.address));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = self.http.request(request.body(String::new())?).await?;
        if !response.status().is_success() {
            return Err(format!("{route} answered {}", response.status()).into());
        }
        let page = Limited::new(response.into_body(), PAGE_BYTES_MAX).collect().await;
        Ok(page.map_err(|error| error.to_string())?.to_bytes())
    }
}
