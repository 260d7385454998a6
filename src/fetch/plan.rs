//! The layout of a batch: which bytes of which replies, in which order.

use std::collections::VecDeque;
use std::ops::Range;

use super::leftovers::Leftovers;
use crate::connection::ChunkRequest;
use crate::shuffle::{DiskId, FileIdentity, Lookup, OpenFile, Segment};
use crate::sync::Handle;

/// A stretch of one reply, which is a header followed by a body.
pub struct Piece {
    pub chunk: ChunkRequest,
    /// The file and the range of the whole body.
    file: Option<(DiskId, FileIdentity)>,
    /// Keeps the bytes within reach if the file is removed in the middle of the reply.
    open: Option<Handle<OpenFile>>,
    body: Range<u64>,
    header_len: u64,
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

    pub fn disk(&self) -> Option<DiskId> {
        self.file.map(|(disk, _)| disk)
    }

    pub fn ends_reply(&self) -> bool {
        self.span.end == self.header_len + self.body_len()
    }

    fn header_span(&self) -> Range<usize> {
        self.span.start.min(self.header_len) as usize..self.span.end.min(self.header_len) as usize
    }

    /// The file range of the first `len` bytes of the stretch.
    pub fn file_range(&self, len: u64) -> Range<u64> {
        let offset = |at: u64| self.body.start + at.saturating_sub(self.header_len);
        offset(self.span.start)..offset(self.span.start + len)
    }

    /// What is left of the reply once `len` bytes of this stretch are accounted for.
    pub fn rest_after(&self, len: u64) -> ChunkRequest {
        let mut chunk = self.chunk.clone();
        let sent = self.span.start + len;
        if sent > 0 {
            let range = self.body.clone();
            let lookup = match (self.file, self.open.clone().filter(|file| file.may_be_held)) {
                (Some((_, identity)), None) => Lookup::Ranged(Some(identity), range),
                (_, file) => Lookup::Begun(Segment { file, range }),
            };
            chunk.resume(sent, lookup);
        }
        if len > 0 {
            chunk.set_faults(0);
            chunk.prefetched = false;
        }
        chunk
    }
}

/// A piece, and where its bytes come from. The header may be empty; the body's range never is.
pub struct PieceSource<'a> {
    pub chunk: &'a ChunkRequest,
    pub header: &'a [u8],
    pub body: Option<(&'a Handle<OpenFile>, Range<u64>)>,
}

impl PieceSource<'_> {
    pub fn body_len(&self) -> u64 {
        self.body.as_ref().map_or(0, |(_, range)| range.end - range.start)
    }

    pub fn len(&self) -> u64 {
        self.header.len() as u64 + self.body_len()
    }
}

struct Entry {
    piece: Piece,
    header_at: usize,
}

pub struct BatchPlan {
    entries: Vec<Entry>,
    headers: Vec<u8>,
    bytes: u64,
    /// Its `rest` comes after the planned chunks.
    pub leftovers: Leftovers,
}

impl BatchPlan {
    pub fn new(chunks: VecDeque<ChunkRequest>) -> Self {
        let (entries, headers) =
            (Vec::with_capacity(chunks.len()), Vec::with_capacity(32 * chunks.len()));
        Self {
            entries,
            headers,
            bytes: 0,
            leftovers: Leftovers { rest: chunks, ..Default::default() },
        }
    }

    /// The next chunk to locate, unless the batch is full.
    pub fn next_chunk(&mut self, bytes_max: u64) -> Option<ChunkRequest> {
        (self.bytes < bytes_max).then(|| self.leftovers.rest.pop_front())?
    }

    /// Adds all that is left of a reply. A failure has no segment.
    pub fn push(&mut self, chunk: ChunkRequest, segment: Option<Segment>) {
        let Segment { file, range: body } = segment.unwrap_or(Segment { file: None, range: 0..0 });
        let (header_at, body_len) = (self.headers.len(), body.end - body.start);
        chunk.head(body_len).encode(&mut self.headers);
        let header_len = (self.headers.len() - header_at) as u64;
        let piece = Piece {
            span: chunk.sent()..header_len + body_len,
            file: file.as_ref().map(|file| (file.disk, file.stamp.identity)),
            open: file,
            chunk,
            body,
            header_len,
        };
        self.bytes += piece.len();
        self.entries.push(Entry { piece, header_at });
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn pieces(&self) -> impl Iterator<Item = PieceSource<'_>> {
        self.entries.iter().map(|Entry { piece, header_at }| {
            let range = piece.file_range(piece.len());
            PieceSource {
                chunk: &piece.chunk,
                header: &self.headers[*header_at..][piece.header_span()],
                body: piece.open.as_ref().filter(|_| !range.is_empty()).map(|file| (file, range)),
            }
        })
    }

    /// Each piece's chunk, and the file that its range was looked up for.
    pub fn files(&self) -> impl Iterator<Item = (&ChunkRequest, Option<&Handle<OpenFile>>)> {
        self.entries.iter().map(|entry| (&entry.piece.chunk, entry.piece.open.as_ref()))
    }

    pub fn chunks_mut(&mut self) -> impl Iterator<Item = &mut ChunkRequest> {
        self.entries.iter_mut().map(|entry| &mut entry.piece.chunk)
    }

    /// How many pieces fit within `limit`, by some measure.
    pub fn fitting(&self, limit: u64, measure: impl Fn(&PieceSource) -> u64) -> usize {
        let mut total = 0;
        let fits = |piece: &PieceSource| {
            total += measure(piece);
            total <= limit
        };
        self.pieces().take_while(fits).count()
    }

    /// Returns all but the first `count` pieces to the front of the rest.
    pub fn keep(&mut self, count: usize) {
        for Entry { piece, .. } in self.entries.drain(count.min(self.entries.len())..).rev() {
            self.bytes -= piece.len();
            self.leftovers.rest.push_front(piece.chunk);
        }
    }

    /// Keeps `count` pieces; or if that is none, the start of the first.
    pub fn keep_or_split(&mut self, count: usize, first_bytes: u64) {
        self.keep(count.max(1));
        if let (0, [Entry { piece, .. }]) = (count, &mut self.entries[..]) {
            piece.span.end = piece.span.end.min(piece.span.start + first_bytes);
            self.bytes = piece.len();
        }
    }

    pub fn fit_bytes(&mut self, bytes: u64) {
        if self.bytes > bytes {
            self.keep_or_split(self.fitting(bytes, |piece| piece.len()), bytes);
        }
    }

    /// Sends the pieces that are not cached to their disks. `hits` has a flag for each piece.
    pub fn remove_misses(&mut self, hits: &[bool]) {
        let mut flagged = self.entries.iter().zip(hits);
        if let Some(at) = flagged.position(|(entry, hit)| !hit && entry.piece.chunk.is_pinned()) {
            self.entries[at].piece.chunk.missed = true;
            self.keep(at);
        }
        let mut hits = hits.iter();
        for Entry { mut piece, .. } in self.entries.extract_if(.., |_| hits.next() == Some(&false))
        {
            self.bytes -= piece.len();
            piece.chunk.missed = true;
            self.leftovers.moved.push(piece.chunk);
        }
    }

    /// The pieces, and the chunks that remain: first of all the rest of a reply that was split.
    pub fn finish(mut self) -> (VecDeque<Piece>, Leftovers) {
        if let Some(last) = self.entries.last().map(|entry| &entry.piece)
            && !last.ends_reply()
        {
            self.leftovers.rest.push_front(last.rest_after(last.len()));
        }
        let pieces = self.entries.into_iter().map(|Entry { piece, .. }| Piece {
            open: piece.open.filter(|file| file.may_be_held),
            ..piece
        });
        (pieces.collect(), self.leftovers)
    }
}
