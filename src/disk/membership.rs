//! The file in which a member of a group keeps who it is, and the newest record that it has seen.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::directory::{rename, write_synced};
use super::manifest::FileId;
use super::{Naming, Result};
use crate::group::Membership;

const NAME: &str = "quorate-member";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct MemberFile {
    format: u32,
    /// The data directory. A copy of it is another member.
    home: FileId,
    membership: Membership,
}

fn home_of(directory: &Path) -> Result<FileId> {
    Ok(FileId::of(&fs::metadata(directory).cannot("read", directory)?))
}

/// Without one the server is a new member, which is always safe.
pub fn read_membership(directory: &Path) -> Result<Option<Membership>> {
    let path = directory.join(NAME);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.cannot("read", &path)?,
    };
    let is_sound = |file: &MemberFile| {
        file.format == FORMAT && file.membership.record.as_ref().is_none_or(|record| record.is_sound())
    };
    let file =
        serde_json::from_slice(&bytes).ok().filter(is_sound).ok_or("it is damaged").cannot("read", &path)?;
    if file.home != home_of(directory)? {
        return Err(format!("{} has been copied from another directory", path.display()));
    }
    Ok(Some(file.membership))
}

pub fn write_membership(directory: &Path, membership: Membership) -> Result<()> {
    let (file, draft) = (
        MemberFile { format: FORMAT, home: home_of(directory)?, membership },
        directory.join(format!("{NAME}.tmp")),
    );
    write_synced(&draft, &serde_json::to_vec_pretty(&file).expect("it is plain data"))?;
    rename(&draft, &directory.join(NAME))
}
