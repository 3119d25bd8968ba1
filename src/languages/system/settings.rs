//! The files of `/etc` that are the same for a run on the host's system and for one on an image.

pub const NETWORK_FILES: [(&str, &str); 3] = [
    ("/etc/hostname", "sandbox\n"),
    ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
    ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
];

/// Without these git refuses to commit, and to touch a folder whose owner is not mapped.
pub const GIT_CONFIG: &str = "[user]\nname = sandbox\nemail = sandbox@localhost\n[safe]\ndirectory = *\n";
