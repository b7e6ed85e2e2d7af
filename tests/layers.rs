//! Imports point one way: a folder of `src/` uses only those that `lib.rs` lists before it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources_in(&path) } else { vec![path] }).collect()
}

#[test]
fn no_folder_uses_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let listing = fs::read_to_string(root.join("lib.rs")).unwrap();
    let layers: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    assert_eq!((layers.first(), layers.last()), (Some(&"base"), Some(&"runtime")));
    for (height, layer) in layers.iter().enumerate() {
        for path in sources_in(&root.join(layer)) {
            let text = fs::read_to_string(&path).unwrap();
            let used = layers[height + 1..].iter().find(|above| text.contains(&format!("crate::{above}")));
            assert_eq!(used, None, "{}", path.display());
        }
    }
}
