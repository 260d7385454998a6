//! What a running faro refuses, and what it logs as the cause.

use std::io::Write;
use std::net::Shutdown;

use bytes::Bytes;
use faro::internals::auth::{ClientStep, sasl};
use faro::internals::limits::auth::{HANDSHAKE_STEPS_MAX, UNAUTHENTICATED_FRAME_BYTES_MAX};
use faro::internals::wire::{DiagnoseCorruption, Frame, Message, Names, RegisterExecutor};

use super::{APP, Certificate, FALLBACK, SECRET, Session, Settings};
use super::{assert_says, seal, set_secret};
use crate::support::{Faro, RawConnection};

fn rpc(body: impl Into<Bytes>) -> Frame {
    Frame::RpcRequest { request_id: 1, body: body.into() }
}

/// Every request that names the session's application. Each would read or change its data.
fn requests_for(victim: &Session, faro: &Faro) -> Vec<Message> {
    let RegisterExecutor { app_id, exec_id, .. } = victim.executor.registration.clone();
    let files = ["data", "index"].map(|kind| format!("shuffle_0_0_0.{kind}"));
    vec![
        victim.request(),
        Message::OpenBlocks {
            app_id: app_id.clone(),
            exec_id: exec_id.clone(),
            block_ids: Names::from_iter(["shuffle_0_0_0"]),
        },
        Message::RegisterExecutor(faro.launcher.executor(&app_id, &exec_id).registration),
        Message::RemoveBlocks {
            app_id: app_id.clone(),
            exec_id: exec_id.clone(),
            block_ids: files.iter().collect(),
        },
        Message::GetLocalDirsForExecutors {
            app_id: app_id.clone(),
            exec_ids: vec![exec_id.clone()],
        },
        Message::DiagnoseCorruption(DiagnoseCorruption {
            app_id,
            exec_id,
            shuffle_id: 0,
            map_id: 0,
            reduce_id: 0,
            checksum: 0,
            algorithm: "ADLER32".into(),
        }),
    ]
}

/// Expects nothing but failures until the connection closes.
#[track_caller]
fn assert_only_failures(connection: &mut RawConnection) {
    connection.socket.shutdown(Shutdown::Write).unwrap();
    while let Ok(frame) = connection.receive_header() {
        use Frame::{ChunkFetchFailure, RpcFailure, StreamFailure};
        let failed =
            matches!(frame, RpcFailure { .. } | ChunkFetchFailure { .. } | StreamFailure { .. });
        assert!(failed, "{frame:?}");
    }
}

#[test]
fn every_frame_type_is_refused_before_authentication() {
    let faro = Settings::sasl().launcher().start();
    let mut victim = Session::start(&faro, &Settings::sasl(), APP);
    let request = victim.request();
    let (stream_id, _) = victim.connection.open(&request).unwrap();
    let (name, error, body) = (format!("{stream_id}_0"), String::new(), Bytes::new());
    let mut frames = vec![
        Frame::ChunkFetchRequest { stream_id, chunk_index: 0 },
        Frame::ChunkFetchSuccess { stream_id, chunk_index: 0, body_len: 0 },
        Frame::ChunkFetchFailure { stream_id, chunk_index: 0, error: error.clone() },
        Frame::RpcResponse { request_id: 1, body: body.clone() },
        Frame::RpcFailure { request_id: 1, error: error.clone() },
        Frame::StreamRequest { stream_id: name.clone() },
        Frame::StreamResponse { stream_id: name.clone(), body_len: 0 },
        Frame::StreamFailure { stream_id: name, error },
        Frame::UploadStream { request_id: 1, meta: request.encode(), body_len: 0 },
        Frame::MergedBlockMetaRequest {
            request_id: 1,
            app_id: APP.into(),
            shuffle_id: 0,
            shuffle_merge_id: 0,
            reduce_id: 0,
        },
        Frame::MergedBlockMetaSuccess { request_id: 1, num_chunks: 0, body },
    ];
    for request in requests_for(&victim, &faro) {
        frames.extend([rpc(request.encode()), Frame::OneWayMessage { body: request.encode() }]);
    }
    for frame in &frames {
        for is_mid_handshake in [false, true] {
            let mut connection = faro.connect();
            if is_mid_handshake {
                connection.send(&rpc(sasl::Request::encode(APP, &[])));
                connection.receive_rpc(1).unwrap();
            }
            connection.send(frame);
            assert_only_failures(&mut connection);
        }
    }
    faro.wait_for_metric(
        r#"faro_errors_total{cause="unauthenticated"}"#,
        2.0 * frames.len() as f64,
    );
    victim.assert_fetches();
}

#[test]
fn a_stranger_gets_small_frames_and_few_attempts() {
    let faro = Settings::sasl().launcher().start();
    let mut connection = faro.connect();
    let len = UNAUTHENTICATED_FRAME_BYTES_MAX as u64 + 1;
    connection.socket.write_all(&len.to_be_bytes()).unwrap();
    connection.expect_closed();

    let mut connection = faro.connect();
    for _ in 0..HANDSHAKE_STEPS_MAX {
        let refusal = connection.rpc(&Message::BlocksRemoved { count: 0 }).unwrap_err();
        assert_says(refusal, "spark.authenticate=true");
    }
    connection.expect_closed();
}

#[test]
fn one_application_cannot_act_for_another() {
    for settings in [Settings::sasl(), Settings::aes("GCM", 2)] {
        let faro = settings.launcher().start();
        set_secret(&faro, "other", "its own");
        let mut victim = Session::start(&faro, &settings, APP);
        let mut other = Session::start(&faro, &settings.with_secret("its own"), "other");
        for request in requests_for(&victim, &faro) {
            other.connection.send(&Frame::OneWayMessage { body: request.encode() });
            let refusal = other.connection.rpc(&request).unwrap_err();
            assert_eq!(refusal, "Client for other not authorized for application app-1.");
        }
        let request = victim.request();
        let (stream, _) = victim.connection.open(&request).unwrap();
        assert!(other.connection.chunk(stream, 0).is_err());

        other.connection.send(&rpc(sasl::Request::encode(APP, &[])));
        assert!(other.connection.receive_rpc(1).is_err(), "a connection is bound once");
        victim.assert_fetches();
        other.assert_fetches();
    }
}

#[test]
fn only_the_log_tells_a_wrong_secret_from_an_unknown_application() {
    for client in [Settings::sasl(), Settings::aes("CTR", 1)] {
        let mut server = client.clone();
        server.0.retain(|(key, _)| key != "spark.authenticate.secret");
        let faro = server.launcher().start();
        faro.wait_for_log("spark.authenticate is on with no secret");
        set_secret(&faro, APP, "its own");
        let [wrong, unknown] =
            [APP, "new\nline"].map(|app| client.connect(&faro, app).err().unwrap());
        assert_eq!(wrong, unknown);
        assert_says(faro.wait_for_log("the secrets differ"), APP);
        assert_says(faro.wait_for_log("no secret is known"), "new");
        assert!(!faro.log().contains(SECRET) && !faro.log().contains("its own"));
    }
}

#[test]
fn an_altered_record_closes_the_connection_and_has_no_effect() {
    let certificate = Certificate::self_signed();
    for settings in [Settings::aes("GCM", 1), Settings::sasl().with_tls(&certificate)] {
        let faro = settings.launcher().start();
        let mut session = Session::start(&faro, &settings, APP);
        let removal = requests_for(&session, &faro).swap_remove(3);
        let mut record = session.connection.encode(&rpc(removal.encode()));
        *record.last_mut().unwrap() ^= 1;
        session.connection.socket.write_all(&record).unwrap();
        assert!(session.connection.receive_header().is_err());
        faro.wait_for_log("fails its integrity check");
        faro.wait_for_metric("faro_connections", 0.0);

        session.connection = settings.connect(&faro, APP).unwrap();
        session.assert_fetches();
    }
}

#[test]
fn plain_requests_sent_behind_a_key_exchange_are_not_obeyed() {
    for settings in [Settings::aes("CTR", 1), Settings::aes("GCM", 2)] {
        let faro = settings.launcher().start();
        let mut victim = Session::start(&faro, &settings, APP);
        let ClientStep::Send { request, .. } = settings.client().start(APP) else { panic!() };
        let removal = requests_for(&victim, &faro).swap_remove(3);
        let mut connection = faro.connect();
        let both = [rpc(request), rpc(removal.encode())].map(|frame| connection.encode(&frame));
        connection.socket.write_all(&both.concat()).unwrap();
        connection.receive_rpc(1).unwrap();
        connection.expect_closed();
        victim.assert_fetches();
    }
}

#[test]
fn a_cut_handshake_is_logged_and_leaves_nothing_behind() {
    let certificate = Certificate::self_signed();
    let first_bytes =
        |settings: &Settings| match (settings.client().tls(), settings.client().start(APP)) {
            (Ok(Some(mut tls)), _) => seal(&mut tls, &[]),
            (_, ClientStep::Send { request, .. }) => {
                let mut bytes = Vec::new();
                rpc(request).encode(&mut bytes);
                bytes
            }
            _ => panic!("no handshake"),
        };
    // The key exchange is over once its one request is whole.
    for (settings, spared) in [
        (Settings::sasl(), 0),
        (Settings::aes("GCM", 2), 1),
        (Settings::default().with_tls(&certificate), 0),
    ] {
        let (mut faro, bytes) = (settings.launcher().start(), first_bytes(&settings));
        // A port probe is not worth a line.
        drop(faro.connect());
        for len in [1, 20, bytes.len() - spared] {
            let mut socket = faro.connect().socket;
            socket.write_all(&bytes[..len]).unwrap();
            socket.shutdown(Shutdown::Write).unwrap();
            std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
        }
        faro.wait_for_metric("faro_connections", 0.0);
        Session::start(&faro, &settings, APP).assert_fetches();
        faro.stop();
        assert_eq!(faro.log().matches("in the middle of its handshake").count(), 3, "{settings:?}");
    }
}

#[test]
fn a_client_with_other_settings_fails_and_the_log_names_the_setting() {
    let certificate = Certificate::self_signed();
    let tls = Settings::default().with_tls(&certificate);
    for (server, client, setting) in [
        (Settings::aes("CTR", 1), Settings::aes("GCM", 1), "spark.network.crypto.cipher"),
        (Settings::aes("GCM", 2), Settings::aes("CTR", 2), "spark.network.crypto.cipher"),
        (Settings::aes("CTR", 1), Settings::aes("CTR", 2), "crypto.authEngineVersion"),
        (Settings::aes("GCM", 2), Settings::aes("GCM", 1), "crypto.authEngineVersion"),
        (tls.clone(), Settings::default(), "spark.ssl.rpc.enabled"),
        (Settings::default(), tls.clone(), "spark.ssl.rpc.enabled"),
    ] {
        let faro = server.launcher().start();
        let mut connection = client.connect(&faro, APP).unwrap();
        connection.send_rpc(&faro.launcher.executor(APP, "1").blocks(0, 0, [0]));
        let _ = std::io::copy(&mut connection.socket, &mut std::io::sink());
        assert_says(faro.wait_for_log("must be the same on both sides"), setting);
    }
    let faro = Faro::start();
    for client in [Settings::sasl(), Settings::aes("GCM", 2)] {
        assert_says(client.connect(&faro, APP).err().unwrap(), "spark.authenticate is off");
    }
    faro.wait_for_log("spark.authenticate is off");
}

#[test]
fn the_legacy_exchange_is_refused_and_sasl_may_follow_only_if_allowed() {
    for is_allowed in [false, true] {
        let server = Settings::aes("GCM", 2);
        let server = if is_allowed { server.with(FALLBACK, "true") } else { server };
        let faro = server.launcher().start();
        let mut connection = faro.connect();
        connection.send(&rpc(&b"\xFA\0\0\0\x05app-1"[..]));
        assert_says(connection.receive_rpc(1).unwrap_err(), "CVE-2021-38296");
        match connection.secure(&Settings::sasl().client(), APP) {
            Ok(_) if is_allowed => faro.wait_for_log("a client connected without encryption"),
            Err(refusal) if !is_allowed => {
                assert_says(refusal, "spark.network.crypto.saslFallback=true");
                faro.wait_for_log("spark.network.crypto.saslFallback=true")
            }
            outcome => panic!("{:?}", outcome.err()),
        };
    }
}
