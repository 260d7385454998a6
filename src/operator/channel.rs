//! JSON lines over a Unix socket. A line may carry descriptors, attached to its first byte.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytes::BytesMut;
use nix::sys::socket::{ControlMessage, MsgFlags, recv, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::engine::sys::passing::receive_with_descriptors;
use crate::limits::RETRY_DELAY;
use crate::limits::service::PASSED_DESCRIPTORS_MAX;

pub fn split(socket: UnixStream) -> (Sender, Receiver) {
    let socket = Arc::new(socket);
    let receiver = Receiver {
        socket: socket.clone(),
        input: BytesMut::new(),
        searched: 0,
        descriptors: VecDeque::new(),
    };
    (Sender(socket), receiver)
}

#[derive(Clone)]
pub struct Sender(Arc<UnixStream>);

impl Sender {
    pub async fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[]).await
    }

    /// If this is cancelled, half a line may have been sent.
    pub async fn send_with(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let mut sent = 0;
        while sent < line.len() {
            let write = || {
                let rights = [ControlMessage::ScmRights(&descriptors)];
                let attached = if sent == 0 && !descriptors.is_empty() { &rights[..] } else { &[] };
                let rest = [IoSlice::new(&line[sent..])];
                Ok(sendmsg::<()>(
                    self.0.as_raw_fd(),
                    &rest,
                    attached,
                    MsgFlags::MSG_NOSIGNAL,
                    None,
                )?)
            };
            match self.0.async_io(Interest::WRITABLE, write).await {
                // Descriptors that are not received yet count against the sender's limit.
                Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                written => sent += written?,
            }
        }
        Ok(())
    }
}

pub struct Receiver {
    socket: Arc<UnixStream>,
    input: BytesMut,
    /// How much of `input` is known to hold no line break.
    searched: usize,
    descriptors: VecDeque<OwnedFd>,
}

impl Receiver {
    /// Cancelling this loses nothing, and nor does `EMFILE`. A malformed line is `InvalidData`, and
    /// is consumed.
    pub async fn receive<T: DeserializeOwned>(&mut self, bytes_max: usize) -> io::Result<T> {
        let line = self.line(bytes_max).await?;
        serde_json::from_slice(&line).map_err(|error| {
            io::Error::new(io::ErrorKind::InvalidData, describe_without_values(&error))
        })
    }

    async fn line(&mut self, bytes_max: usize) -> io::Result<BytesMut> {
        loop {
            if let Some(end) = self.input[self.searched..].iter().position(|byte| *byte == b'\n') {
                let len = std::mem::take(&mut self.searched) + end + 1;
                return Ok(self.input.split_to(len));
            }
            self.searched = self.input.len();
            if self.searched > bytes_max {
                return Err(io::Error::other(format!("a line is longer than {bytes_max} bytes")));
            }
            if self.descriptors.len() > PASSED_DESCRIPTORS_MAX {
                return Err(io::Error::other("too many descriptors were passed"));
            }
            let read = || {
                let mut buffer = [0; 16 << 10];
                let (len, descriptors) =
                    receive_with_descriptors(self.socket.as_fd(), &mut buffer)?;
                self.input.extend_from_slice(&buffer[..len]);
                self.descriptors.extend(descriptors);
                Ok(len)
            };
            if self.socket.async_io(Interest::READABLE, read).await? == 0 {
                let why = "the other process closed the connection";
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, why));
            }
        }
    }

    /// Closes the connection both ways, although a sender may still exist.
    pub fn shut_down(self) {
        let _ = socket2::SockRef::from(&*self.socket).shutdown(std::net::Shutdown::Both);
        // Closes the descriptors that still wait in it, whose peers would never get an answer.
        let read = || recv(self.socket.as_raw_fd(), &mut [0; 16 << 10], MsgFlags::empty());
        while read().is_ok_and(|len| len > 0) {}
    }

    /// The next descriptor of the line that was just received.
    pub fn descriptor(&mut self) -> io::Result<OwnedFd> {
        self.descriptors.pop_front().ok_or_else(|| io::Error::other("a descriptor is missing"))
    }
}

/// serde quotes a value of the wrong type, and that value may be a secret.
fn describe_without_values(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.rsplit_once(", expected") {
        Some((_, expected)) if text.starts_with("invalid") => format!("expected{expected}"),
        _ => text,
    }
}
