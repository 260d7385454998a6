//! The least that serving Spark's fetch protocol can cost, which `tools/compare.py` measures faro
//! against.
//!
//! One thread does everything, with every file open and every index in memory. It has no check,
//! limit, metric or isolation: a bad request panics, and a peer that does not read stops it.

mod connection;
mod sender;
mod shuffles;

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slab::Slab;
use socket2::SockRef;

use crate::connection::Connection;
use crate::sender::{Sender, Way};
use crate::shuffles::Shuffles;

const LISTENER: u64 = u64::MAX;

fn main() -> ExitCode {
    let Some((address, way)) = parse_arguments() else {
        eprintln!("usage: floor IP:PORT [copy|splice|sendfile]");
        return ExitCode::from(2);
    };
    let Err(error) = serve(address, way);
    eprintln!("floor: {error}");
    ExitCode::FAILURE
}

fn parse_arguments() -> Option<(SocketAddr, Option<Way>)> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next()?.parse().ok()?;
    let way = match arguments.next().as_deref() {
        None => None,
        Some("copy") => Some(Way::Copy),
        Some("splice") => Some(Way::Splice),
        Some("sendfile") => Some(Way::Sendfile),
        Some(_) => return None,
    };
    arguments.next().is_none().then_some((address, way))
}

fn serve(address: SocketAddr, way: Option<Way>) -> io::Result<Infallible> {
    let listener = TcpListener::bind(address)?;
    // The standard library's backlog would drop part of a crowd that connects at once.
    SockRef::from(&listener).listen(4096)?;
    let epoll = Epoll::new(EpollCreateFlags::empty())?;
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    let (mut connections, mut shuffles) = (Slab::new(), Shuffles::default());
    let mut sender = Sender::new(way)?;
    let (mut events, mut input) = ([EpollEvent::empty(); 1024], vec![0; 1 << 20]);
    println!("listening on port {}", listener.local_addr()?.port());
    loop {
        let ready = match epoll.wait(&mut events, EpollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        for event in &events[..ready] {
            if event.data() == LISTENER {
                let (socket, _) = listener.accept()?;
                socket.set_nodelay(true)?;
                let key = connections.vacant_key() as u64;
                epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
                connections.insert(Connection::new(socket));
                continue;
            }
            let key = event.data() as usize;
            if let Err(error) = connections[key].serve(&mut input, &mut shuffles, &mut sender) {
                connections.remove(key);
                if error.kind() != io::ErrorKind::UnexpectedEof {
                    eprintln!("floor: closed a connection: {error}");
                    // What it still holds must not reach the next peer.
                    sender = Sender::new(way)?;
                }
            }
        }
    }
}
