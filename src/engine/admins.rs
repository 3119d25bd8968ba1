//! Lets an admin act on another caller's workspaces and sessions.

use std::ffi::CString;

use nix::unistd::{Uid, User, getgrouplist};

use super::admission::Caller;
use super::facade::Engine;
use crate::blocking::blocking;
use crate::error::{Error, ErrorKind, Result};
use crate::policy::is_plain_name;

impl Engine {
    /// The caller of this `name`, with the pins of `caller`, who must be an admin. Without a name, `caller` itself.
    ///
    /// The result may be root's identity, so it must reach nothing but workspaces and sessions.
    pub(crate) async fn act_for(&self, caller: &Caller, name: Option<&str>) -> Result<Caller> {
        let Some(name) = name else { return Ok(caller.clone()) };
        if !self.is_admin(caller) {
            return Err(Error::new("only an admin may act for another caller")
                .hint("root and the daemon's own user are admins, as is a caller with `admin = true` in the config")
                .or_kind(ErrorKind::Refused));
        }
        let engine = self.clone();
        let wanted = name.to_owned();
        let Some(mut other) = blocking(move || engine.find_caller(&wanted)).await? else {
            return Err(Error::new(format!("there is no caller named `{name:.80}`"))
                .hint("give a token's name, a user's name, or a caller as the history shows it, such as uid-1000")
                .or_kind(ErrorKind::NotFound));
        };
        tracing::info!("{} acts for {}", caller.name, other.name);
        other.pinned = caller.pinned.clone();
        Ok(other)
    }

    /// The history's forms come first, so that a token's name can never stand for another caller. Blocks.
    fn find_caller(&self, name: &str) -> Result<Option<Caller>> {
        if let Some(uid) = name.strip_prefix("uid-").and_then(|digits| digits.parse().ok()) {
            return Ok(Some(user_with_groups(Uid::from_raw(uid))));
        }
        if let Some(token) = name.strip_prefix("token-") {
            return self.find_token(token);
        }
        let user = || User::from_name(name).ok().flatten().map(|user| user_with_groups(user.uid));
        Ok(self.find_token(name)?.or_else(user))
    }

    /// A revoked token counts while it has workspaces. Blocks.
    fn find_token(&self, name: &str) -> Result<Option<Caller>> {
        let caller = Caller::token(name);
        let is_known = is_plain_name(name)
            && (!self.workspace_store().names(&caller.name).is_empty()
                || self.tokens().list()?.iter().any(|token| token.name == name));
        Ok(is_known.then_some(caller))
    }
}

/// Its groups decide which of the config's rules is its own. Blocks.
fn user_with_groups(uid: Uid) -> Caller {
    let account = User::from_uid(uid).ok().flatten();
    let groups = account.and_then(|user| getgrouplist(&CString::new(user.name).ok()?, user.gid).ok());
    Caller::user(uid.as_raw(), groups.into_iter().flatten().map(|group| group.as_raw()).collect())
}
