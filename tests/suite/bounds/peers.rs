//! Peers that arrive all at once, never read, vanish or fall silent.

use std::io::{ErrorKind, Read, Write};

use faro::internals::limits::{BUFFER_BYTES_MAX, PIPES_MAX};
use faro::internals::wire::Frame;

use super::{raise_descriptor_limit, reset_on_drop, resident_bytes, wait_for_release};
use crate::support::{Faro, Launcher, Outputs, RawConnection, Signal, wait_until};

/// Each map is more than the sockets between the two ends can hold.
const MAP_BYTES: usize = 8 << 20;

#[test]
fn a_crowd_that_arrives_at_once_is_answered() {
    raise_descriptor_limit();
    let faro = Faro::start();
    let outputs = Outputs::for_each_path(faro.executor("app", "1"), MAP_BYTES);
    let mut busy = faro.connect();
    let under_way = busy.request_all(&outputs.request(2));

    // All of them must fit the backlog: one that does not would wait a second for its next SYN.
    faro.signal(Signal::SIGSTOP);
    let arrive = |_| {
        let mut connection = faro.connect();
        let request = connection.send_rpc(&outputs.executor.blocks(0, 0, [7]));
        (connection, request)
    };
    let mut crowd: Vec<_> = (0..2000).map(arrive).collect();
    faro.signal(Signal::SIGCONT);
    for (connection, request) in &mut crowd {
        let (stream, _) = connection.receive_stream(*request).unwrap();
        assert!(connection.chunk(stream, 0).unwrap() == outputs.maps[0][7]);
    }
    assert!(busy.receive_all(under_way).unwrap() == outputs.maps[2]);
}

#[test]
fn readers_that_never_read_keep_no_buffer_pipe_or_thread() {
    let faro = Launcher::default().unprivileged().start();
    let outputs = Outputs::for_each_path(faro.executor("app", "1"), MAP_BYTES);
    outputs.assert_served(&mut faro.connect());
    let resident = resident_bytes(&faro);

    let stall = |map| {
        let mut connection = faro.connect();
        let stream = connection.request_all(&outputs.request(map));
        (connection, stream, map)
    };
    // Enough that those whose blocks are spliced ask for more pipes than there are.
    let mut stalled: Vec<_> = (0..3).cycle().take(3 * PIPES_MAX).map(stall).collect();
    outputs.assert_served(&mut faro.connect());
    wait_for_release(&faro, stalled.len());
    assert!(faro.proc_status("Threads") < 100);
    assert!(faro.proc_status("VmHWM") << 10 < resident + 2 * BUFFER_BYTES_MAX as u64);
    assert_eq!(faro.metric("faro_open_streams"), stalled.len() as f64);

    for (connection, stream, map) in stalled.iter_mut().step_by(16) {
        assert!(connection.receive_all(*stream).unwrap() == outputs.maps[*map]);
    }
}

#[test]
fn a_peer_that_vanishes_at_any_step_leaves_nothing_behind() {
    let faro = Launcher::default().unprivileged().start();
    let sockets = || faro.descriptors().iter().filter(|fd| fd.starts_with("socket:")).count();
    let sockets_at_rest = sockets();
    let outputs = Outputs::for_each_path(faro.executor("app", "1"), MAP_BYTES);
    type Step<'a> = &'a dyn Fn(&mut RawConnection, usize);
    let steps: [Step; 7] = [
        &|_, _| {},
        &|peer, _| peer.socket.write_all(&[0, 0, 0, 0, 0, 16, 0, 0, 3, 0]).unwrap(),
        &|peer, map| _ = peer.send_rpc(&outputs.request(map)),
        &|peer, map| _ = peer.open(&outputs.request(map)).unwrap(),
        &|peer, map| _ = peer.request_all(&outputs.request(map)),
        &|peer, map| {
            peer.request_all(&outputs.request(map));
            peer.read_exact(&mut vec![0; MAP_BYTES / 16]).unwrap();
        },
        &|peer, map| {
            let (stream, _) = peer.open(&outputs.request(map)).unwrap();
            peer.send(&Frame::StreamRequest { stream_id: format!("{stream}_0") });
            peer.receive_header().unwrap();
        },
    ];
    for step in steps {
        for (map, resets) in (0..3).flat_map(|map| [(map, false), (map, true)]) {
            let mut peer = faro.connect();
            step(&mut peer, map);
            if resets {
                reset_on_drop(&peer.socket);
            }
        }
    }
    // What a vanished peer left in a pipe must not reach the next one.
    outputs.assert_served(&mut faro.connect());
    for gauge in ["faro_connections", "faro_open_streams", "faro_open_blocks"] {
        faro.wait_for_metric(gauge, 0.0);
    }
    wait_for_release(&faro, 0);
    wait_until("the sockets to close", || sockets() <= sockets_at_rest);
}

#[test]
fn silent_peers_are_closed() {
    let faro = Launcher::default().conf("spark.network.timeout", "2s").start();
    let outputs = Outputs::for_each_path(faro.launcher.executor("app", "1"), MAP_BYTES);
    faro.connect().register(&outputs.executor.registration).unwrap();
    let mut not_reading = faro.connect();
    not_reading.request_all(&outputs.request(1));
    let mut with_a_stream = faro.connect();
    with_a_stream.open(&outputs.request(0)).unwrap();
    let mut within_a_frame = faro.connect();
    within_a_frame.socket.write_all(&[0, 0, 0]).unwrap();

    for mut silent in [faro.connect(), within_a_frame, with_a_stream] {
        silent.expect_closed();
    }
    for gauge in ["faro_connections", "faro_open_streams"] {
        faro.wait_for_metric(gauge, 0.0);
    }
    let mut received = Vec::new();
    let end = not_reading.read_to_end(&mut received).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)) && received.len() < MAP_BYTES);
}
