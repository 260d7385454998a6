//! One declaration gives a message's type, its decoder and its encoder, so they cannot disagree.

use bytes::{BufMut, Bytes};
use roaring::RoaringBitmap;

use super::codec::{DecodeError, Reader, Writer};

/// A value with an encoding of its own. Errors call it `name`.
pub trait Field: Sized {
    fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError>;
    fn write(&self, out: &mut Vec<u8>);

    fn to_bytes(&self) -> Bytes {
        let mut out = Vec::new();
        self.write(&mut out);
        out.into()
    }
}

macro_rules! primitives {
    ($($type:ty: $read:expr, $write:expr;)*) => {$(
        impl Field for $type {
            fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError> {
                let read: fn(&mut Reader, _) -> _ = $read;
                read(r, name)
            }

            fn write(&self, out: &mut Vec<u8>) {
                let write: fn(&mut Vec<u8>, &Self) = $write;
                write(out, self);
            }
        }
    )*};
}

// Java has no unsigned numbers, so an unsigned one here is one that must not be negative.
primitives! {
    bool: |r, name| Ok(r.u8(name)? != 0), |out, flag| out.put_u8(u8::from(*flag));
    i32: |r, name| r.i32(name), |out, value| out.put_i32(*value);
    i64: |r, name| r.i64(name), |out, value| out.put_i64(*value);
    u32: |r, name| r.i32(name)?.try_into().or(Err(DecodeError::Invalid(name))),
        |out, value| out.put_u32(*value);
    u64: |r, name| r.i64(name)?.try_into().or(Err(DecodeError::NegativeLength(name))),
        |out, value| out.put_u64(*value);
    String: |r, name| r.string(name), |out, text| out.put_string(text);
    Bytes: |r, name| r.bytes(name).map(Bytes::copy_from_slice), |out, all| out.put_byte_array(all);
    RoaringBitmap: |r, name| r.bitmap(name), |out, bitmap| out.put_bitmap(bitmap);
}

impl<T: Field> Field for Vec<T> {
    fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError> {
        at_most(r, name, usize::MAX)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.len());
        self.iter().for_each(|element| element.write(out));
    }
}

/// An array. Its count is checked first, since room is made for all before any is read.
pub fn at_most<T: Field>(
    r: &mut Reader,
    name: &'static str,
    count_max: usize,
) -> Result<Vec<T>, DecodeError> {
    let count = r.element_count(name)?;
    if count > count_max {
        return Err(DecodeError::TooManyElements(name));
    }
    let mut elements = Vec::with_capacity(count);
    for _ in 0..count {
        elements.push(T::read(r, name)?);
    }
    Ok(elements)
}

impl<T: Field> Field for Option<T> {
    fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError> {
        bool::read(r, name)?.then(|| T::read(r, name)).transpose()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError> {
        Ok((A::read(r, name)?, B::read(r, name)?))
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}

/// Declares structs, whose fields travel in order, or an enum, whose variant's number goes first as
/// one byte. The enums after `and` number their own variants, and share that byte.
///
/// A field with an encoding that is not its type's is followed by `[read]` or `[read, write]`.
macro_rules! wire {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty $([$($with:expr),+])?,)*
    })+) => {$(
        $(#[$meta])*
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Field for $name {
            fn read(r: &mut Reader, _: &'static str) -> Result<Self, DecodeError> {
                Ok(Self { $($field: wire!(@read r $field: $type $(, $($with),+)?)?,)* })
            }

            fn write(&self, out: &mut Vec<u8>) {
                $(wire!(@write out (&self.$field) $($($with),+)?);)*
            }
        }
    )+};
    ($(#[$meta:meta])* pub enum $name:ident {$(
        $(#[$doc:meta])* $variant:ident
        $(($inner:ty $([$($inner_with:expr),+])?))?
        $({ $($field:ident: $type:ty $([$($with:expr),+])?),* $(,)? })?
        = $kind:expr,
    )*} $(and { $($group:ident($members:ty),)* })?) => {
        $(#[$meta])*
        #[repr(u8)]
        pub enum $name {
            $($(#[$doc])* $variant $(($inner))? $({ $($field: $type),* })? = $kind,)*
            $($($group($members),)*)?
        }

        impl $name {
            /// Reads what follows the variant's number. `None` if no variant has that number.
            #[allow(unused_variables)]
            pub(super) fn read_kind(kind: u8, r: &mut Reader) -> Result<Option<Self>, DecodeError> {
                $(if kind == $kind {
                    return Ok(Some(Self::$variant
                        $((wire!(@read r $variant: $inner $(, $($inner_with),+)?)?))?
                        $({ $($field: wire!(@read r $field: $type $(, $($with),+)?)?),* })?
                    ));
                })*
                $($(if let Some(member) = <$members>::read_kind(kind, r)? {
                    return Ok(Some(Self::$group(member)));
                })*)?
                Ok(None)
            }
        }

        impl Field for $name {
            fn read(r: &mut Reader, name: &'static str) -> Result<Self, DecodeError> {
                Self::read_kind(r.u8(name)?, r)?.ok_or(DecodeError::Invalid(name))
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $((wire!(@bind inner $inner)))? $({ $($field),* })? => {
                        out.push($kind);
                        $(wire!(@write out (inner as &$inner) $($($inner_with),+)?);)?
                        $($(wire!(@write out $field $($($with),+)?);)*)?
                    })*
                    $($(Self::$group(member) => member.write(out),)*)?
                }
            }
        }
    };
    (@bind $binding:ident $type:ty) => { $binding };
    (@read $r:ident $name:ident: $type:ty) => { <$type>::read($r, stringify!($name)) };
    (@read $r:ident $name:ident: $type:ty, $read:expr $(, $write:expr)?) => {{
        let read: fn(&mut Reader, &'static str) -> Result<$type, DecodeError> = $read;
        read($r, stringify!($name))
    }};
    (@write $out:ident $value:tt $($read:expr)?) => { $value.write($out) };
    (@write $out:ident $value:tt $read:expr, $write:expr) => { $write($out, $value) };
}

pub(super) use wire;
