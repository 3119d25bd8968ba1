//! What an archive becomes, and the commands that manage images.

use std::os::unix::fs::MetadataExt;

use tar::EntryType;

use super::*;

fn layered() -> OciImage {
    let base = tar()
        .folder("./")
        .file("usr/kept", "1")
        .file("usr/replaced", "old")
        .hard_link("usr/twin", "usr/replaced")
        .file("usr/deleted/file", "1")
        .file("usr/opaque/old", "1")
        .file("usr/opaque/inner/old", "1")
        .file("usr/was-folder/file", "1")
        .folder("usr/lib")
        .symlink("lib", "/usr/lib");
    let changes = tar()
        .file("usr/replaced", "new")
        .file("usr/.wh.deleted", "")
        .file("usr/opaque/inner/early", "1")
        .file("usr/opaque/.wh..wh..opq", "")
        .file("usr/opaque/late", "1")
        .file("usr/was-folder", "file")
        .file("lib/through-link", "1");
    let last = tar().hard_link("usr/link", "usr/kept").file("usr/own", "1").file("usr/.wh.own", "");
    OciImage::new(&[]).layer(&base.end(), gzip).layer(&changes.end(), zstd).layer(&last.end(), <[u8]>::to_vec)
}

#[test]
fn layers_apply_in_order_from_each_kind_of_archive() {
    let home = Home::new();
    for archive in
        [layered().layout(), layered().saved(), gzip(&layered().saved()), zstd(&layered().layout())]
    {
        let ran = import(&home, "a", &archive).exits(0);
        assert_eq!(ran.stdout, "a\n");
        assert_has(&ran.stderr, "unpacking layer 3 of 3\n");
        let expected = [
            "lib l 777 /usr/lib",
            "usr d 755",
            "usr/kept f 644 1",
            "usr/lib d 755",
            "usr/lib/through-link f 644 1",
            "usr/link f 644 1",
            "usr/opaque d 755",
            "usr/opaque/inner d 755",
            "usr/opaque/inner/early f 644 1",
            "usr/opaque/late f 644 1",
            "usr/own f 644 1",
            "usr/replaced f 644 new",
            "usr/twin f 644 old",
            "usr/was-folder f 644 file",
        ];
        assert_eq!(listing(&home), expected);
        let file = |path| std::fs::metadata(format!("{}/{path}", stored(&home)[0])).unwrap();
        assert_eq!(
            (file("usr/link").ino(), file("usr/link").mtime()),
            (file("usr/kept").ino(), 1_000_000_000)
        );
    }
}

#[test]
fn a_root_tarball_loses_its_devices_and_its_setuid_bits() {
    let home = Home::new();
    let root = tar()
        .entry(EntryType::Directory, "/usr", 0o2555, "", b"")
        .entry(EntryType::Regular, "/usr/su", 0o6555, "", b"x")
        .entry(EntryType::Regular, "/usr/locked", 0, "", b"x")
        .entry(EntryType::Char, "/usr/device", 0o666, "", b"")
        .entry(EntryType::Fifo, "/usr/pipe", 0o666, "", b"")
        .file("manifest.json", "its own");
    let file = home.write("root.tar.gz", gzip(&root.end()));
    assert_has(&home.ctl(&["image", "import", &file, "a"]).exits(0).stderr, "reading the archive (");
    let expected = ["manifest.json f 644 its own", "usr d 755", "usr/locked f 600 x", "usr/su f 755 x"];
    assert_eq!(listing(&home), expected);
    assert_ne!(std::fs::metadata(&stored(&home)[0]).unwrap().uid(), 0);
}

#[test]
fn images_are_listed_replaced_and_removed_by_name() {
    let home = Home::new();
    let root = |text: &str| tar().file("usr/version", text).end();
    assert_eq!(home.ctl(&["image", "list"]).ok(), "NAME  SIZE  ADDED\n");
    assert_eq!(import(&home, "docker.io/library/b:latest", &root("1")).ok(), "b\n");
    import(&home, "example.test/team/a:1", &root("1")).ok();
    assert_eq!(names(&home), ["b", "example.test/team/a:1"]);
    home.ctl(&["image", "rm", "example.test/team/a:1"]).ok();
    home.ctl(&["image", "rm", "a"]).fails(1, "there is no image named `a`");
    import(&home, "../a", &root("1")).fails(2, "an image's name is 1 to 250 letters");
    home.ctl(&["image", "import", "absent.tar", "b"]).fails(1, "cannot open it: No such file");

    import(&home, "b", &root("2")).ok();
    let before = stored(&home);
    assert_has(&import(&home, "b", &root("2")).exits(0).stderr, "the image is up to date");
    assert_eq!(stored(&home), before);
    import(&home, "b", b"no archive").exits(1);
    assert_eq!(listing(&home), ["usr d 755", "usr/version f 644 2"]);
    assert_has(&home.ctl(&["image", "list"]).ok(), "b     8.0 KiB  20");

    std::fs::write(format!("{}/../../image.json", stored(&home)[0]), "{").unwrap();
    assert_has(&home.ctl(&["image", "list"]).ok(), "cannot open the image `b`");
    home.bash(&["--image", "b"], "true").fails(125, "hint: pull or import it again");
    home.ctl(&["image", "rm", "b:latest"]).ok();
    assert_eq!(stored(&home), [""; 0]);
}

#[test]
fn a_run_says_what_its_image_lacks() {
    let home = Home::new();
    home.bash(&["--image", "a"], "true").fails(125, "there is no image named `a`");
    let warned =
        import(&home, "a", &tar().folder("usr").folder("workspace").file("code/a", "1").end()).exits(0);
    assert_eq!(
        warned.stderr,
        "reading the archive\nwarning: runs have their own /code, and will not see the image's\n"
    );
    let mut client = home.mcp_under("image = 'a'");
    for (tool, error) in [("run_python", "has no python3"), ("run_javascript", "has no deno")] {
        assert_has(&client.call(tool, json!({ "code": "1" }))["error"], &format!("the image `a` {error}"));
    }
    assert_has(
        &client.call("shell", json!({ "command": "true" }))["error"],
        "the image `a` has no /bin/bash",
    );
    import(&home, "a", &tar().entry(EntryType::Regular, "usr/bin/python3", 0o755, "", b"#!/absent").end())
        .ok();
    assert_has(
        &client.call("run_python", json!({ "code": "1" }))["error"],
        "python is not usable in the image `a`",
    );
    assert_has(
        &home.bash_under("filesystem.root = 'writable'", "true")["error"],
        "a writable root, but no image",
    );
}

#[test]
fn an_import_that_is_killed_leaves_nothing() {
    let home = Home::new();
    let _daemon = home.daemon();
    let mut importing = home.sandboxctl(&["image", "import", "-", "a"]).start();
    let start = tar().file("usr/first", "1").end();
    std::io::Write::write_all(importing.child.stdin.as_mut().unwrap(), &start[..1024]).unwrap();
    let has_begun = |root: &String| std::fs::exists(format!("{root}/usr/first")).unwrap_or(false);
    eventually("the unpacker has begun", || stored(&home).iter().any(has_begun));
    assert_eq!(names(&home), [""; 0]);
    drop(importing);
    eventually("its files are gone", || stored(&home).is_empty());
}

mod as_root {
    use super::*;

    #[test]
    fn only_an_admin_manages_images() {
        let home = Home::new();
        home.config(&format!("socket_group = {OTHER_UID}"));
        let socket = format!("{}/mcp.sock", home.folder("run"));
        let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        let file = home.write("root.tar", tar().file("usr/a", "1").end());
        home.ctl(&["--socket", &socket, "image", "import", &file, "a"]).ok();
        for order in [&["list"][..], &["rm", "a"], &["import", &file, "b"], &["pull", "localhost:0/a"]] {
            let mut theirs = home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "image"]);
            theirs.args(order).run().fails(1, "only an admin may manage images");
        }
        assert_eq!(names(&home), ["a"]);
    }
}
