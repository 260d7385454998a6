//! `faro fetch`: copy blocks from a service to standard output or to files.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use tempfile::NamedTempFile;

use super::remote::RemoteArgs;
use super::{Outcome, block_on};
use crate::client::{BlockId, Fetch, Piece};

#[derive(Args)]
pub struct FetchArgs {
    /// shuffle_SHUFFLE_MAP_REDUCE, the batch shuffle_SHUFFLE_MAP_START_END, or rdd_RDD_SPLIT
    #[arg(value_name = "BLOCK", required = true)]
    blocks: Vec<BlockId>,
    /// Write each block to a file of its name here, not all in order to standard output
    #[arg(long, short, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Use stream requests, as Spark does to fetch to disk. Blocks of 2 GiB and more need them
    #[arg(long)]
    stream: bool,
    /// Ask as Spark 2 does, which its service needs
    #[arg(long)]
    old_protocol: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn run(args: FetchArgs) -> Outcome {
    let client = args.remote.client()?;
    let mut fetch =
        client.fetch(args.remote.executor, args.blocks.iter().copied()).stream_mode(args.stream);
    if args.old_protocol {
        fetch = fetch.old_protocol(true);
    }
    match &args.output_dir {
        Some(dir) => block_on(to_files(fetch, dir, &args.blocks)),
        None if io::stdout().is_terminal() => {
            Err("blocks are binary: redirect standard output, or give --output-dir".into())
        }
        None => block_on(to_stdout(fetch)),
    }
}

/// A file gets its block's name only when it is whole.
async fn to_files(mut fetch: Fetch, dir: &Path, blocks: &[BlockId]) -> Outcome {
    let cannot_write = |error| format!("cannot write to {}: {error}", dir.display());
    fs::create_dir_all(dir).map_err(cannot_write)?;
    let mut unfinished = HashMap::<usize, NamedTempFile>::new();
    let mut write = |piece: Piece| -> io::Result<()> {
        let file = match unfinished.remove(&piece.index) {
            Some(file) => file,
            None => tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(dir)?,
        };
        file.as_file().write_all(&piece.bytes)?;
        if piece.is_last() {
            file.persist(dir.join(blocks[piece.index].to_string()))?;
        } else {
            unfinished.insert(piece.index, file);
        }
        Ok(())
    };
    while let Some(piece) = fetch.next().await? {
        write(piece).map_err(cannot_write)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn to_stdout(mut fetch: Fetch) -> Outcome {
    // Rust's own standard output would search the binary data for line ends.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut out = InOrder::new(BufWriter::new(stdout));
    let written = loop {
        let Some(piece) = fetch.next().await? else { break out.out.flush() };
        if let Err(error) = out.write(&piece) {
            break Err(error);
        }
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the blocks: {error}").into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes blocks in the order asked for. Pieces that come early wait in a temporary file.
struct InOrder<W> {
    out: W,
    current: usize,
    early: HashMap<usize, Vec<Spooled>>,
    spool: Option<File>,
}

struct Spooled {
    start: u64,
    len: u64,
    is_last: bool,
}

impl<W: Write> InOrder<W> {
    fn new(out: W) -> Self {
        Self { out, current: 0, early: HashMap::new(), spool: None }
    }

    fn write(&mut self, piece: &Piece) -> io::Result<()> {
        if piece.index != self.current {
            return self.set_aside(piece);
        }
        self.out.write_all(&piece.bytes)?;
        self.current += usize::from(piece.is_last());
        while let (Some(pieces), Some(spool)) = (self.early.remove(&self.current), &mut self.spool)
        {
            for Spooled { start, len, is_last } in pieces {
                spool.seek(SeekFrom::Start(start))?;
                io::copy(&mut spool.take(len), &mut self.out)?;
                self.current += usize::from(is_last);
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, piece: &Piece) -> io::Result<()> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            None => self.spool.insert(tempfile::tempfile()?),
        };
        let start = spool.seek(SeekFrom::End(0))?;
        spool.write_all(&piece.bytes)?;
        let spooled = Spooled { start, len: piece.bytes.len() as u64, is_last: piece.is_last() };
        self.early.entry(piece.index).or_default().push(spooled);
        Ok(())
    }
}
