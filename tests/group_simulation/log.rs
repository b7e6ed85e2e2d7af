//! A server's data as the list of its writes. Copies share their common beginning.

use std::rc::Rc;

use quorate::base::Offset;
use quorate::base::time::UnixMs;

#[derive(Clone, Default)]
pub struct Log(Option<Rc<Node>>);

struct Node {
    len: u64,
    write: Write,
    before: Log,
}

#[derive(Clone, Copy)]
pub enum Write {
    /// A new key.
    Key { deadline: UnixMs },
    /// An epoch's first write, which deletes the keys that have expired by then.
    First { deletes_until: UnixMs },
}

impl Log {
    pub fn offset(&self) -> Offset {
        Offset(self.0.as_ref().map_or(0, |node| node.len))
    }

    pub fn push(&mut self, write: Write) {
        *self = Log(Some(Rc::new(Node { len: self.offset().0 + 1, write, before: self.clone() })));
    }

    /// Itself, and then each shorter one, down to the empty one.
    fn beginnings(&self) -> impl Iterator<Item = &Log> {
        std::iter::successors(Some(self), |log| log.0.as_ref().map(|node| &node.before))
    }

    pub fn up_to(&self, offset: Offset) -> &Log {
        self.beginnings().find(|log| log.offset() <= offset).unwrap()
    }

    fn is(&self, other: &Log) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    pub fn continues(&self, earlier: &Log) -> bool {
        self.up_to(earlier.offset()).is(earlier)
    }

    pub fn shared_with(&self, other: &Log) -> Offset {
        let both = self.up_to(other.offset()).beginnings().zip(other.up_to(self.offset()).beginnings());
        both.into_iter().find(|(own, theirs)| own.is(theirs)).unwrap().0.offset()
    }

    /// Newest first, each with its offset.
    pub fn writes(&self) -> impl Iterator<Item = (Offset, Write)> {
        self.beginnings().filter_map(|log| Some((log.offset(), log.0.as_ref()?.write)))
    }
}
