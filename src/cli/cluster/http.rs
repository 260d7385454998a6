//! One page from one node's admin port.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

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

use super::nodes::Address;
use crate::limits::cluster::{LARGE_PAGES_MAX, PAGE_BYTES_MAX, PAGE_ENTRIES_MAX, SMALL_PAGE_BYTES};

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

    /// It has no deadline of its own. An error is a phrase for the operator.
    pub async fn get<T: DeserializeOwned>(&self, node: &Address, route: &str) -> Result<T, String> {
        let port = node.port.unwrap_or(self.default_port);
        let socket = TcpStream::connect((node.host.as_str(), port)).await.map_err(|error| {
            match error.kind() {
                ErrorKind::ConnectionRefused => {
                    format!("it refuses port {port}; is faro running, with --admin 0.0.0.0:{port}?")
                }
                _ => error.to_string(),
            }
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
            let response = sender.send_request(request).await.map_err(not_faro)?;
            check_status(response.status())?;
            self.read_page(response.into_body()).await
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

    async fn read_page<T: DeserializeOwned>(&self, mut body: Incoming) -> Result<T, String> {
        let (mut page, mut permit) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(not_faro)?.into_data() else { continue };
            if page.len() + data.len() > PAGE_BYTES_MAX {
                return Err(format!("its answer is longer than {} MiB", PAGE_BYTES_MAX >> 20));
            }
            if page.len() + data.len() > SMALL_PAGE_BYTES && permit.is_none() {
                permit = Some(self.large_pages.acquire().await);
            }
            page.extend_from_slice(&data);
        }
        if !serde_json::from_slice::<Outline>(&page).map_err(not_faro)?.is_of_a_report() {
            return Err(not_faro("it is not a report, or has too many entries"));
        }
        serde_json::from_slice(&page).map_err(not_faro)
    }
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
