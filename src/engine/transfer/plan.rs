//! The layout of a batch: which bytes of which replies, in which order.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::pipes::PAGE_BYTES;
use crate::connection::ChunkRequest;
use crate::shuffle::{FileIdentity, Lookup, OpenFile, Segment};

/// A stretch of one reply, which is a head followed by a body.
pub struct Piece {
    pub want: ChunkRequest,
    /// The file and the range of the whole body.
    identity: Option<FileIdentity>,
    body: Range<u64>,
    head_len: u64,
    /// The stretch, counted from the start of the reply.
    span: Range<u64>,
}

impl Piece {
    pub fn len(&self) -> u64 {
        self.span.end - self.span.start
    }

    pub fn body_len(&self) -> u64 {
        self.body.end - self.body.start
    }

    pub fn ends_reply(&self) -> bool {
        self.span.end == self.head_len + self.body_len()
    }

    fn head_span(&self) -> Range<usize> {
        self.span.start.min(self.head_len) as usize..self.span.end.min(self.head_len) as usize
    }

    /// The file range of the first `len` bytes of the stretch.
    pub fn file_range(&self, len: u64) -> Range<u64> {
        let offset = |at: u64| self.body.start + at.saturating_sub(self.head_len);
        offset(self.span.start)..offset(self.span.start + len)
    }

    /// What is left of the reply once `len` bytes of this stretch are accounted for.
    pub fn rest_after(&self, len: u64) -> ChunkRequest {
        let mut want = self.want.clone();
        let sent = self.span.start + len;
        if sent > 0 {
            want.resume(sent, Lookup::Ranged(self.identity, self.body.clone()));
        }
        if len > 0 {
            want.faults = 0;
        }
        want
    }
}

/// A run of bytes with one source. Never empty.
pub enum Part<'a> {
    Head(&'a [u8]),
    Body(BorrowedFd<'a>, Range<u64>),
}

impl Part<'_> {
    #[allow(clippy::len_without_is_empty, reason = "a part is never empty")]
    pub fn len(&self) -> u64 {
        match self {
            Self::Head(bytes) => bytes.len() as u64,
            Self::Body(_, range) => range.end - range.start,
        }
    }

    fn pages(&self) -> u64 {
        match self {
            Self::Head(_) => self.len().div_ceil(*PAGE_BYTES),
            Self::Body(_, range) => range.end.div_ceil(*PAGE_BYTES) - range.start / *PAGE_BYTES,
        }
    }
}

struct Entry {
    piece: Piece,
    head_at: usize,
    file: Option<Arc<OpenFile>>,
}

#[derive(Default)]
pub struct Plan {
    entries: Vec<Entry>,
    heads: Vec<u8>,
    bytes: u64,
    /// The job's chunks that come after the planned ones.
    pub rest: VecDeque<ChunkRequest>,
}

impl Plan {
    pub fn new(wants: VecDeque<ChunkRequest>) -> Self {
        let (entries, heads) =
            (Vec::with_capacity(wants.len()), Vec::with_capacity(32 * wants.len()));
        Self { entries, heads, bytes: 0, rest: wants }
    }

    /// Adds all that is left of a reply. A failure has no segment.
    pub fn push(&mut self, want: ChunkRequest, segment: Option<Segment>) {
        let Segment { file, range: body } = segment.unwrap_or(Segment { file: None, range: 0..0 });
        let (head_at, body_len) = (self.heads.len(), body.end - body.start);
        want.head(body_len).encode(&mut self.heads);
        let head_len = (self.heads.len() - head_at) as u64;
        let identity = file.as_ref().map(|file| file.stamp.identity);
        let piece =
            Piece { span: want.sent()..head_len + body_len, want, identity, body, head_len };
        self.bytes += piece.len();
        self.entries.push(Entry { piece, head_at, file });
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn first(&self) -> Option<&Piece> {
        self.entries.first().map(|entry| &entry.piece)
    }

    fn parts_of<'a>(&'a self, entry: &'a Entry) -> impl DoubleEndedIterator<Item = Part<'a>> {
        let head = Part::Head(&self.heads[entry.head_at..][entry.piece.head_span()]);
        let range = entry.piece.file_range(entry.piece.len());
        let body = entry.file.as_deref().map(|file| Part::Body(file.as_fd(), range));
        [Some(head), body].into_iter().flatten().filter(|part| part.len() > 0)
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = Part<'_>> {
        self.entries.iter().flat_map(|entry| self.parts_of(entry))
    }

    /// How many pieces fit within `limit`, by some measure.
    fn fitting(&self, limit: u64, measure: impl Fn(&Entry) -> u64) -> usize {
        let mut total = 0;
        let fits = |entry: &&Entry| {
            total += measure(entry);
            total <= limit
        };
        self.entries.iter().take_while(fits).count()
    }

    fn keep(&mut self, count: usize) {
        for Entry { piece, .. } in self.entries.drain(count..).rev() {
            self.bytes -= piece.len();
            self.rest.push_front(piece.want);
        }
    }

    /// Keeps `count` pieces; or if that is none, the start of the first.
    fn keep_or_split(&mut self, count: usize, first_bytes: u64) {
        self.keep(count.max(1).min(self.entries.len()));
        if let (0, [Entry { piece, .. }]) = (count, &mut self.entries[..]) {
            piece.span.end = piece.span.end.min(piece.span.start + first_bytes);
            self.bytes = piece.len();
        }
    }

    pub fn fit_bytes(&mut self, bytes: u64) {
        self.keep_or_split(self.fitting(bytes, |entry| entry.piece.len()), bytes);
    }

    pub fn fit_pages(&mut self, pages: u64) {
        let count =
            self.fitting(pages, |entry| self.parts_of(entry).map(|part| part.pages()).sum());
        // Leave one page for the head and one for an unaligned start.
        self.keep_or_split(count, pages.saturating_sub(2).max(1) * *PAGE_BYTES);
    }

    /// Keeps the pieces that lie wholly within the bytes that were loaded.
    pub fn keep_loaded(&mut self, bytes: u64) {
        self.keep(self.fitting(bytes, |entry| entry.piece.len()));
    }

    /// The file and the bytes left of the head of the only piece.
    pub fn only_file(&self) -> Option<(Arc<OpenFile>, Vec<u8>)> {
        let [entry] = &self.entries[..] else { return None };
        Some((entry.file.clone()?, self.heads[entry.head_at..][entry.piece.head_span()].to_vec()))
    }

    /// The pieces, and the chunks that remain: first of all the rest of a reply that was split.
    pub fn finish(mut self) -> (VecDeque<Piece>, VecDeque<ChunkRequest>) {
        if let Some(last) = self.entries.last().map(|entry| &entry.piece)
            && !last.ends_reply()
        {
            self.rest.push_front(last.rest_after(last.len()));
        }
        (self.entries.into_iter().map(|entry| entry.piece).collect(), self.rest)
    }
}
