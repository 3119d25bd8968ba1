//! The files of `/etc` that the programs in `/usr` came with.
//!
//! A file is shown if everyone may read it and it is exactly what its package installed, by dpkg's own checksum. So it
//! holds nothing that the host's owner wrote. The files are copied to the cache, where no later edit reaches them, and
//! a sandbox gets them with one mount and a link for each name in `/etc`.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use wildmatch::WildMatch;

use crate::languages::layout::Tree;
use crate::paths::{normalize, rebase};
use crate::sandbox::{Bind, Entry, Owner};
use crate::store::{make_private, write_atomically};

const ETC: &str = "/etc";

/// Where a sandbox has the copy.
const COPY: &str = "/sandbox/etc";

/// Raise it with each change to which files are shown, so that older copies are not used.
const RULES_VERSION: u32 = 2;

const DPKG_STATUS: &str = "/var/lib/dpkg/status";

/// The checksums of the files that packages install through ucf, as R and PHP do.
const UCF_HASHES: &str = "/var/lib/ucf/hashfile";

/// Shown even if edited: their programs do not start without them, and they have no place for a credential.
const ESSENTIAL: &str = "/etc/java-*/security/java.security /etc/java-*/jvm*.cfg /etc/java-*/logging.properties \
    /etc/matplotlibrc /etc/R/ldpaths /etc/R/Makeconf";

/// Made on the host, but of public certificates only.
const JAVA_TRUST_STORE: &str = "/etc/ssl/certs/java/cacerts";

/// Names in `/etc` that serve booting, logging in and administration. A run has no use for them, and each link costs
/// time. The first two are shown live. Our own config is among them, since no run may see it.
const LEFT_OUT: &str = "alternatives fonts NetworkManager PackageKit UPower X11 acpi adduser.conf apache2 apparmor* \
    apport appstream.conf apt avahi bash.bash* bash_completion* bindresvport.blacklist bluetooth ca-certificates* \
    chrony cloud console-setup cron* cups dbus-1 debconf.conf debuginfod default deluser.conf depmod.d dhcp* dpkg \
    e2scrub.conf environment* ethertypes fakechroot fuse.conf fwupd gdm3 grub* host.conf init* iproute2 issue* kernel* ld.so.* \
    libaudit.conf lighttpd logcheck login.defs logrotate* lvm mdadm mke2fs.conf modprobe.d modules* needrestart \
    network* pam.* polkit-1 ppp profile* rc* rsyslog* sandboxd security selinux sensors* skel ssh sudo* sysctl* systemd \
    tmpfiles.d ucf.conf udev ufw update-* xattr.conf";

/// A copy of those files, as of one state of dpkg's database.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PackagedEtc {
    stamp: Option<String>,
    folder: Option<PathBuf>,
}

impl PackagedEtc {
    /// Makes the copy, unless `cache` has a current one. Blocks.
    pub fn prepare(cache: &Path) -> Self {
        let Some(stamp) = stamp() else { return Self::default() };
        let folder = find_or_copy(cache, &stamp)
            .inspect_err(|error| tracing::warn!(%error, "cannot copy the packages' files in /etc"));
        Self { stamp: Some(stamp), folder: folder.ok() }
    }

    /// Whether no package has been installed or removed since.
    pub fn is_current(&self) -> bool {
        self.stamp == stamp()
    }

    pub fn show(&self, tree: &mut Tree) {
        let Some(folder) = &self.folder else { return };
        tree.insert(COPY.into(), Entry::common(folder, Owner::System));
        link_children(tree, ETC.as_ref());
        // A run with a network gets its CA bundle here.
        make_room_in_etc(tree, "/etc/ssl/certs/ca-certificates.crt".as_ref());
    }
}

/// Turns each link to the copy on the way to `path` into a folder of links, so that `path` can be added.
pub fn make_room_in_etc(tree: &mut Tree, path: &Path) {
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    for folder in folders.into_iter().rev() {
        if link_to_copy(folder).is_some_and(|link| tree.get(folder.as_os_str()) == Some(&link)) {
            tree.remove(folder.as_os_str());
            link_children(tree, folder);
        }
    }
}

fn link_to_copy(path: &Path) -> Option<Entry> {
    rebase(path, ETC.as_ref(), COPY.as_ref()).map(|to| Entry::Symlink(to.into()))
}

fn link_children(tree: &mut Tree, folder: &Path) {
    let Some(Entry::Bind(Bind { source, .. })) = tree.get(Path::new(COPY).as_os_str()) else { return };
    let copied = rebase(folder, ETC.as_ref(), source.as_ref()).and_then(|copied| copied.read_dir().ok());
    for child in copied.into_iter().flatten().flatten() {
        let path = folder.join(child.file_name());
        // A link is cheaper than a mount of the same file, but a generated file stays.
        if matches!(tree.get(path.as_os_str()), None | Some(Entry::Bind(_))) {
            tree.extend(link_to_copy(&path).map(|link| (path.into(), link)));
        }
    }
}

fn stamp() -> Option<String> {
    let status = fs::metadata(DPKG_STATUS).ok()?;
    Some(format!("{RULES_VERSION} {} {}.{}", status.ino(), status.ctime(), status.ctime_nsec()))
}

fn find_or_copy(cache: &Path, stamp: &str) -> io::Result<PathBuf> {
    let index = cache.join("etc-index");
    let saved = fs::read_to_string(&index).unwrap_or_default();
    if let Some((saved_stamp, name)) = saved.split_once('\n')
        && saved_stamp == stamp
        && cache.join(name).is_dir()
    {
        return Ok(cache.join(name));
    }
    make_private(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    // Named by content, since most installs change none of it.
    let name = format!("etc-{}", &copy_into(draft.path())?.to_hex()[..16]);
    let folder = cache.join(&name);
    fs::rename(draft.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    write_atomically(&index, format!("{stamp}\n{name}").as_bytes(), false)?;
    Ok(folder)
}

/// Returns a hash of what was copied.
fn copy_into(copy: &Path) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    let mut place_of = |path: &Path, content: &[u8]| {
        hasher.update(format!("{path:?} {}", content.len()).as_bytes()).update(content);
        let place = rebase(path, ETC.as_ref(), copy).ok_or(io::ErrorKind::InvalidInput)?;
        // The payload may be another user, whatever our umask.
        for folder in place.ancestors().skip(1).take_while(|folder| folder.starts_with(copy)) {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        io::Result::Ok(place)
    };
    let files = files_to_show()?;
    for (path, content) in &files {
        let place = place_of(path, content)?;
        fs::write(&place, content)?;
        fs::set_permissions(place, Permissions::from_mode(path.metadata()?.mode() & 0o755))?;
    }
    for (path, target) in links_among(&files) {
        symlink(&target, place_of(&path, target.as_os_str().as_encoded_bytes())?)?;
    }
    Ok(hasher.finalize())
}

fn files_to_show() -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let status = fs::read(DPKG_STATUS)?;
    let status = String::from_utf8_lossy(&status);
    let ucf = fs::read_to_string(UCF_HASHES).unwrap_or_default();
    let from_dpkg = status.lines().filter_map(|line| line.strip_prefix(' ')?.split_once(' '));
    let from_ucf = ucf.lines().filter_map(|line| line.split_once("  ")).map(|(sum, path)| (path, sum));

    let left_out = any_of(LEFT_OUT);
    let is_wanted = |path: &str| {
        path.strip_prefix("/etc/").and_then(|rest| rest.split('/').next()).is_some_and(|name| !left_out(name))
    };
    let listed: BTreeMap<&str, &str> =
        from_dpkg.chain(from_ucf).filter(|(path, _)| is_wanted(path)).collect();

    // Read before and after the checksum, so that an edit meanwhile cannot pass for the package's file.
    let mut files: BTreeMap<PathBuf, Vec<u8>> =
        listed.keys().filter_map(|path| Some((path.into(), read_public(path.as_ref())?))).collect();
    let sums = Command::new("/usr/bin/md5sum").args(files.keys()).output()?.stdout;
    let sums = String::from_utf8_lossy(&sums);
    let is_essential = any_of(ESSENTIAL);
    let shown: Vec<&Path> = sums
        .lines()
        .filter_map(|line| line.split_once("  "))
        .filter(|(sum, path)| {
            is_essential(path) || listed.get(path).is_some_and(|listed| listed.starts_with(sum))
        })
        .map(|(_, path)| Path::new(path))
        .collect();
    files.retain(|path, content| shown.contains(&&**path) && read_public(path).as_ref() == Some(content));
    files.extend(read_public(JAVA_TRUST_STORE.as_ref()).map(|content| (JAVA_TRUST_STORE.into(), content)));
    Ok(files)
}

fn any_of(patterns: &str) -> impl Fn(&str) -> bool {
    let patterns: Vec<_> = patterns.split_whitespace().map(WildMatch::new).collect();
    move |text| patterns.iter().any(|pattern| pattern.matches(text))
}

/// A regular file that every user of the host can reach and read.
fn read_public(path: &Path) -> Option<Vec<u8>> {
    let is_public = |part: &Path| part.metadata().is_ok_and(|part| part.mode() & libc::S_IROTH != 0);
    if path.symlink_metadata().ok()?.is_file() && normalize(path) == path && path.ancestors().all(is_public) {
        fs::read(path).ok()
    } else {
        None
    }
}

/// The symlinks in the same packages' folders that lead to one of `files` or into `/usr`, as those do that turn on a
/// module. Each comes with its final target.
fn links_among(files: &BTreeMap<PathBuf, Vec<u8>>) -> BTreeMap<PathBuf, PathBuf> {
    let mut folders: Vec<PathBuf> = files.keys().map(|path| path.iter().take(3).collect()).collect();
    folders.dedup();
    // Which authorities a run trusts is for its network policy to say.
    folders.retain(|folder| !folder.ends_with("ssl"));
    let mut links = BTreeMap::new();
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.is_symlink() {
                let target = path.canonicalize().unwrap_or_default();
                let is_in_the_way = files.keys().any(|file| file.starts_with(&path));
                if !is_in_the_way && (files.contains_key(&target) || target.starts_with("/usr")) {
                    links.insert(path, target);
                }
            } else if path.metadata().is_ok_and(|found| found.is_dir() && found.mode() & libc::S_IROTH != 0) {
                folders.push(path);
            }
        }
    }
    links
}
