use crate::store::{Collection, EventClass, Thresholds};

#[derive(Clone, Default)]
pub struct Zset;

impl Collection for Zset {
    const TYPE_NAME: &'static str = "zset";
    const EVENT_CLASS: EventClass = EventClass::ZSET;

    type Edit<'a> = u8;
    type Cursor = ();

    fn apply(&mut self, _: &u8, _: &Thresholds) -> bool {
        false
    }
    fn rebuild(&self, (): (), _: &mut impl FnMut(u8)) -> Option<()> {
        None
    }
    fn len(&self) -> usize {
        0
    }
    fn encoding(&self) -> &'static str {
        ""
    }
    fn memory_usage(&self, _: usize) -> usize {
        0
    }
}
