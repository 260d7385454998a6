//! In a takeover, carries an encrypted connection's last requests to the successor, and its replies
//! back. The cipher stays here; the successor is passed one end of a Unix socket pair instead.

use std::cell::RefCell;
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;

use bytes::BytesMut;
use socket2::{Domain, SockRef};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::auth::Cipher;
use crate::limits::LINGER;
use crate::limits::auth::RELAY_BYTES;

/// The relay's own end, and the end that stands in for the peer's socket.
pub fn pair() -> io::Result<(UnixStream, TcpStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((ours, OwnedFd::from(theirs).into()))
}

/// Whether a socket that was passed on leads to a relay, not to the peer itself.
pub fn is_relay(socket: &TcpStream) -> bool {
    SockRef::from(socket).local_addr().is_ok_and(|address| address.domain() == Domain::UNIX)
}

/// Ends when either side closes. The successor does so once nothing is outstanding.
pub async fn run(peer: TcpStream, successor: UnixStream, cipher: Cipher) -> io::Result<()> {
    let mut peer = tokio::net::TcpStream::from_std(peer)?;
    let mut successor = tokio::net::UnixStream::from_std(successor)?;
    let ((from_peer, to_peer), (from_successor, to_successor)) = (peer.split(), successor.split());
    let cipher = RefCell::new(cipher);
    let mut requests = pin!(decrypt(from_peer, to_successor, &cipher));
    tokio::select! {
        ended = &mut requests => return ended,
        ended = encrypt(from_successor, to_peer, &cipher) => ended?,
    }
    // Closing with unread input would reset the connection and discard the last replies.
    tokio::time::timeout(LINGER, requests).await.unwrap_or(Ok(()))
}

async fn decrypt(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    cipher: &RefCell<Cipher>,
) -> io::Result<()> {
    let (mut wire, mut plain) = (Vec::with_capacity(RELAY_BYTES), BytesMut::new());
    while from.read_buf(&mut wire).await? > 0 {
        cipher.borrow_mut().open(&wire, &mut plain, &mut Vec::new()).map_err(io::Error::other)?;
        // The successor may have closed with replies still on their way, which must arrive.
        let _ = to.write_all(&plain).await;
        wire.clear();
        plain.clear();
    }
    Ok(())
}

async fn encrypt(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    cipher: &RefCell<Cipher>,
) -> io::Result<()> {
    let (mut plain, mut wire) = (Vec::with_capacity(RELAY_BYTES), Vec::new());
    while from.read_buf(&mut plain).await.is_ok_and(|read| read > 0) {
        cipher.borrow_mut().seal(&plain, &mut wire).map_err(io::Error::other)?;
        to.write_all(&wire).await?;
        plain.clear();
        wire.clear();
    }
    cipher.borrow_mut().close(&mut wire);
    to.write_all(&wire).await?;
    to.shutdown().await
}
