//! Chooses what leaves a full cache, so that one caller's installs do not cost another its packages.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// An environment in the cache.
pub struct Cached {
    pub folder: PathBuf,
    pub bytes: u64,
    /// The callers whose packages it holds, who share its size equally. Never empty.
    pub users: Vec<String>,
    pub must_stay: bool,
}

/// Has environments removed until the rest fit in `max_bytes`. `cached` lists the last used first.
///
/// The caller that has most gives up its longest unused one, which goes once no caller has it. One that has no more
/// than an equal share loses nothing. `remove` says whether the environment is gone.
pub fn evict<E>(
    mut cached: Vec<Cached>,
    max_bytes: u64,
    mut remove: impl FnMut(&Path) -> Result<bool, E>,
) -> Result<(), E> {
    while cached.iter().map(|each| each.bytes).sum::<u64>() > max_bytes {
        let Some((place, user)) = next_to_give_up(&cached, max_bytes) else { break };
        let oldest = &mut cached[place];
        if oldest.users.len() > 1 {
            oldest.users.retain(|other| *other != user);
        } else if remove(&oldest.folder)? {
            cached.remove(place);
        } else {
            oldest.must_stay = true;
        }
    }
    Ok(())
}

fn next_to_give_up(cached: &[Cached], max_bytes: u64) -> Option<(usize, String)> {
    let mut shares: HashMap<&String, u64> = HashMap::new();
    for each in cached {
        for user in &each.users {
            *shares.entry(user).or_default() += each.bytes / each.users.len() as u64;
        }
    }
    let equal_share = max_bytes / shares.len() as u64;
    let movable = cached.iter().enumerate().filter(|(_, each)| !each.must_stay);
    let claims = movable.flat_map(|(place, each)| each.users.iter().map(move |user| (place, user)));
    let (place, user) = claims.max_by_key(|(place, user)| (shares[user], *place))?;
    (shares[user] > equal_share).then(|| (place, user.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each environment is `NAME BYTES USERS`. Those whose names start with `held` cannot be removed.
    fn removed(environments: &[&str], max_bytes: u64) -> Vec<String> {
        let parse = |text: &&str| {
            let words: Vec<String> = text.split(' ').map(String::from).collect();
            let bytes = words[1].parse().unwrap();
            Cached { folder: (&words[0]).into(), bytes, users: words[2..].into(), must_stay: false }
        };
        let mut removed = Vec::new();
        let remove = |folder: &Path| {
            let name = folder.display().to_string();
            let is_free = !name.starts_with("held");
            removed.extend(is_free.then_some(name));
            Ok::<_, ()>(is_free)
        };
        evict(environments.iter().map(parse).collect(), max_bytes, remove).unwrap();
        removed
    }

    #[test]
    fn the_caller_that_has_most_loses_its_oldest() {
        let cached = ["new 40 a", "middle 40 a", "shared 10 a b", "old 40 a", "oldest 10 b"];
        assert_eq!(removed(&cached, 140), [""; 0]);
        assert_eq!(removed(&cached, 100), ["old"]);
        assert_eq!(removed(&cached, 60), ["old", "middle"]);
    }

    #[test]
    fn what_one_caller_holds_costs_another_only_what_is_over_its_share() {
        assert_eq!(removed(&["held 200 a", "new 40 b", "old 40 b"], 100), ["old"]);
    }
}
