//! All the users of a server. A copy is cheap.

use std::sync::Arc;

use imbl::OrdMap;

use super::selector::is_one_word;
use super::{User, UserId};

pub const DEFAULT_USER: &[u8] = b"default";

#[derive(Clone)]
pub struct Users {
    by_name: OrdMap<Vec<u8>, Arc<User>>,
    by_id: OrdMap<UserId, Arc<User>>,
    last_id: UserId,
    /// Whether a new user or selector starts with every channel.
    pub opens_channels: bool,
}

impl Default for Users {
    fn default() -> Users {
        let mut users =
            Users { by_name: OrdMap::new(), by_id: OrdMap::new(), last_id: 0, opens_channels: false };
        users.open_default();
        users
    }
}

impl Users {
    fn open_default(&mut self) {
        let rules: [&[u8]; 6] = [b"reset", b"on", b"nopass", b"~*", b"&*", b"+@all"];
        self.edit(DEFAULT_USER, &rules).expect("the rules are valid");
    }

    pub fn named(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(name)
    }

    pub fn with_id(&self, id: UserId) -> Option<&Arc<User>> {
        self.by_id.get(&id)
    }

    pub fn default_user(&self) -> &Arc<User> {
        self.named(DEFAULT_USER).expect("it cannot be deleted")
    }

    /// Whether a connection is the default user without logging in.
    pub fn are_open(&self) -> bool {
        let user = self.default_user();
        user.is_enabled && user.needs_no_password
    }

    /// In order of name.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    /// True if neither has been changed since one was copied from the other.
    pub fn is_same_as(&self, other: &Users) -> bool {
        self.by_id.ptr_eq(&other.by_id)
    }

    /// Makes the user if it is new. Applies all of the rules, or none.
    pub fn edit(&mut self, name: &[u8], rules: &[&[u8]]) -> Result<(), String> {
        if name.is_empty() || !is_one_word(name) {
            return Err("Usernames can't contain spaces or null characters".into());
        }
        let user = match self.named(name) {
            Some(user) => User::clone(user),
            None => User::new(self.last_id + 1, name, self.opens_channels),
        };
        let user = Arc::new(user.with(rules, self.opens_channels).map_err(|error| error.to_string())?);
        self.last_id = self.last_id.max(user.id);
        self.by_id.insert(user.id, user.clone());
        self.by_name.insert(name.into(), user);
        Ok(())
    }

    /// Returns whether there was such a user. It must not be the default one.
    pub fn delete(&mut self, name: &[u8]) -> bool {
        self.by_name.remove(name).and_then(|user| self.by_id.remove(&user.id)).is_some()
    }

    /// Makes this the default user's only password. An empty one means that it needs none.
    pub fn require_password(&mut self, password: &str) {
        let rule = if password.is_empty() { "nopass".into() } else { format!(">{password}") };
        self.edit(DEFAULT_USER, &[b"resetpass", rule.as_bytes()]).expect("any password is valid");
    }

    /// The users that `declarations` make, each a name and its rules, in place of these. One whose name stays
    /// keeps its connections. An error comes with the index of its declaration.
    pub fn replaced_by(&self, declarations: &[Vec<&[u8]>]) -> Result<Users, (usize, String)> {
        let (mut users, mut declared) = (self.clone(), std::collections::HashSet::new());
        users.open_default();
        for (index, words) in declarations.iter().enumerate() {
            let (name, rules) = words.split_first().ok_or((index, "the user has no name".into()))?;
            if !declared.insert(*name) {
                return Err((index, format!("Duplicate user '{}' found", name.escape_ascii())));
            }
            (users.edit(name, &[b"reset"]).and_then(|()| users.edit(name, rules)))
                .map_err(|why| (index, why))?;
        }
        for name in self.by_name.keys().filter(|name| *name != DEFAULT_USER && !declared.contains(&name[..]))
        {
            users.delete(name);
        }
        Ok(users)
    }
}
