//! One page from one node's admin port.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::nodes::Address;
use crate::limits::cluster::{
    LARGE_PAGES_MAX, PAGE_BYTES_MAX, PAGE_COMMAS_MAX, PAGE_CONTAINERS_MAX, PAGE_ENTRIES_MAX,
    SMALL_PAGE_BYTES,
};

/// What hyper reads at once, and so the longest head of an answer.
const READ_BYTES_MAX: usize = 64 << 10;
const TOKEN_BYTES_MAX: u64 = 32 << 10;

pub struct PageReader {
    default_port: u16,
    authorization: Option<HeaderValue>,
    large_pages: Semaphore,
}

impl PageReader {
    pub fn new(default_port: u16, token_file: Option<&Path>) -> Result<Self, String> {
        let authorization = token_file.map(|path| {
            authorization(path).map_err(|error| format!("cannot use {}: {error}", path.display()))
        });
        let large_pages = Semaphore::new(LARGE_PAGES_MAX);
        Ok(Self { default_port, authorization: authorization.transpose()?, large_pages })
    }

    /// The node may take `time` in all. An error is a phrase for the operator.
    pub async fn get<T: DeserializeOwned>(
        &self,
        node: &Address,
        route: &str,
        time: Duration,
    ) -> Result<T, String> {
        let mut allowance = Allowance { time, spent: Duration::ZERO };
        let port = node.port.unwrap_or(self.default_port);
        let connecting = TcpStream::connect((node.host.as_str(), port));
        let socket = allowance.spend(connecting).await?.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => {
                format!("it refuses port {port}; is faro running, with --admin 0.0.0.0:{port}?")
            }
            _ => error.to_string(),
        })?;
        let mut request = Request::get(route).header(HOST, node.to_string());
        if let Some(value) = &self.authorization {
            request = request.header(AUTHORIZATION, value);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(|error| error.to_string())?;
        let mut builder = http1::Builder::new();
        let opening = builder.max_buf_size(READ_BYTES_MAX).handshake(TokioIo::new(socket));
        let (mut sender, connection) = opening.await.map_err(not_faro)?;
        let exchange = async {
            let response =
                allowance.spend(sender.send_request(request)).await?.map_err(not_faro)?;
            check_status(response.status())?;
            self.read_page(response.into_body(), allowance).await
        };
        // A connection that fails passes its error on to the exchange.
        let driving = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            page = exchange => page,
            never = driving => never,
        }
    }

    async fn read_page<T: DeserializeOwned>(
        &self,
        mut body: Incoming,
        mut allowance: Allowance,
    ) -> Result<T, String> {
        let mut page = Vec::new();
        if !allowance.spend(read_to_end(&mut body, &mut page, SMALL_PAGE_BYTES)).await?? {
            // This wait is for other nodes, so it is not taken from this one's time.
            let _permit = self.large_pages.acquire().await;
            if !allowance.spend(read_to_end(&mut body, &mut page, PAGE_BYTES_MAX)).await?? {
                return Err(format!("its answer is longer than {} MiB", PAGE_BYTES_MAX >> 20));
            }
        }
        if has_too_many_values(&page) {
            return Err(not_faro("it has too many entries"));
        }
        if !serde_json::from_slice::<Outline>(&page).map_err(not_faro)?.is_of_a_report() {
            return Err(not_faro("it is not a report, or has too many entries"));
        }
        serde_json::from_slice(&page).map_err(not_faro)
    }
}

/// The time that one node may take.
struct Allowance {
    time: Duration,
    spent: Duration,
}

impl Allowance {
    async fn spend<T>(&mut self, step: impl Future<Output = T>) -> Result<T, String> {
        let began = Instant::now();
        let result = timeout(self.time.saturating_sub(self.spent), step).await;
        self.spent += began.elapsed();
        result.map_err(|_| format!("no whole answer within {:?}", self.time))
    }
}

/// Returns false as soon as the page is longer than `bytes_max`.
async fn read_to_end(
    body: &mut Incoming,
    page: &mut Vec<u8>,
    bytes_max: usize,
) -> Result<bool, String> {
    while page.len() <= bytes_max {
        let Some(frame) = body.frame().await else { return Ok(true) };
        page.extend_from_slice(&frame.map_err(not_faro)?.into_data().unwrap_or_default());
    }
    Ok(false)
}

/// serde also makes a whole struct of `[]`. Text does not count, because clients choose some of it.
fn has_too_many_values(page: &[u8]) -> bool {
    let (mut containers, mut commas, mut is_in_text) = (0, 0, false);
    let mut bytes = page.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_text) {
            (b'"', _) => is_in_text = !is_in_text,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => containers += 1,
            (b',', false) => commas += 1,
            _ => {}
        }
    }
    containers > PAGE_CONTAINERS_MAX || commas > PAGE_COMMAS_MAX
}

fn authorization(path: &Path) -> io::Result<HeaderValue> {
    let mut bytes = Vec::new();
    File::open(path)?.take(TOKEN_BYTES_MAX).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let value = HeaderValue::try_from(format!("Bearer {}", text.trim()));
    let mut value = value.map_err(|_| io::Error::other("a token is one line of text"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn not_faro(cause: impl std::fmt::Display) -> String {
    format!("its answer is not that of faro's admin port: {cause}")
}

fn check_status(status: StatusCode) -> Result<(), String> {
    Err(match status {
        StatusCode::OK => return Ok(()),
        StatusCode::UNAUTHORIZED => "it wants its token; give that with --admin-token-file".into(),
        StatusCode::NOT_FOUND => "it lacks this page; is it an older faro?".into(),
        StatusCode::SERVICE_UNAVAILABLE => "it is still starting".into(),
        _ => not_faro(status),
    })
}

/// A look at a page that takes no memory. Every field of a report has a default, so any JSON
/// object would otherwise pass for the report of an idle node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    apps: Option<Vec<IgnoredAny>>,
    disks: Option<Vec<IgnoredAny>>,
    shuffles: Option<Vec<IgnoredAny>>,
    node: Option<Box<Outline>>,
}

impl Outline {
    fn is_of_a_report(&self) -> bool {
        let lists = [&self.apps, &self.disks, &self.shuffles].into_iter().flatten();
        lists.map(Vec::len).max().is_some_and(|longest| longest <= PAGE_ENTRIES_MAX)
            && self.node.as_ref().is_none_or(|node| node.is_of_a_report())
    }
}
