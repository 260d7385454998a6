//! The three ways to move a block from the page cache to a socket, with blocking calls.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use nix::sys::sendfile::sendfile;
use nix::unistd::{SysconfVar, sysconf};
use socket2::SockRef;

use crate::shuffles::Block;

const BUFFER_BYTES: usize = 1 << 20;
/// The most that an unprivileged user may have.
const PIPE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Way {
    /// Read many blocks into one buffer, and send that.
    Copy,
    /// Splice many blocks into one pipe, and that to the socket.
    Splice,
    /// Send each header and each block by itself, with the socket corked.
    Sendfile,
}

impl Way {
    /// `tools/compare.py --floor-way` shows whether these bounds suit a machine.
    fn cheapest_for(len: usize) -> Self {
        match len >> 10 {
            ..12 => Self::Copy,
            12..512 => Self::Splice,
            _ => Self::Sendfile,
        }
    }
}

/// The replies to one connection that are not yet sent: first the pipe's, then the buffer's.
pub struct Sender {
    only_way: Option<Way>,
    buffer: Vec<u8>,
    buffered: usize,
    pipe: (PipeReader, PipeWriter),
    piped: usize,
    /// A pipe fills by pages, however little each holds.
    pages_free: usize,
    pages_max: usize,
    page_bytes: usize,
    is_corked: bool,
}

impl Sender {
    pub fn new(only_way: Option<Way>) -> io::Result<Self> {
        let pipe = io::pipe()?;
        let granted = fcntl(&pipe.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32))?;
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE)?.expect("Linux has pages") as usize;
        let pages_max = granted as usize / page_bytes;
        Ok(Self {
            only_way,
            buffer: vec![0; BUFFER_BYTES],
            buffered: 0,
            pipe,
            piped: 0,
            pages_free: pages_max,
            pages_max,
            page_bytes,
            is_corked: false,
        })
    }

    pub fn put(&mut self, socket: &TcpStream, bytes: &[u8]) -> io::Result<()> {
        self.reserve(socket, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub fn put_block(&mut self, socket: &TcpStream, header: &[u8], block: Block) -> io::Result<()> {
        self.put(socket, header)?;
        let (mut offset, end) = (block.offset, block.offset + block.len as u64);
        let way = self.only_way.unwrap_or(Way::cheapest_for(block.len));
        while offset < end {
            let rest = Block { offset, len: (end - offset) as usize, ..block };
            offset += match way {
                Way::Copy => self.copy(socket, rest)?,
                Way::Splice => self.splice(socket, rest)?,
                Way::Sendfile => self.sendfile(socket, rest)?,
            } as u64;
        }
        Ok(())
    }

    /// Sends all that was put, and leaves the sender ready for another connection.
    pub fn finish(&mut self, socket: &TcpStream) -> io::Result<()> {
        self.flush(socket)?;
        self.cork(socket, false)
    }

    fn copy(&mut self, socket: &TcpStream, block: Block) -> io::Result<usize> {
        let len = block.len.min(BUFFER_BYTES);
        block.file.read_exact_at(self.reserve(socket, len)?, block.offset)?;
        Ok(len)
    }

    fn splice(&mut self, socket: &TcpStream, block: Block) -> io::Result<usize> {
        let len = block.len.min(self.pages_max / 2 * self.page_bytes);
        // A block that does not start on a page touches one more.
        let pages = self.buffered.div_ceil(self.page_bytes) + len.div_ceil(self.page_bytes) + 1;
        if pages > self.pages_free {
            self.empty_pipe(socket)?;
        }
        if pages > self.pages_free {
            self.flush(socket)?;
        }
        self.pipe.1.write_all(&self.buffer[..self.buffered])?;
        let (mut offset, flags) = (block.offset as i64, SpliceFFlags::empty());
        let moved =
            progress(splice(block.file, Some(&mut offset), &self.pipe.1, None, len, flags))?;
        self.piped += std::mem::take(&mut self.buffered) + moved;
        self.pages_free = self.pages_free.saturating_sub(pages);
        Ok(moved)
    }

    fn sendfile(&mut self, socket: &TcpStream, block: Block) -> io::Result<usize> {
        self.cork(socket, true)?;
        self.flush(socket)?;
        progress(sendfile(socket, block.file, Some(&mut (block.offset as i64)), block.len))
    }

    fn reserve(&mut self, socket: &TcpStream, len: usize) -> io::Result<&mut [u8]> {
        if self.buffered + len > BUFFER_BYTES {
            self.flush(socket)?;
        }
        self.buffered += len;
        Ok(&mut self.buffer[self.buffered - len..self.buffered])
    }

    fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        self.empty_pipe(socket)?;
        socket.write_all(&self.buffer[..std::mem::take(&mut self.buffered)])
    }

    fn empty_pipe(&mut self, socket: &TcpStream) -> io::Result<()> {
        while self.piped > 0 {
            let flags = SpliceFFlags::empty();
            self.piped -= progress(splice(&self.pipe.0, None, socket, None, self.piped, flags))?;
        }
        self.pages_free = self.pages_max;
        Ok(())
    }

    fn cork(&mut self, socket: &TcpStream, is_corked: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_corked, is_corked) != is_corked {
            SockRef::from(socket).set_tcp_cork(is_corked)?;
        }
        Ok(())
    }
}

/// A call that moved nothing would be repeated for ever.
fn progress(moved: nix::Result<usize>) -> io::Result<usize> {
    match moved? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        count => Ok(count),
    }
}
