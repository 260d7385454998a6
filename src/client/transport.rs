//! A connected socket and its two buffers.

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::builder::Settings;
use super::error::{Error, ErrorKind};
use crate::limits::client::READ_BYTES;

pub struct Transport {
    /// Received and not yet consumed.
    pub input: BytesMut,
    /// Appended here to be sent.
    pub output: Vec<u8>,
    socket: TcpStream,
    /// The bytes on their way out, of which the first `sent` are gone.
    sending: Vec<u8>,
    sent: usize,
}

pub enum Progress {
    Sent,
    Received,
}

impl Transport {
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let Settings { address, connect_timeout, .. } = settings;
        let socket = timeout(*connect_timeout, TcpStream::connect(address))
            .await
            .unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()))
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .map_err(|error| {
                Error::new(ErrorKind::Unreachable, format!("cannot connect to {address}: {error}"))
            })?;
        let input = BytesMut::with_capacity(READ_BYTES);
        Ok(Self { input, output: Vec::new(), socket, sending: Vec::new(), sent: 0 })
    }

    pub fn is_readable(&self) -> bool {
        self.socket.readable().now_or_never().is_some()
    }

    /// Sends or, if `may_receive`, receives some bytes: whichever is possible first. Cancel safe.
    pub async fn exchange(&mut self, may_receive: bool) -> Result<Progress, Error> {
        if self.sent == self.sending.len() {
            self.sending.clear();
            self.sent = 0;
            std::mem::swap(&mut self.sending, &mut self.output);
        }
        let unsent = &self.sending[self.sent..];
        let (mut reader, mut writer) = self.socket.split();
        let receive = async {
            make_room(&mut self.input).await;
            reader.read_buf(&mut self.input).await
        };
        tokio::select! {
            biased;
            sent = writer.write(unsent), if !unsent.is_empty() => {
                self.sent += sent.map_err(Error::closed)?;
                Ok(Progress::Sent)
            }
            received = receive, if may_receive => match received.map_err(Error::closed)? {
                0 => Err(Error::closed("the service hung up")),
                _ => Ok(Progress::Received),
            },
            else => std::future::pending().await,
        }
    }
}

/// Pieces point into the buffer. Letting their readers run first usually frees it, so that the same
/// memory, still in the CPU's cache, takes the next read.
async fn make_room(buffer: &mut BytesMut) {
    const SMALLEST_READ: usize = READ_BYTES / 8;
    let wanted = READ_BYTES.saturating_sub(buffer.len()).max(SMALLEST_READ);
    if buffer.try_reclaim(wanted) {
        return;
    }
    tokio::task::yield_now().await;
    if !buffer.try_reclaim(wanted) && buffer.capacity() - buffer.len() < SMALLEST_READ {
        buffer.reserve(wanted);
    }
}
