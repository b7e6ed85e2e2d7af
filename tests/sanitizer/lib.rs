//! The store and what it stands on, as a crate that is quick to build with AddressSanitizer. It sets no
//! allocator, so every block comes from the sanitizer's own.

#[path = "../../src/base/mod.rs"]
pub mod base;
#[path = "../../src/protocol/mod.rs"]
pub mod protocol;
#[path = "../../src/store/mod.rs"]
pub mod store;

/// `run` requires the sanitizer to stop this.
#[test]
#[allow(unsafe_code)]
fn planted_overrun() {
    let entry = store::Entry::new(b"key", b"value", None);
    // SAFETY: none. It reads the first byte beyond the entry.
    unsafe { entry.value().as_ptr_range().end.read_volatile() };
}
