//! A list of block or file names that takes no more memory than it does on the wire.

use std::borrow::Cow;
use std::fmt;

use super::codec::{DecodeError, Reader, Writer};
use super::schema::Field;

/// A request may hold millions, and a `String` for each would take ten times the request's size.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Names {
    count: usize,
    /// Each name after its length.
    encoded: Vec<u8>,
}

impl Field for Names {
    fn read(r: &mut Reader, field: &'static str) -> Result<Self, DecodeError> {
        let (count, start) = (r.element_count(field)?, r.rest());
        (0..count).try_for_each(|_| r.bytes(field).map(drop))?;
        Ok(Self { count, encoded: start[..start.len() - r.rest().len()].into() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.count);
        out.extend_from_slice(&self.encoded);
    }
}

impl Names {
    pub fn push(&mut self, name: &str) {
        self.count += 1;
        self.encoded.put_string(name);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Malformed UTF-8 becomes U+FFFD, as it does in Spark.
    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, str>> + Clone {
        let mut r = Reader::new(&self.encoded);
        std::iter::from_fn(move || r.bytes("a name").ok().map(String::from_utf8_lossy))
    }
}

impl<S: AsRef<str>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut list = Self::default();
        names.into_iter().for_each(|name| list.push(name.as_ref()));
        list
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
