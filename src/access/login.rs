//! Who a connection is.

use std::fmt;
use std::sync::{Arc, LazyLock};

use super::user::is_same_password;
use super::{DEFAULT_USER, User, Users};

/// The user of `sentinel-port`. It is none of the server's users, and their rules allow it nothing.
static SENTINEL_USER: LazyLock<Arc<User>> = LazyLock::new(|| Arc::new(User::new(0, DEFAULT_USER, false)));

/// The default is for the server's own connections, which have no user and may do anything.
#[derive(Clone, Default)]
pub struct Login {
    user: Option<Arc<User>>,
    status: Status,
    is_checked: bool,
    is_on_sentinel_port: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Status {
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
        let status = if users.are_open() { Status::Authenticated } else { Status::Stranger };
        Login::of(users.default_user(), status)
    }

    fn of(user: &Arc<User>, status: Status) -> Login {
        let is_checked = matches!(status, Status::Stranger | Status::Orphan) || !user.is_unrestricted();
        Login { user: Some(user.clone()), status, is_checked, is_on_sentinel_port: false }
    }

    /// For a new connection to `sentinel-port`. An empty `password` is none.
    pub fn new_on_sentinel_port(password: &str) -> Login {
        Login::on_sentinel_port(match password {
            "" => Status::Tolerated,
            _ => Status::Stranger,
        })
    }

    fn on_sentinel_port(status: Status) -> Login {
        Login { is_on_sentinel_port: true, ..Login::of(&SENTINEL_USER, status) }
    }

    pub fn authenticate_on_sentinel_port(password: &str, name: &[u8], offered: &[u8]) -> Option<Login> {
        let is_accepted = password.is_empty() || is_same_password(password.as_bytes(), offered);
        (is_accepted && name == DEFAULT_USER).then(|| match password {
            "" => Login::new_on_sentinel_port(password),
            _ => Login::on_sentinel_port(Status::Authenticated),
        })
    }

    pub fn authenticate(users: &Users, name: &[u8], password: &[u8]) -> Option<Login> {
        let known = users.named(name);
        // The password is hashed whether or not the user exists, so that the time does not tell.
        let user = known.unwrap_or(users.default_user());
        let is_accepted = (user.has_password(password) || user.needs_no_password) && user.is_enabled;
        (is_accepted && known.is_some()).then(|| Login::of(user, Status::Authenticated))
    }

    /// Takes up a change of users.
    pub fn refresh(&mut self, users: &Users) {
        let Some(old) = self.user.clone().filter(|_| !self.is_on_sentinel_port) else { return };
        *self = match (users.with_id(old.id), self.status) {
            (None, _) => Login::of(&old, Status::Orphan),
            (Some(user), Status::Authenticated) => Login::of(user, Status::Authenticated),
            (Some(user), _) if users.are_open() => Login::of(user, Status::Tolerated),
            (Some(user), _) => Login::of(user, Status::Stranger),
        };
    }

    /// False if it may do anything.
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    #[inline]
    pub fn must_authenticate(&self) -> bool {
        matches!(self.status, Status::Stranger | Status::Orphan)
    }

    #[inline]
    pub fn is_on_sentinel_port(&self) -> bool {
        self.is_on_sentinel_port
    }

    /// Whether it may make the server hold only a little input and output.
    #[inline]
    pub fn is_untrusted(&self) -> bool {
        self.is_checked && (self.must_authenticate() || self.is_on_sentinel_port)
    }

    pub fn has_logged_in(&self) -> bool {
        self.status == Status::Authenticated
    }

    pub fn is_orphan(&self) -> bool {
        self.status == Status::Orphan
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
