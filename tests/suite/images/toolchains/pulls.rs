//! Pulls from Debian's docker-registry, on loopback.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

const LOGIN: &str = "ada:secret";

/// That login, as `htpasswd -B` writes it.
const HTPASSWD: &str = "ada:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";

struct ImageRegistry {
    _server: Running,
    address: String,
    home: Home,
}

impl ImageRegistry {
    fn start(is_private: bool) -> Self {
        let home = Home::new();
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": home.folder("registry") } },
            "http": { "addr": "127.0.0.1:0" },
        });
        if is_private {
            config["auth"] =
                json!({ "htpasswd": { "realm": "test", "path": home.write("htpasswd", HTPASSWD) } });
        }
        let file = home.write("registry.yml", config.to_string());
        let program = places::installed("image/registry/usr/bin/docker-registry");
        let server = home.command(program).args(["serve", &file]).start();
        let address = wait_for("the registry listens", || {
            Some(server.stderr().split_once("listening on ")?.1.split_once('"')?.0.to_owned())
        });
        Self { _server: server, address, home }
    }

    #[track_caller]
    fn curl(&self, arguments: &[&str], body: &[u8]) -> String {
        self.home.command("curl").args(["-fsS", "-u", LOGIN]).args(arguments).feed(body).ok()
    }

    fn put_manifest(&self, reference: &str, manifest: &[u8]) {
        let kind = serde_json::from_slice::<Value>(manifest).unwrap()["mediaType"].take();
        let kind = format!("Content-Type: {}", kind.as_str().unwrap());
        let url = format!("http://{}/v2/team/a/manifests/{reference}", self.address);
        self.curl(&["-X", "PUT", "-H", &kind, "--data-binary", "@-", &url], manifest);
    }

    /// Returns its reference, by its digest.
    fn push(&self, image: &OciImage) -> String {
        let uploads = format!("http://{}/v2/team/a/blobs/uploads/", self.address);
        for blob in image.layers.iter().chain([&image.config_blob()]) {
            let place = self.curl(&["-X", "POST", "-w", "%header{location}", &uploads], b"");
            let url = format!("{place}&digest={}", digest(blob));
            let kind = "Content-Type: application/octet-stream";
            self.curl(&["-X", "PUT", "-H", kind, "--data-binary", "@-", &url], blob);
        }
        self.put_manifest(&digest(&image.manifest()), &image.manifest());
        format!("{}/team/a@{}", self.address, digest(&image.manifest()))
    }

    /// Changes a byte of what it has stored.
    fn damage(&self, blob: &[u8], at: usize) {
        let hex = &digest(blob)["sha256:".len()..];
        let mut damaged = blob.to_vec();
        damaged[at] ^= 1;
        self.home
            .write(&format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]), damaged);
    }

    #[track_caller]
    fn pull(&self, reference: &str) -> Ran {
        self.home.ctl(&["image", "pull", reference])
    }
}

fn sample(text: &str) -> OciImage {
    let base = tar().file("usr/a", text).file("usr/b", "1").end();
    OciImage::new(&[]).layer(&base, gzip).layer(&tar().file("usr/.wh.b", "").end(), zstd)
}

#[test]
fn a_tag_gives_this_machines_image_and_a_digest_its_own() {
    let registry = ImageRegistry::start(false);
    let home = &registry.home;
    let (ours, other) = (sample("ours"), sample("other"));
    registry.push(&ours);
    let by_digest = registry.push(&other);
    registry.put_manifest("1.0", &ours.index(&other));

    let tagged = format!("{}/team/a:1.0", registry.address);
    let ran = registry.pull(&tagged).exits(0);
    assert_eq!(ran.stdout, format!("{tagged}\n"));
    assert_has(&ran.stderr, "fetching layer 2 of 2 (");
    assert_eq!(listing(home), ["usr d 755", "usr/a f 644 ours"]);
    assert_eq!(home.ctl(&["image", "list", "--json"]).json()[0]["digest"], digest(&ours.manifest()));
    assert_eq!(registry.pull(&tagged).exits(0).stderr, "the image is up to date\n");
    home.ctl(&["image", "rm", &tagged]).ok();

    let _daemon = home.daemon();
    registry.pull(&by_digest).ok();
    assert_eq!(listing(home), ["usr d 755", "usr/a f 644 other"]);
    registry
        .pull(&format!("{}/team/a:absent", registry.address))
        .fails(1, "has no image of that name and tag");
    assert_eq!(names(home), [by_digest]);
}

#[test]
fn what_does_not_match_its_digest_is_refused() {
    let registry = ImageRegistry::start(false);
    let image = sample("text");
    let reference = registry.push(&image);
    registry.damage(&image.layers[1], 20);
    assert_has(&registry.pull(&reference).fails(1, "cannot fetch layer 2 of 2").stderr, "digest");
    let manifest = image.manifest();
    registry.damage(&manifest, manifest.windows(7).position(|it| it == b"\"size\":").unwrap() + 8);
    registry.pull(&reference).fails(1, "Invalid digest");
    assert_eq!(stored(&registry.home), [""; 0]);
}

#[test]
fn a_private_registry_takes_the_login_of_dockers_file() {
    let registry = ImageRegistry::start(true);
    let reference = registry.push(&sample("text"));
    let log_in = |login: &str| {
        let auths = json!({ "auths": { &registry.address: { "auth": BASE64_STANDARD.encode(login) } } });
        registry.home.write(".docker/config.json", format!("\u{feff}{auths:#}\r\n"));
    };
    let hint = format!("run `docker login {}`", registry.address);
    registry.pull(&reference).fails(1, &hint);
    log_in("ada:wrong");
    registry.pull(&reference).fails(1, &hint);
    registry.home.write(".docker/config.json", "{");
    registry.pull(&reference).fails(1, ".docker/config.json: Unable to read config");
    log_in(LOGIN);
    registry.pull(&reference).ok();
}
