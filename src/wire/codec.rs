//! Spark's primitive encodings: big-endian integers and length-prefixed strings and arrays.

use bytes::BufMut;
use roaring::RoaringBitmap;

use crate::limits::ARRAY_ELEMENTS_MAX;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message is cut short in {0}")]
    Truncated(&'static str),
    #[error("{0} has a negative length")]
    NegativeLength(&'static str),
    #[error("{0} takes the message past the limit of {ARRAY_ELEMENTS_MAX} array elements")]
    TooManyElements(&'static str),
    #[error("Unknown message type: {0}")]
    UnknownMessage(u8),
    #[error("{0} is not valid")]
    Invalid(&'static str),
}

/// Reads fields, checking every length against the bytes that are left before it allocates.
#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    /// Shared by all arrays of a message, so that nesting cannot multiply the limit.
    elements_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, elements_left: ARRAY_ELEMENTS_MAX }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn fixed<const N: usize>(&mut self, field: &'static str) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated(field))?;
        self.rest = rest;
        Ok(*head)
    }

    pub fn u8(&mut self, field: &'static str) -> Result<u8, DecodeError> {
        self.fixed(field).map(u8::from_be_bytes)
    }

    pub fn i32(&mut self, field: &'static str) -> Result<i32, DecodeError> {
        self.fixed(field).map(i32::from_be_bytes)
    }

    pub fn i64(&mut self, field: &'static str) -> Result<i64, DecodeError> {
        self.fixed(field).map(i64::from_be_bytes)
    }

    fn count(&mut self, field: &'static str) -> Result<usize, DecodeError> {
        usize::try_from(self.i32(field)?).map_err(|_| DecodeError::NegativeLength(field))
    }

    pub fn bytes(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.count(field)?;
        self.rest.split_off(..len).ok_or(DecodeError::Truncated(field))
    }

    /// Malformed UTF-8 becomes U+FFFD, as it does in Spark.
    pub fn string(&mut self, field: &'static str) -> Result<String, DecodeError> {
        Ok(String::from_utf8_lossy(self.bytes(field)?).into_owned())
    }

    /// A set in Roaring's portable format, which is little-endian and gives its own length.
    pub fn bitmap(&mut self, field: &'static str) -> Result<RoaringBitmap, DecodeError> {
        RoaringBitmap::deserialize_from(&mut self.rest).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => DecodeError::Truncated(field),
            _ => DecodeError::Invalid(field),
        })
    }

    /// The length of an array whose elements take at least four bytes each, as all of Spark's do.
    pub(super) fn element_count(&mut self, field: &'static str) -> Result<usize, DecodeError> {
        let count = self.count(field)?;
        if count > self.rest.len() / 4 {
            return Err(DecodeError::Truncated(field));
        }
        self.elements_left =
            self.elements_left.checked_sub(count).ok_or(DecodeError::TooManyElements(field))?;
        Ok(count)
    }
}

/// The writing side of [`Reader`].
pub trait Writer: BufMut + Sized {
    fn put_count(&mut self, count: usize) {
        // Nothing this long fits a frame, so the receiver refuses it rather than misreading it.
        self.put_i32(i32::try_from(count).unwrap_or(-1));
    }

    fn put_byte_array(&mut self, bytes: &[u8]) {
        self.put_count(bytes.len());
        self.put_slice(bytes);
    }

    fn put_string(&mut self, text: &str) {
        self.put_byte_array(text.as_bytes());
    }

    fn put_bitmap(&mut self, bitmap: &RoaringBitmap) {
        bitmap.serialize_into(self.writer()).expect("the buffer grows to fit");
    }
}

impl<B: BufMut> Writer for B {}
