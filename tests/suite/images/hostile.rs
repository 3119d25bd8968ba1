//! Archives that are damaged, or aim at a canary of the test's own. Each is refused whole, or stays in its image.

use super::*;

#[track_caller]
fn assert_refused(home: &Home, archive: &[u8], cause: &str) {
    import(home, "a", archive).fails(1, cause);
    assert_eq!((names(home), stored(home)), (vec![], vec![]));
}

fn flipped(mut bytes: Vec<u8>, marker: &[u8]) -> Vec<u8> {
    let at = bytes.windows(marker.len()).position(|window| window == marker).unwrap();
    bytes[at] ^= 1;
    bytes
}

#[test]
fn no_path_or_link_reaches_the_host() {
    let home = Home::new();
    let canary = home.write("outside/canary", "safe");
    let outside = home.path("outside");
    let base = || tar().folder("usr");
    for (archive, cause) in [
        (base().file("../../../../../../../outside/canary", "x"), "a path with `..` could leave the image"),
        (base().hard_link("usr/a", "../../image.json"), "a path with `..` could leave the image"),
        (base().hard_link("usr/a", &canary), "cannot unpack `usr/a`: No such file"),
        (base().symlink("out", &outside).file("out/canary", "x"), "behind a link that leaves the image"),
        (base().symlink("etc", &outside), "behind a link that leaves the image"),
        (base().symlink("a", "b").symlink("b", "a").file("a/c", "x"), "Too many levels of symbolic links"),
        (base().file("usr/.wh...", ""), "it is a whiteout of no file"),
        (base().file("\x1b[2J/../a", "x"), r"cannot unpack `\u{1b}[2J/../a`"),
    ] {
        assert_refused(&home, &archive.end(), cause);
    }

    let links =
        base().symlink("usr/up", "../../../..").symlink("usr/a", &canary).symlink("usr/out", &outside);
    let writes = tar().file("usr/up/top", "x").file("usr/a", "x").file("usr/out/.wh.canary", "");
    let writes = writes.file("usr/out/.wh..wh..opq", "");
    import(&home, "a", &OciImage::new(&[]).layer(&links.end(), gzip).layer(&writes.end(), gzip).layout())
        .ok();
    let out = format!("usr/out l 777 {outside}");
    assert_eq!(
        listing(&home),
        ["top f 644 x", "usr d 755", "usr/a f 644 x", &out, "usr/up l 777 ../../../.."]
    );
    home.ctl(&["image", "rm", "a"]).ok();
    assert_eq!((home.list("outside"), home.read("outside/canary")), (vec!["canary".into()], "safe".into()));
}

#[test]
fn a_damaged_archive_is_refused_with_its_cause() {
    let home = Home::new();
    let root = tar().file("usr/a", "marker".repeat(200)).file("usr/b", "1").end();
    let image = OciImage::new(&["NAME=value"]).layer(&root, <[u8]>::to_vec);
    let with = |key: &str, value: Value| {
        let mut changed = image.clone();
        changed.config[key] = value;
        changed.layout()
    };
    let mut bad_checksum = gzip(&root);
    let at = bad_checksum.len() - 8;
    bad_checksum[at] ^= 1;
    let two = json!([{ "Config": "a", "Layers": [] }, { "Config": "b", "Layers": [] }]);
    let crowded = (0..129).fold(tar(), |archive, name| archive.file(&name.to_string(), ""));
    for (archive, cause) in [
        (Vec::new(), "it is empty, or was cut short"),
        (b"words ".repeat(200), "it is damaged, or no tar file"),
        (root[..1000].into(), "the archive ends in the middle of it"),
        (root[..2048].into(), "it is empty, or was cut short"),
        (flipped(root.clone(), b"usr/b"), "checksum mismatch"),
        (bad_checksum, "does not have a matching checksum"),
        (b"\xfd7zXZ\0 and more".into(), "it is compressed with xz"),
        (tar().file("rootfs/usr/a", "1").end(), "it is no root file system"),
        (crowded.end(), "more than 128 names in its top folder"),
        (flipped(image.layout(), b"marker"), "cannot read layer 1 of 1: it does not match its digest"),
        (flipped(image.saved(), b"marker"), "it does not match its digest"),
        (flipped(image.layout(), b"value"), "it does not match its digest"),
        (with("architecture", "s390x".into()), "it is for linux/s390x"),
        (with("rootfs", json!({ "diff_ids": [] })), "disagree on the number of layers"),
        (with("rootfs", json!({ "diff_ids": ["md5:00"] })), "`md5:00` is not a SHA-256 or SHA-512 digest"),
        (with("config", json!({ "Env": ["A=\0"] })), "cannot hold a NUL"),
        (tar().file("manifest.json", two.to_string()).end(), "it holds 2 images"),
    ] {
        assert_refused(&home, &archive, cause);
    }
    import(&home, "a", &image.layout()).ok();
}

#[test]
fn the_unpacked_size_is_bounded() {
    let home = Home::new();
    home.config("max_image_size = '1MiB'");
    let zeros = |size: usize| tar().folder("usr").file("usr/a", vec![0; size]).end();
    let many = (0..300).fold(tar(), |archive, name| archive.file(&format!("usr/{name}"), ""));
    let layers = OciImage::new(&[]).layer(&zeros(600 << 10), gzip).layer(&zeros(601 << 10), gzip);
    let endless = [zeros(1), vec![0; 3 << 20]].concat();
    for archive in [gzip(&zeros((1 << 20) - 4095)), many.end(), layers.layout(), gzip(&endless)] {
        assert_refused(&home, &archive, "it unpacks to more than 1MiB\n\nhint: raise `max_image_size`");
    }
    import(&home, "a", &zeros((1 << 20) - 4096)).ok();
}

#[test]
fn random_damage_gives_the_same_image_or_none() {
    let home = Home::new();
    let _daemon = home.daemon();
    let layer = tar().file("usr/a", "content").symlink("usr/b", "a").end();
    let archive = OciImage::new(&[]).layer(&layer, gzip).layer(&layer, zstd).layout();
    let mut random = seeded(19);
    let mut refusals = 0;
    for _ in 0..30 * setting("SANDBOXD_TEST_CASES", 1) {
        let mut damaged = archive.clone();
        damaged[random.usize(..archive.len())] ^= random.u8(1..);
        let ran = import(&home, "a", &damaged);
        if ran.status == 0 {
            assert_eq!(listing(&home), ["usr d 755", "usr/a f 644 content", "usr/b l 777 a"]);
            home.ctl(&["image", "rm", "a"]).ok();
        } else {
            assert!(!ran.fails(1, "cannot import -: ").stderr.contains("the unpacker"));
            refusals += 1;
        }
        assert_eq!(stored(&home), [""; 0]);
    }
    assert!(refusals > 5, "{refusals}");
}
