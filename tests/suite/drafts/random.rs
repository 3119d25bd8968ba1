//! Random changes, applied, leave the same tree as the same changes made directly.

use super::*;

/// Makes the seeded changes that its arguments ask for, and prints how each went.
const CHANGE: &str = r#"
import os, random, shutil, sys
random.seed(sys.argv[1])
os.umask(0o022)
def path():
    parts = random.choices(["a", "b", "c d", "é"], k=random.choice([1, 2, 2, 3]))
    # A symlink on the way could lead out of the project.
    while any(os.path.islink("/".join(parts[:n])) for n in range(1, len(parts))):
        parts.pop()
    return "/".join(parts)
def write(mode):
    name, lines = path(), random.choices([b"one\n", b"two\n", b"three\n", b"\0\xff", b"end"], [9, 9, 9, 1, 1], k=random.randrange(20))
    if not os.path.islink(name):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, mode) as file:
            file.write(b"".join(lines))
def chmod():
    name, mode = path(), random.choice([0o700, 0o755, 0o750])
    if not os.path.islink(name):
        os.chmod(name, mode)
steps = [lambda: write("wb"), lambda: write("ab"), lambda: write("wb"), chmod, lambda: os.makedirs(path()),
    lambda: os.unlink(path()), lambda: shutil.rmtree(path()), lambda: os.rename(path(), path()),
    lambda: os.rename(path(), path()), lambda: os.symlink(path(), path())]
for _ in range(int(sys.argv[2])):
    try:
        random.choice(steps)()
        print("ok")
    except OSError as error:
        print(error.errno)
"#;

/// The project and its twin `direct`, with the same random content.
pub fn twins(seed: u64) -> Home {
    let home = Home::new();
    home.folder("direct");
    for folder in ["project", "direct"] {
        change_directly(&home, folder, seed);
    }
    home
}

fn change_directly(home: &Home, folder: &str, seed: u64) -> String {
    home.command("python3")
        .args(["-c", CHANGE, &seed.to_string(), "60"])
        .current_dir(home.path(folder))
        .run()
        .ok()
}

/// Makes the same changes in the draft and in the twin.
pub fn change_both(home: &Home, seed: u64) {
    let inside = home.ctl(&["exec", "--here", "--review", "python3", "-c", CHANGE, &seed.to_string(), "60"]);
    assert_eq!(inside.exits(0).stdout, change_directly(home, "direct", seed), "seed {seed}");
}

#[test]
fn random_changes_applied_leave_the_same_tree_as_made_directly() {
    let mut random = seeded(17);
    let home = twins(random.u64(..));
    for round in 0..8 * setting("SANDBOXD_TEST_CASES", 1) {
        for _ in 0..random.usize(1..=2) {
            change_both(&home, random.u64(..));
        }
        // Applying a part first must make no difference.
        let listing = changes(&home, &["list", "--json"]).json();
        if let Some(change) = random.choice(listing["changes"].as_array().unwrap()) {
            changes(&home, &["apply", change["path"].as_str().unwrap()]);
        }
        if random.bool() {
            change_both(&home, random.u64(..));
        }
        changes(&home, &["apply"]).ok();
        assert_eq!(host(&home, TREE), host(&home, &format!("cd ../direct; {TREE}")), "round {round}");
        assert_eq!(listed(&home, &[]), NONE, "round {round}");
    }
}
