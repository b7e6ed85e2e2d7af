//! Who a connection is.

use std::fmt;
use std::sync::Arc;

use super::{User, Users};

/// The default is for the server's own connections, which have no user and may do anything.
#[derive(Clone, Default)]
pub struct Login {
    user: Option<Arc<User>>,
    repl_state: PersistedReplState,
    is_checked: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum PersistedReplState {
    #[default]
    Authenticated,
    /// It has not logged in, and the default user has since been opened to all.
    Tolerated,
    Stranger,
    /// Its user has been deleted.
    Orphan,
}

impl Login {
    /// For a new connection.
    pub fn new(users: &Users) -> Login {
        let repl_state =
            if users.are_open() { PersistedReplState::Authenticated } else { PersistedReplState::Stranger };
        Login::of(users.default_user(), repl_state)
    }

    fn of(user: &Arc<User>, repl_state: PersistedReplState) -> Login {
        let is_checked = matches!(repl_state, PersistedReplState::Stranger | PersistedReplState::Orphan)
            || !user.is_unrestricted();
        Login { user: Some(user.clone()), repl_state, is_checked }
    }

    pub fn authenticate(users: &Users, name: &[u8], password: &[u8]) -> Option<Login> {
        let known = users.named(name);
        // The password is hashed whether or not the user exists, so that the time does not tell.
        let user = known.unwrap_or(users.default_user());
        let is_accepted = (user.has_password(password) || user.needs_no_password) && user.is_enabled;
        (is_accepted && known.is_some()).then(|| Login::of(user, PersistedReplState::Authenticated))
    }

    /// Takes up a change of users.
    pub fn refresh(&mut self, users: &Users) {
        let Some(old) = self.user.clone() else { return };
        *self = match (users.with_id(old.id), self.repl_state) {
            (None, _) => Login::of(&old, PersistedReplState::Orphan),
            (Some(user), PersistedReplState::Authenticated) => {
                Login::of(user, PersistedReplState::Authenticated)
            }
            (Some(user), _) if users.are_open() => Login::of(user, PersistedReplState::Tolerated),
            (Some(user), _) => Login::of(user, PersistedReplState::Stranger),
        };
    }

    /// False if it may do anything.
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    #[inline]
    pub fn must_authenticate(&self) -> bool {
        matches!(self.repl_state, PersistedReplState::Stranger | PersistedReplState::Orphan)
    }

    pub fn is_orphan(&self) -> bool {
        self.repl_state == PersistedReplState::Orphan
    }

    pub fn user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    pub fn name(&self) -> &[u8] {
        self.user().map_or(b"(superuser)", |user| &user.name)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name().escape_ascii())
    }
}
