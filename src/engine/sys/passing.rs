//! Receives descriptors over a Unix socket, as owned values.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recvmsg};

/// The kernel's own limit for one message, so that none is ever cut off for lack of room.
const SCM_MAX_FD: usize = 253;

/// A control message as the kernel writes it. This socket is asked for no other kind.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [RawFd; SCM_MAX_FD],
}

/// At the process's limit on descriptors, this fails with `EMFILE` and takes nothing from the
/// socket, so that it can be called again. A plain receive would have the kernel close the
/// descriptors that do not fit. A peek only copies them.
pub fn receive_with_descriptors(
    socket: BorrowedFd,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let (len, mut descriptors) = peek(socket, buffer)?;
    // With no room for control messages, this drops the originals, and says if there were any.
    let mut buffers = [IoSliceMut::new(&mut buffer[..len])];
    let taken = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, None, MsgFlags::empty())?;
    if !taken.flags.contains(MsgFlags::MSG_CTRUNC) {
        // A peek that fills its buffer looks on, and copies the descriptors of a later message.
        descriptors.clear();
    }
    Ok((taken.bytes, descriptors))
}

/// `nix` hides the descriptors of a truncated message, which would then stay open for ever.
fn peek(socket: BorrowedFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    // SAFETY: both are C structures of integers and pointers, for which zero is a valid value.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
    let mut buffer = IoSliceMut::new(buffer);
    (message.msg_iov, message.msg_iovlen) = ((&raw mut buffer).cast(), 1);
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    let flags = libc::MSG_PEEK | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: `message` points to `buffer`, which has the layout of an `iovec`, and to `rights`,
    // with their true sizes. Both outlive the call.
    let len = Errno::result(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, flags) })?;

    let libc::cmsghdr { cmsg_level, cmsg_type, cmsg_len, .. } = rights.header;
    let count = match (cmsg_level, cmsg_type) {
        (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
            usize::saturating_sub(cmsg_len as _, size_of::<libc::cmsghdr>()) / size_of::<RawFd>()
        }
        _ => 0,
    };
    // SAFETY: the kernel has just opened these for this call, and nothing else knows them.
    let own = |raw: &RawFd| unsafe { OwnedFd::from_raw_fd(*raw) };
    let descriptors = rights.descriptors.iter().take(count).map(own).collect();
    if message.msg_flags & libc::MSG_CTRUNC != 0 {
        return Err(Errno::EMFILE.into());
    }
    Ok((len as usize, descriptors))
}

#[cfg(test)]
mod tests {
    use std::io::{IoSlice, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use nix::sys::socket::{ControlMessage, sendmsg};

    use super::*;

    #[test]
    fn a_descriptor_arrives_once_and_with_its_own_bytes() {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        sender.write_all(b"12345678").unwrap();
        let rights = [ControlMessage::ScmRights(&[sender.as_raw_fd()])];
        let bytes = [IoSlice::new(b"abcdef")];
        sendmsg::<()>(sender.as_raw_fd(), &bytes, &rights, MsgFlags::empty(), None).unwrap();
        for expected in [(4, 0), (4, 0), (4, 1), (2, 0)] {
            let (len, passed) = receive_with_descriptors(receiver.as_fd(), &mut [0; 4]).unwrap();
            assert_eq!((len, passed.len()), expected);
        }
    }
}
