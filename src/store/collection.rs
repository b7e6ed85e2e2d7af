//! What a type of collection provides, so that replication and snapshots need know nothing else about it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{EventClass, Kind, Slice, Value};

/// The key holds a value of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongType;

/// The sizes up to which values keep their compact forms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Thresholds {
    pub hash_entries: usize,
    pub hash_value: usize,
    pub intset_entries: usize,
    pub set_entries: usize,
    pub set_value: usize,
    pub zset_entries: usize,
    pub zset_value: usize,
    /// Items per chunk, or from -1 to -5 for 4 KiB to 64 KiB.
    pub list_chunk: i64,
    /// Zero is no limit, for these two.
    pub stream_node_entries: usize,
    pub stream_node_bytes: usize,
    pub hll_sparse_bytes: usize,
}

/// Implemented by `collections!`.
pub trait Stored: Sized {
    const KIND: Kind;
    fn within(value: &Value) -> Option<&Arc<Self>>;
    fn within_mut(value: &mut Value) -> Option<&mut Arc<Self>>;
    fn into_value(self) -> Value;
}

/// A write clones the collection if a snapshot or a `COPY` shares it, so a large one must be made of
/// shared chunks that are each cloned only when they change. `default` should not allocate.
pub trait Collection: Stored + Clone + Default + Send + Sync + 'static {
    const TYPE_NAME: &'static str;
    const EVENT_CLASS: EventClass;
    /// Whether the key stays when its last item goes.
    const MAY_BE_EMPTY: bool = false;

    /// The only way that it changes. Its postcard encoding is part of the replication protocol, so new
    /// variants go at the end. The result may depend on nothing but the collection's contents: not on a
    /// clock, chance, hash order or the thresholds.
    type Edit<'a>: Serialize + Deserialize<'a>;
    /// How far `rebuild` has come.
    type Cursor: Default + Send + 'static;

    /// Returns whether anything changed. It must bear any edit in any state without a panic.
    fn apply(&mut self, edit: &Self::Edit<'_>, thresholds: &Thresholds) -> bool;

    /// Emits the edits that would take `edit` back, unless a copy of the collection is the better way. Returns which.
    fn reverse(&self, _edit: &Self::Edit<'_>, _emit: &mut impl FnMut(Self::Edit<'_>)) -> bool {
        false
    }

    /// What the edit's event names besides the key.
    fn subkey<'a>(_edit: &Self::Edit<'a>) -> Option<&'a [u8]> {
        None
    }

    /// Emits the next hundred or so of the edits that turn an empty collection into this one.
    fn rebuild(&self, cursor: Self::Cursor, emit: &mut impl FnMut(Self::Edit<'_>)) -> Option<Self::Cursor>;

    fn len(&self) -> usize;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Redis's name for its nearest form, for `OBJECT ENCODING`.
    fn encoding(&self) -> &'static str;

    /// Bytes on the heap, estimated from about `samples` items.
    fn memory_usage(&self, samples: usize) -> usize;
}

/// Each call appends more encoded edits, and tells whether those were the last.
pub(super) type Rebuilder = Box<dyn FnMut(&mut Vec<u8>) -> bool + Send>;

pub(super) fn rebuilder<T: Collection>(collection: Arc<T>) -> Rebuilder {
    let mut cursor = Some(T::Cursor::default());
    Box::new(move |out| {
        cursor =
            cursor.take().and_then(|cursor| collection.rebuild(cursor, &mut |edit| encode::<T>(&edit, out)));
        cursor.is_none()
    })
}

#[inline]
pub(super) fn encode<T: Collection>(edit: &T::Edit<'_>, out: &mut Vec<u8>) {
    postcard::to_io(edit, out).expect("a vector takes any edit");
}

/// Ends after the first `None`, which stands for a malformed edit.
pub fn decode<T: Collection>(mut edits: &[u8]) -> impl Iterator<Item = Option<T::Edit<'_>>> {
    std::iter::from_fn(move || {
        let decoded = (!edits.is_empty()).then(|| postcard::take_from_bytes(edits).ok())?;
        edits = decoded.as_ref().map_or(&[], |(_, rest)| rest);
        Some(decoded.map(|(edit, _)| edit))
    })
}

pub(super) fn replay<T: Collection>(
    slice: &mut Slice,
    db: usize,
    key: &[u8],
    edits: &[u8],
    thresholds: &Thresholds,
) {
    slice.edit(db, key, |collection: &mut T| {
        decode::<T>(edits).flatten().for_each(|edit| _ = collection.apply(&edit, thresholds));
        true
    });
}
