//! Where users come from: `requirepass`, `user` lines and the ACL file.

use std::path::PathBuf;
use std::{fmt, fs};

use super::setting::Line;
use super::values::Parsed;
use super::{Config, file, rewrite};
use crate::access::{Renames, Users};

#[derive(Clone, Default)]
pub struct Access {
    pub users: Users,
    pub renames: Renames,
    pub protected_mode: bool,
    pub log_len: usize,
    pub(super) password: String,
    pub(super) file: String,
    /// The `user` lines, until `load_users`. What they mean depends on settings that may follow them.
    declared: Vec<Line>,
    /// How many of them are the config file's.
    from_file: usize,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

fn as_bytes(line: &[String]) -> Vec<&[u8]> {
    line.iter().map(String::as_bytes).collect()
}

impl Access {
    pub(super) fn declare(&mut self, line: &[String]) -> Parsed<()> {
        // Only a rewrite makes that character, and the user would come back with other rights.
        if line.iter().any(|word| word.contains(char::REPLACEMENT_CHARACTER)) {
            return Err("a user whose name or rules are not UTF-8 text must be kept in an aclfile".into());
        }
        // An option overrides the file, into which a rewrite may have put that very user.
        if let Some(index) =
            self.declared[..self.from_file].iter().position(|old| old.first() == line.first())
        {
            self.declared.remove(index);
            self.from_file -= 1;
        }
        let namesake = self.declared.iter().find(|earlier| earlier.first() == line.first());
        let lines: Vec<_> = namesake.map(Vec::as_slice).into_iter().chain([line]).map(as_bytes).collect();
        Users::default().replaced_by(&lines).map_err(|(_, why)| why)?;
        self.declared.push(line.into());
        Ok(())
    }

    pub(super) fn end_file(&mut self) {
        self.from_file = self.declared.len();
    }

    /// `requirepass` holds unless the default user is declared with passwords of its own. Redis would let
    /// the `nopass` that its own rewrite leaves in a file open the server.
    fn users_from(&self, declarations: &[Vec<&[u8]>]) -> Result<Users, (usize, String)> {
        let mut users = self.users.replaced_by(declarations)?;
        if users.default_user().needs_no_password {
            users.require_password(&self.password);
        }
        Ok(users)
    }

    fn declared_users(&self) -> Users {
        let lines: Vec<_> = self.declared.iter().map(|line| as_bytes(line)).collect();
        self.users_from(&lines).expect("each line was checked")
    }

    /// The `user` lines that a config file needs.
    pub(super) fn lines(&self) -> Vec<Line> {
        let users = if self.declared.is_empty() { self.users.clone() } else { self.declared_users() };
        let implied = self.users_from(&[]).expect("nothing is declared").default_user().declaration();
        let declarations = users.all().map(|user| user.declaration());
        (declarations.filter(|words| self.file.is_empty() && *words != implied))
            .map(|words| words.iter().map(|word| String::from_utf8_lossy(word).into()).collect())
            .collect()
    }

    /// Forgets `requirepass` once it is no password of the default user, so that a rewrite cannot revive it.
    pub fn drop_stale_password(&mut self) {
        if !self.password.is_empty() && !self.users.default_user().has_password(self.password.as_bytes()) {
            tracing::warn!("requirepass has no effect: the ACL gives the default user other passwords");
            self.password.clear();
        }
    }
}

impl Config {
    pub fn acl_file(&self) -> Option<PathBuf> {
        (!self.access.file.is_empty()).then(|| self.dir.join(&self.access.file))
    }

    /// Settles the users at the start, or reads the ACL file again. After an error they are as before.
    pub fn load_users(&mut self) -> Parsed<()> {
        self.access.users = match self.acl_file() {
            None => self.access.declared_users(),
            Some(_) if !self.access.declared.is_empty() => {
                return Err("both aclfile and user lines declare users; keep only one of the two".into());
            }
            Some(path) => {
                let text = file::read(&path)
                    .map_err(|error| format!("cannot read the ACL file {}: {error}", path.display()))?;
                let users = self.read_users(&text);
                users.map_err(|(line, why)| format!("{}:{line}: {why}", path.display()))?
            }
        };
        (self.access.declared, self.access.from_file) = (Vec::new(), 0);
        self.access.drop_stale_password();
        Ok(())
    }

    /// The users that an ACL file with this text gives. An error comes with the number of its line.
    ///
    /// Quotes mean nothing there, as in Redis, so a password may contain them.
    pub fn read_users(&self, text: &[u8]) -> Result<Users, (usize, String)> {
        let (mut numbers, mut declarations) = (Vec::new(), Vec::new());
        for (line, number) in file::lines(text).zip(1..) {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            match words.next() {
                _ if line.contains(&0) => {
                    return Err((number, "it is not plain text; save the file as UTF-8".into()));
                }
                None | Some([b'#', ..]) => continue,
                Some(word) if word.eq_ignore_ascii_case(b"user") => declarations.push(words.collect()),
                Some(_) => {
                    return Err((
                        number,
                        "the line should start with the keyword user and a plain space".into(),
                    ));
                }
            }
            numbers.push(number);
        }
        self.access.users_from(&declarations).map_err(|(index, why)| (numbers[index], why))
    }

    /// After an error or a crash the file is whole.
    pub fn save_users(&self) -> Parsed<()> {
        let path = self.acl_file().ok_or("there is no aclfile")?;
        let text: Vec<u8> =
            self.access.users.all().flat_map(|user| user.line().into_iter().chain(*b"\n")).collect();
        let has_password = self.access.users.all().any(|user| user.password_hashes().len() > 0);
        let target = fs::canonicalize(&path).unwrap_or(path);
        match fs::metadata(&target).ok() {
            Some(metadata) if !metadata.is_file() => Err(std::io::Error::other("it is not a regular file")),
            metadata => rewrite::replace(&target, metadata, &text, has_password),
        }
        .map_err(|error| format!("{}: {error}", target.display()))
    }
}
