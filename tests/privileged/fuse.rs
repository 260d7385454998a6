//! A real, read-only mount whose calls can be stalled, slowed or failed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, MountOption, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty,
    ReplyEntry, ReplyOpen, Request,
};
use parking_lot::Mutex;

use crate::support::{PATIENCE, wait_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Stat,
    Open,
    Read,
    Close,
}

pub const EVERY_CALL: [Call; 4] = [Call::Stat, Call::Open, Call::Read, Call::Close];

#[derive(Default)]
struct Faults {
    stalled: Vec<Call>,
    /// The answers to stalled calls. Their callers cannot even be killed meanwhile.
    withheld: Vec<Box<dyn FnOnce() + Send>>,
    read_time: Duration,
    reads_to_fail: usize,
}

/// Shows the files of a directory. Nothing is cached but file contents, and those only if asked.
struct Mirror {
    /// By inode number, from 1.
    paths: Mutex<Vec<PathBuf>>,
    faults: Arc<Mutex<Faults>>,
    open_flags: FopenFlags,
}

impl Mirror {
    fn path(&self, inode: INodeNo) -> PathBuf {
        self.paths.lock()[inode.0 as usize - 1].clone()
    }

    fn attributes(&self, path: PathBuf) -> Option<FileAttr> {
        let (metadata, mut paths) = (path.metadata().ok()?, self.paths.lock());
        let at = paths.iter().position(|known| *known == path).unwrap_or_else(|| {
            paths.push(path);
            paths.len() - 1
        });
        Some(FileAttr {
            ino: INodeNo(at as u64 + 1),
            size: metadata.len(),
            blocks: metadata.blocks(),
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::from_std(metadata.file_type())?,
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        })
    }

    fn answer(&self, call: Call, answer: impl FnOnce() + Send + 'static) {
        let mut faults = self.faults.lock();
        if faults.stalled.contains(&call) {
            faults.withheld.push(Box::new(answer));
        } else {
            answer();
        }
    }
}

impl Filesystem for Mirror {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.attributes(self.path(parent).join(name));
        self.answer(Call::Stat, move || match found {
            Some(attributes) => reply.entry(&Duration::ZERO, &attributes, Generation(0)),
            None => reply.error(Errno::ENOENT),
        });
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = self.attributes(self.path(inode)).unwrap();
        self.answer(Call::Stat, move || reply.attr(&Duration::ZERO, &attributes));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = self.open_flags;
        self.answer(Call::Open, move || reply.opened(FileHandle(0), flags));
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut faults = self.faults.lock();
        if let Some(left) = faults.reads_to_fail.checked_sub(1) {
            faults.reads_to_fail = left;
            return reply.error(Errno::EIO);
        }
        let read_time = faults.read_time;
        drop(faults);
        // The mount has one thread, so reads queue as they do for one spindle.
        thread::sleep(read_time);
        let mut bytes = vec![0; size as usize];
        let len = File::open(self.path(inode)).unwrap().read_at(&mut bytes, offset).unwrap();
        self.answer(Call::Read, move || reply.data(&bytes[..len]));
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.answer(Call::Close, move || reply.ok());
    }
}

pub struct FaultyDisk {
    faults: Arc<Mutex<Faults>>,
    _mount: BackgroundSession,
}

impl FaultyDisk {
    /// Mounts over `dir`, which then shows the files that it had.
    pub fn over(dir: &Path) -> Self {
        Self::mount(dir, FopenFlags::empty())
    }

    /// The same, but every `read` reaches the disk. Splices still go through the page cache.
    pub fn uncached_over(dir: &Path) -> Self {
        Self::mount(dir, FopenFlags::FOPEN_DIRECT_IO)
    }

    fn mount(dir: &Path, open_flags: FopenFlags) -> Self {
        let backing = dir.with_extension("backing");
        fs::rename(dir, &backing).unwrap();
        fs::create_dir(dir).unwrap();
        let faults = Arc::<Mutex<Faults>>::default();
        let mirror = Mirror { paths: vec![backing].into(), faults: faults.clone(), open_flags };
        let mut config = Config::default();
        config.mount_options.push(MountOption::RO);
        Self { faults, _mount: fuser::spawn_mount(mirror, dir, &config).expect("a FUSE mount") }
    }

    /// Leaves these calls unanswered until the result is dropped.
    pub fn stall(&self, calls: &[Call]) -> Stall {
        self.faults.lock().stalled = calls.into();
        let (faults, (keep, kept)) = (self.faults.clone(), mpsc::channel());
        thread::spawn(move || {
            // A failing test may wait for a stuck process before it drops the stall.
            let _ = kept.recv_timeout(2 * PATIENCE);
            let mut faults = faults.lock();
            faults.stalled.clear();
            faults.withheld.drain(..).for_each(|answer| answer());
        });
        Stall { _keep: keep }
    }

    #[track_caller]
    pub fn wait_for_stuck_call(&self) {
        wait_until("a call to get stuck", || !self.faults.lock().withheld.is_empty());
    }

    pub fn set_read_time(&self, time: Duration) {
        self.faults.lock().read_time = time;
    }

    pub fn fail_reads(&self, count: usize) {
        self.faults.lock().reads_to_fail = count;
    }
}

pub struct Stall {
    _keep: mpsc::Sender<()>,
}
