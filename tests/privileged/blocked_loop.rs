//! A block looks cached and is not, so its hung disk blocks the loop's own thread.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::fuse::{Call, FaultyDisk};
use crate::mounts::{Mount, make_ext4};
use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, RawConnection, wait_until};

const SPLICED_BYTES: usize = 400 << 10;
const LARGE_BYTES: usize = 3 << 20;

/// One loop, with one executor on a healthy disk and one on ext4 over a device that can hang.
struct Node {
    faro: Faro,
    healthy: Outputs,
    doomed: Outputs,
    _mount: Mount,
    device: FaultyDisk,
    /// Last, since it deletes the directories that the others use.
    launcher: Launcher,
}

impl Node {
    fn start(io: &str, block_bytes: usize) -> Self {
        let launcher = Launcher::default().disks(2).args(["--threads", "1", "--io", io]);
        let on = |id, root: &PathBuf| ExecutorDirs::create("app", id, std::slice::from_ref(root));
        let healthy = Outputs::for_each_path(on("1", &launcher.roots[0]), 24 << 20);
        let doomed = Outputs::write(on("2", &launcher.roots[1]), [[block_bytes]; 2]);
        let (dir, image) =
            ["device", "device/image"].map(|name| launcher.scratch().join(name)).into();
        fs::create_dir(&dir).unwrap();
        make_ext4(&image, &launcher.roots[1]);
        let device = FaultyDisk::uncached_over(&dir);
        let _mount = Mount::ext4(&image, "ro,noload", &launcher.roots[1]);
        Self { faro: launcher.start(), healthy, doomed, _mount, device, launcher }
    }

    /// Caches all but a stretch of each doomed block that no try looks at.
    fn warm_with_holes(&self, connection: &mut RawConnection) {
        for map in 0..2 {
            let mut file =
                File::open(self.doomed.executor.path(&format!("shuffle_0_{map}_0.data"))).unwrap();
            // Page by page, since the kernel drops no part of a large folio.
            posix_fadvise(file.as_fd(), 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM).unwrap();
            while file.read(&mut [0; 4096]).unwrap() > 0 {}
        }
        self.doomed.assert_served(connection);
        for map in 0..2 {
            let file =
                File::open(self.doomed.executor.path(&format!("shuffle_0_{map}_0.data"))).unwrap();
            posix_fadvise(
                file.as_fd(),
                64 << 10,
                64 << 10,
                PosixFadviseAdvice::POSIX_FADV_DONTNEED,
            )
            .unwrap();
        }
        // Or the loop device would find the hole in its own file's cache.
        File::open(self.launcher.scratch().join("device/image")).unwrap();
    }

    fn rescues(&self) -> f64 {
        self.faro.metric("faro_loop_rescues_total")
    }
}

/// Raw connections never retry, and take no reply that they have not asked for.
#[test]
fn a_loop_that_hangs_with_receives_and_sends_pending_loses_and_repeats_nothing() {
    for (io, block_bytes) in
        ["uring", "epoll"].into_iter().flat_map(|io| [(io, SPLICED_BYTES), (io, LARGE_BYTES)])
    {
        let node = Node::start(io, block_bytes);
        let (mut victim, mut second, mut quiet) =
            (node.faro.connect(), node.faro.connect(), node.faro.connect());
        for outputs in [&node.healthy, &node.doomed] {
            victim.register(&outputs.executor.registration).unwrap();
        }
        node.healthy.assert_served(&mut victim);
        // More than their sockets take, on each path, so these are in the middle of a send.
        let ask = |map| {
            let mut reader = node.faro.connect();
            let stream = reader.request_all(&node.healthy.request(map));
            (reader, stream)
        };
        let mut stalled = [0, 1, 2].map(ask);
        node.warm_with_holes(&mut victim);

        let stall = node.device.stall(&[Call::Read]);
        let waiting = victim.request_all(&node.doomed.request(0));
        node.device.wait_for_stuck_call();
        // These arrive while the loop is blocked, or just after.
        let opening = quiet.send_rpc(&node.healthy.request(0));
        let (first, rest) = stalled.split_first_mut().unwrap();
        assert!(first.0.receive_all(first.1).unwrap() == node.healthy.maps[0]);
        quiet.receive_stream(opening).unwrap();
        assert_eq!(node.rescues(), 1.0, "{block_bytes} bytes on {io}");
        assert_eq!(node.faro.threads("faro-loop-").len(), 2);

        // The same disk does not stop the new thread.
        let also_waiting = second.request_all(&node.doomed.request(1));
        node.healthy.assert_served(&mut node.faro.connect());
        assert_eq!(node.rescues(), 1.0);

        // The old thread wakes beside requests and sends that are not its own any more.
        let opening = quiet.send_rpc(&node.healthy.request(1));
        drop(stall);
        quiet.receive_stream(opening).unwrap();
        wait_until("the old thread to end", || node.faro.threads("faro-loop-").len() == 1);
        assert!(victim.receive_all(waiting).unwrap() == node.doomed.maps[0]);
        assert!(second.receive_all(also_waiting).unwrap() == node.doomed.maps[1]);
        for ((reader, stream), map) in rest.iter_mut().zip(&node.healthy.maps[1..]) {
            assert!(reader.receive_all(*stream).unwrap() == *map);
        }
        for connection in
            stalled.iter_mut().map(|(reader, _)| reader).chain([&mut victim, &mut second])
        {
            connection.assert_unanswered();
            node.doomed.assert_served(connection);
        }
    }
}
