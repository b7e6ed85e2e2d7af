//! The text of `INFO`. Most of its fields are a fixed name and a number, which need no formatter.

use std::fmt::{self, Write};

use crate::base::{Id, Offset};

#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn with_room(bytes: usize) -> Fields {
        Fields(String::with_capacity(bytes))
    }

    pub fn begin_section(&mut self, title: &str) {
        let gap = if self.0.is_empty() { "" } else { "\r\n" };
        self.0.extend([gap, "# ", title, "\r\n"]);
    }

    #[inline]
    pub fn add(&mut self, name: impl Text, value: impl Text) {
        name.write_to(&mut self.0);
        self.0.push(':');
        value.write_to(&mut self.0);
        self.0.push_str("\r\n");
    }

    /// Whole lines.
    pub fn add_text(&mut self, lines: &str) {
        self.0.push_str(lines);
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

pub trait Text {
    fn write_to(&self, out: &mut String);
}

macro_rules! texts {
    ($($($kind:ty),* => |$value:ident, $out:ident| $write:expr;)*) => {$($(
        impl Text for $kind {
            #[inline]
            fn write_to(&self, $out: &mut String) {
                let $value = self;
                $write
            }
        }
    )*)*};
}

texts! {
    str, String => |text, out| out.push_str(text);
    u8, u16, u32, u64, u128, usize, i32, i64 => |number, out| out.push_str(itoa::Buffer::new().format(*number));
    fmt::Arguments<'_>, Id, Offset => |value, out| write!(out, "{value}").expect("a string takes any text");
}

impl<T: Text + ?Sized> Text for &T {
    #[inline]
    fn write_to(&self, out: &mut String) {
        T::write_to(self, out);
    }
}
