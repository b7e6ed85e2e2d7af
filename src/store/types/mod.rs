//! The types of value that are not strings. Adding one means a module and a line in `collections!`.

pub mod hash;
pub mod list;
pub mod set;
pub mod stream;
pub mod zset;

use std::sync::Arc;

use super::collection::{self, Rebuilder};
use super::{Collection, Slice, Stored, Thresholds};

macro_rules! collections {
    ($($code:literal => $variant:ident($collection:ty),)*) => {
        /// The numbers are part of the replication protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($variant = $code,)*
        }

        /// A collection of any type. Copies share it until one of them changes.
        #[derive(Clone)]
        pub enum Value {
            $($variant(Arc<$collection>),)*
        }

        $(impl Stored for $collection {
            const KIND: Kind = Kind::$variant;

            fn within(value: &Value) -> Option<&Arc<Self>> {
                if let Value::$variant(collection) = value { Some(collection) } else { None }
            }

            fn within_mut(value: &mut Value) -> Option<&mut Arc<Self>> {
                if let Value::$variant(collection) = value { Some(collection) } else { None }
            }

            fn into_value(self) -> Value {
                Value::$variant(Arc::new(self))
            }
        })*

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            /// As `TYPE` shows it.
            pub fn name(self) -> &'static str {
                match self { $(Kind::$variant => <$collection>::TYPE_NAME,)* }
            }

            pub(super) fn accepts(self, edits: &[u8]) -> bool {
                match self { $(Kind::$variant => collection::decode::<$collection>(edits).all(|edit| edit.is_some()),)* }
            }

            pub(super) fn replay(self, slice: &mut Slice, db: usize, key: &[u8], edits: &[u8], thresholds: &Thresholds) {
                match self { $(Kind::$variant => collection::replay::<$collection>(slice, db, key, edits, thresholds),)* }
            }
        }

        impl Value {
            pub fn is_shared(&self) -> bool {
                match self { $(Value::$variant(collection) => Arc::strong_count(collection) > 1,)* }
            }

            pub fn kind(&self) -> Kind {
                match self { $(Value::$variant(_) => Kind::$variant,)* }
            }

            pub fn items(&self) -> usize {
                match self { $(Value::$variant(collection) => collection.len(),)* }
            }

            pub fn encoding(&self) -> &'static str {
                match self { $(Value::$variant(collection) => collection.encoding(),)* }
            }

            pub fn memory_usage(&self, samples: usize) -> usize {
                match self { $(Value::$variant(collection) => size_of::<$collection>() + collection.memory_usage(samples),)* }
            }

            pub(super) fn rebuilder(&self) -> Rebuilder {
                match self { $(Value::$variant(collection) => collection::rebuilder(collection.clone()),)* }
            }
        }
    };
}

collections! {
    1 => Hash(hash::Hash),
    2 => List(list::List),
    3 => Set(set::Set),
    4 => Zset(zset::Zset),
    5 => Stream(stream::Stream),
}
