//! The file of a listening Unix socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use super::StartError;
use crate::config::Config;

/// Removes the file when dropped.
pub struct SocketFile(PathBuf);

impl SocketFile {
    pub fn listen(path: &Path, config: &Config) -> Result<(Socket, SocketFile), StartError> {
        let (mode, group) = (config.unix_socket_mode, group_id(&config.unix_socket_group)?);
        let listen = || {
            if is_left_over(path) {
                fs::remove_file(path)?;
            }
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.bind(&SockAddr::unix(path)?)?;
            let file = SocketFile(path.into());
            // Nobody can connect before `listen`, so the umask's permissions are never in force.
            if mode != 0 {
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            if group.is_some() {
                chown(path, None, group).map_err(io::Error::other)?;
            }
            socket.listen(config.tcp_backlog)?;
            Ok((socket, file))
        };
        listen().map_err(|error: io::Error| {
            let cure = match error.kind() {
                ErrorKind::AddrInUse => {
                    "stop the program that has it, or choose another path with --unixsocket"
                }
                ErrorKind::Other => "give --unixsocketgroup a group that this user is in",
                _ => "give --unixsocket a path of under 108 bytes in a directory that this user may write",
            };
            format!("cannot listen on {path:?}: {error}; {cure}")
        })
    }
}

fn group_id(name: &str) -> Result<Option<u32>, StartError> {
    if name.is_empty() {
        return Ok(None);
    }
    let id = uzers::get_group_by_name(name).map(|group| group.gid()).or(name.parse().ok());
    id.map(Some).ok_or_else(|| format!("there is no group {name:?}; give --unixsocketgroup another"))
}

/// Only the socket of a server that has died is replaced: not a live one, and no other kind of file.
fn is_left_over(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
        && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.0) {
            tracing::warn!("Cannot remove {:?}: {error}", self.0);
        }
    }
}
