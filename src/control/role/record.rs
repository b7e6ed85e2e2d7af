//! How a role that a failover has given outlives a restart, although the settings may name the old one.

use std::mem;

use super::{LinkState, Role};
use crate::config::Config;
use crate::log::AssignedRole;
use crate::net::Endpoint;

#[derive(Clone)]
pub struct RoleRecord {
    is_stored: bool,
    /// See `AssignedRole::overrides`.
    stated: [Option<Endpoint>; 2],
    wants_config_rewritten: bool,
}

impl RoleRecord {
    pub fn new(config: &Config) -> RoleRecord {
        RoleRecord {
            is_stored: false,
            stated: [config.replicaof.clone(), config.replicaof.clone()],
            wants_config_rewritten: false,
        }
    }

    pub fn store(&mut self) {
        self.is_stored = true;
    }

    /// What is to be stored with the data.
    pub fn of(&self, role: &Role) -> Option<AssignedRole> {
        self.is_stored.then(|| AssignedRole {
            primary: role.primary().cloned(),
            overrides: self.stated.clone(),
            is_assigned: role.is_assigned(),
        })
    }

    /// At a start: the stored role, unless the settings have been changed since.
    pub fn resume(&mut self, stored: Option<AssignedRole>) -> Option<AssignedRole> {
        let stored = stored.filter(|stored| stored.overrides.contains(&self.stated[0]))?;
        match &stored.primary {
            primary if *primary == self.stated[0] => {}
            Some(primary) => tracing::warn!(
                "Following {primary}, as a failover has made it the primary. The settings do not say so"
            ),
            None => tracing::warn!(
                "Going on as the primary that a failover has made it, although replicaof is still set"
            ),
        }
        self.is_stored = true;
        Some(stored)
    }

    pub fn want_rewrite(&mut self) {
        self.wants_config_rewritten = true;
    }

    /// Not before the link is up: the new primary waits for this server until then, and the disk may be slow.
    pub fn rewrite_if_wanted(&mut self, role: &Role, config: &Config) {
        if (role.link() == LinkState::Up || role.leading().is_some())
            && mem::take(&mut self.wants_config_rewritten)
            && let Err(error) = self.rewrite(config)
        {
            tracing::warn!("The config file still names the old role: {error}");
        }
    }

    /// `CONFIG REWRITE`.
    pub fn rewrite(&mut self, config: &Config) -> Result<(), String> {
        crate::config::rewrite(config)?;
        if config.file.is_some() {
            self.stated[1] = config.replicaof.clone();
        }
        Ok(())
    }
}
