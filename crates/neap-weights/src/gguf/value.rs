//! Metadata values and their encoding.

use std::fmt;

use bytes::Bytes;

use super::cursor::Cursor;

const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

macro_rules! values {
    ($($kind:literal => $variant:ident($number:ty),)*) => {
        /// One metadata value.
        #[derive(Debug, Clone, PartialEq)]
        #[allow(missing_docs)]
        pub enum Value {
            $($variant($number),)*
            Bool(bool),
            String(String),
            Array(Array),
        }

        $(impl From<$number> for Value {
            fn from(number: $number) -> Self {
                Self::$variant(number)
            }
        })*

        /// The bytes that a value takes, unless it is a string or an array.
        fn fixed_size(kind: u32) -> Result<u64, String> {
            match kind {
                $($kind => Ok(size_of::<$number>() as u64),)*
                BOOL => Ok(1),
                _ => Err(format!("an array can't hold values of type {kind}")),
            }
        }

        impl Value {
            pub(super) fn kind(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $kind,)*
                    Self::Bool(_) => BOOL,
                    Self::String(_) => STRING,
                    Self::Array(_) => ARRAY,
                }
            }

            pub(super) fn read(kind: u32, cursor: &mut Cursor) -> Result<Self, String> {
                Ok(match kind {
                    $($kind => Self::$variant(<$number>::from_le_bytes(cursor.fixed()?)),)*
                    BOOL => Self::Bool(cursor.fixed()? != [0]),
                    STRING => cursor.string()?.into(),
                    ARRAY => Self::Array(Array::read(cursor)?),
                    _ => return Err(format!("no value has type {kind}")),
                })
            }

            pub(super) fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(number) => out.extend(number.to_le_bytes()),)*
                    Self::Bool(flag) => out.push(u8::from(*flag)),
                    Self::String(text) => write_string(text, out),
                    Self::Array(array) => array.write(out),
                }
            }
        }
    };
}

values! {
    0 => U8(u8),
    1 => I8(i8),
    2 => U16(u16),
    3 => I16(i16),
    4 => U32(u32),
    5 => I32(i32),
    6 => F32(f32),
    10 => U64(u64),
    11 => I64(i64),
    12 => F64(f64),
}

impl Value {
    /// An integer of any width that isn't negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// Any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => self.as_integer().map(|number| number as f64),
        }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// An array.
    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(number) => number.into(),
            Self::I8(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U64(number) => number.into(),
            Self::I64(number) => number.into(),
            _ => return None,
        })
    }

    /// An array of strings or of one type of number.
    pub fn array<T: Into<Self> + Default>(items: impl IntoIterator<Item = T>) -> Self {
        let (mut bytes, mut len) = (Vec::new(), 0);
        for item in items {
            item.into().write(&mut bytes);
            len += 1;
        }
        Self::Array(Array { kind: T::default().into().kind(), len, bytes: bytes.into() })
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

/// Values of one type. They stay in the file until they are asked for.
#[derive(Clone, PartialEq)]
pub struct Array {
    kind: u32,
    len: usize,
    bytes: Bytes,
}

impl Array {
    /// The values, in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        let mut cursor = Cursor::new(&self.bytes);
        (0..self.len).map_while(move |_| Value::read(self.kind, &mut cursor).ok())
    }

    fn read(cursor: &mut Cursor) -> Result<Self, String> {
        let kind = cursor.u32()?;
        let size = if kind == STRING { 8 } else { fixed_size(kind)? };
        let len = cursor.count("values", size)?;
        let start = cursor.position();
        if kind == STRING {
            (0..len).try_for_each(|_| cursor.string().map(drop))?;
        } else {
            cursor.take(len as u64 * size)?;
        }
        Ok(Self { kind, len, bytes: cursor.since(start) })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.kind.to_le_bytes());
        out.extend((self.len as u64).to_le_bytes());
        out.extend_from_slice(&self.bytes);
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} values", self.len)
    }
}

pub(super) fn write_string(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}
