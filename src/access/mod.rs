//! Users and what they may do, in the rule language of Redis's ACL.
//!
//! A [`User`] never changes. An edit makes a new [`Users`] at a barrier, and each connection's [`Login`]
//! then takes up its user's new version. So a check reads only what its own thread holds.

mod catalog;
mod login;
mod renames;
mod selector;
mod session;
mod user;
mod users;

pub use catalog::{CATEGORIES, category};
pub use login::Login;
pub use renames::Renames;
pub use selector::{KeyUse, Selector, Subject};
pub use session::{ReplyMode, Session};
pub use user::{RuleError, User, UserId};
pub use users::{DEFAULT_USER, Users};
