//! Receives descriptors over a Unix socket, as owned values.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// The kernel's own limit for one message, so that none is ever cut off for lack of room.
const SCM_MAX_FD: usize = 253;

/// Fails if descriptors were dropped, as they are at the process's limit: later ones would then be
/// matched with the wrong bytes.
pub fn receive_with_descriptors(
    socket: BorrowedFd,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut control = nix::cmsg_space!([RawFd; SCM_MAX_FD]);
    let mut buffers = [IoSliceMut::new(buffer)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
    let attached = message.cmsgs().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;
    let mut descriptors = Vec::new();
    for each in attached {
        if let ControlMessageOwned::ScmRights(raw) = each {
            // SAFETY: the kernel has just opened these for this call, and nothing else knows them.
            descriptors.extend(raw.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    Ok((message.bytes, descriptors))
}
