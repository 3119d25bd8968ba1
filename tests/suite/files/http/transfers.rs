//! Uploads, downloads, listings and deletions.

use std::net::Shutdown;

use super::*;

#[test]
fn a_file_is_uploaded_used_listed_downloaded_and_deleted() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    put(&http, "in/a%20b.txt", "text");
    put(&http, "empty", "");
    put(&http, "caf%E9", "latin");
    let script = r"stat -c '%U %a' in in/*; tr a-z A-Z <in/'a b.txt' >out; cat $'caf\xe9'; ln -s in link";
    assert_eq!(shell(&http, script), "sandbox 755\nsandbox 644\nlatin");
    assert_eq!(
        ["out", "empty", "caf%E9"].map(|path| http.get(&file(path)).ok().to_owned()),
        ["TEXT", "", "latin"]
    );

    let top = http.get(&format!("{WORKSPACES}/w/files")).json();
    assert_eq!(paths(&top), ["bytes://caf%E9", "empty", "in", "link", "out"]);
    assert_eq!(
        http.get(&file("in")).json(),
        json!({ "entries": [{ "path": "in/a b.txt", "type": "file", "size": 4 }] })
    );
    assert_eq!(
        paths(&http.get(&file("?recursive=true&cursor=in")).json()),
        ["in", "in/a b.txt", "link", "out"]
    );

    let delete = |path| http.request("DELETE", &file(path), &[], "");
    assert_eq!(delete("out").json(), json!({ "deleted": "out" }));
    delete("out").fails(404, "No such file");
    delete("link?recursive=true").ok();
    delete("in").fails(409, "the folder is not empty; set `recursive`");
    assert_eq!(http.get(&file("in/a%20b.txt")).ok(), "text");
    delete("in?recursive=true").ok();
    delete(".?recursive=true").fails(400, "name a file or a folder");
    assert_eq!(shell(&http, "ls | wc -l"), "2\n");
}

#[test]
fn ranges_and_conditions_follow_the_standard() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    put(&http, "f", "0123456789");
    let get = |headers: &[(&str, &str)]| http.request("GET", &file("f"), headers, "");
    for (range, status, content_range, body) in [
        ("bytes=2-4", 206, "bytes 2-4/10", "234"),
        ("bytes=7-", 206, "bytes 7-9/10", "789"),
        ("bytes=-2", 206, "bytes 8-9/10", "89"),
        ("bytes=9-99999999999999999999", 206, "bytes 9-9/10", "9"),
        ("bytes=4-2", 200, "", "0123456789"),
        ("bytes=0-1,4-5", 200, "", "0123456789"),
    ] {
        let reply = get(&[("Range", range)]);
        assert_eq!(
            (reply.status, reply.header("content-range"), &*reply.body),
            (status, content_range, body)
        );
    }
    let past = get(&[("Range", "bytes=10-")]);
    assert_eq!((past.status, past.header("content-range")), (416, "bytes */10"));

    let mut wire = http.begin("HEAD", &file("f"), &[("Connection", "close")], "");
    let head = wire.head();
    assert_eq!(
        (head.header("content-length"), head.header("accept-ranges"), &*wire.await_close()),
        ("10", "bytes", "")
    );
    let tag = head.header("etag");
    assert_eq!(get(&[("If-None-Match", tag)]).status, 304);
    assert_eq!(get(&[("Range", "bytes=8-"), ("If-Range", tag)]).body, "89");

    let replace = |condition| http.request("PUT", &file("f"), &[condition], "abcdefghij");
    replace(("If-None-Match", "*")).fails(412, "the file is not as");
    let replaced = replace(("If-Match", tag));
    assert_eq!((replaced.status, replaced.header("etag")), (200, get(&[]).header("etag")));
    replace(("If-Match", tag)).fails(412, "the file is not as");
    assert_eq!(get(&[("Range", "bytes=8-"), ("If-Range", tag)]).ok(), "abcdefghij");
}

#[test]
fn misuse_gets_a_clear_error_and_changes_nothing() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    http.get(&file("")).fails(404, "there is no workspace `w`");
    put(&http, "d/f", "kept");
    let outside = home.write("outside/canary", "canary").replace("/canary", "");
    shell(&http, &format!("ln -s {outside} away; mkfifo pipe"));
    for (method, path, status, error) in [
        ("GET", "w/files/absent", 404, "No such file"),
        ("GET", "w/files/d/f/below", 404, "No such file"),
        ("GET", "w/files/pipe", 409, "it is a FIFO"),
        ("GET", "w/files/away/canary", 403, "leads outside"),
        ("PUT", "w/files/away/canary", 403, "leads outside"),
        ("DELETE", "w/files/away/canary", 403, "leads outside"),
        ("GET", "w/files/../../../../http-token", 400, "is outside /workspace"),
        ("PUT", "w/files/%2E%2E%2Flock", 400, "is outside /workspace"),
        ("PUT", "w/files/a%00b", 400, "holds a NUL"),
        ("PUT", "w/files/d", 409, "it is a folder"),
        ("PUT", "w/files/new/", 400, "name the file too"),
        ("PUT", "w/files/d/f/below", 409, "Not a directory"),
        ("PUT", "w/files/d/f?polcy=strict", 400, "polcy"),
        ("PUT", "w/files/d/f?policy=strict", 403, "keeps no files"),
        ("PUT", "%2E%2E/files/f", 400, "a workspace's name is"),
        ("GET", "w/files/d?recursive=maybe", 400, "recursive"),
        ("DELETE", "absent/files/f", 404, "there is no workspace `absent`"),
        ("DELETE", "absent", 404, "there is no workspace `absent`"),
        ("POST", "w/copy", 400, "a JSON object with `to`"),
    ] {
        http.request(method, &format!("{WORKSPACES}/{path}"), &[], "x").fails(status, error);
    }
    http.request("PUT", &file("d/f"), &[("Content-Range", "bytes 1-1/4")], "x").fails(400, "Content-Range");
    http.request("PUT", &file("d/f"), &[("Content-Encoding", "gzip")], "x").fails(415, "Content-Encoding");
    assert_eq!(shell(&http, "find . | sort; cat d/f"), ".\n./away\n./d\n./d/f\n./pipe\nkept");
    assert_eq!((names(&http, ""), home.read("outside/canary")), (vec!["w".into()], "canary".into()));
}

#[test]
fn an_upload_that_is_too_large_cut_off_or_stalled_changes_nothing() {
    let home = Home::new();
    home.config("http.client_timeout = '3s'\n[callers.app]\ntoken = 'default'\nquota.disk = '1MiB'");
    let (_daemon, http) = home.http_daemon();
    put(&http, "f", "old");
    let begin = |path: &str, headers: &[(&str, &str)], length| {
        let mut wire = http.connect();
        wire.send(http.head("PUT", path, headers, length));
        wire
    };
    let targets = [file("f"), file("new/f"), format!("{WORKSPACES}/other/files/f")];
    let stalled = targets.each_ref().map(|path| begin(path, &[], 10));
    for path in &targets {
        // The refusal comes in place of `100 Continue`.
        begin(path, &[("Expect", "100-continue")], 2 << 20).response().fails(413, "the quota is 1MiB");

        let mut unannounced = begin(path, &[("Content-Length", ""), ("Transfer-Encoding", "chunked")], 0);
        unannounced.send(format!("110000\r\n{}\r\n", "x".repeat(0x11_0000)));
        unannounced.response().fails(413, "would pass its limit on disk space");

        let mut cut = begin(path, &[], 10);
        cut.send("half");
        cut.0.get_ref().shutdown(Shutdown::Write).unwrap();
        cut.response().fails(400, "the upload was cut off");
    }
    for mut wire in stalled {
        wire.response().fails(408, "no byte of the upload came for 3s");
    }
    assert_eq!((shell(&http, "ls -A; cat f"), names(&http, "")), ("f\nold".into(), vec!["w".into()]));
    put(&http, "f", &"x".repeat(1_000_000));
}

#[test]
fn a_hundred_megabytes_do_not_grow_the_daemon() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    let peak_kib =
        || procfs::process::Process::new(daemon.process.pid()).unwrap().status().unwrap().vmhwm.unwrap();
    let round_trip = |content: &str| {
        put(&http, "f", content);
        assert!(http.get(&file("f")).ok() == content);
    };
    round_trip("small");
    eventually("the history is open", || http.get("/api/v1/runs").ok().contains("file get"));
    let before = peak_kib();
    round_trip(&String::from_iter((0..1000).map(|number| format!("{number},"))).repeat(26_000));
    assert!(peak_kib() < before + 12 * 1024, "from {before} KiB to {}", peak_kib());
}

#[test]
fn stalled_transfers_hold_up_no_call_and_no_deletion() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    shell(&http, "truncate -s 200M large; echo small >small");
    succeeded(http.call("run_python", json!({ "code": "x = 1", "workspace": "w", "session": "s" })));
    let by_link = link(&http, json!({ "path": "large" }));
    let mut downloads = Vec::from_iter((0..20).map(|_| http.begin("GET", &file("large"), &[], "")));
    downloads.push(stranger(&http).begin("GET", &by_link, &[], ""));
    for download in &mut downloads {
        assert_eq!(download.head().status, 200);
    }
    let mut upload = http.connect();
    upload.send(http.head("PUT", &file("new"), &[("Expect", "100-continue")], 10));
    assert_eq!(upload.head().status, 100);
    assert_eq!(http.get(&file("small")).ok(), "small\n");

    assert_eq!(http.request("DELETE", &format!("{WORKSPACES}/w"), &[], "").json(), json!({ "deleted": "w" }));
    upload.response().fails(409, "the workspace is being deleted");
    assert!(downloads.last_mut().unwrap().await_close().len() < 100 << 20);
    assert_eq!(http.get("/api/v1/status").json()["sessions"], json!([]));
    for folder in ["token-default", ".transient"] {
        assert_eq!(home.list(&format!(".local/state/sandboxd/workspaces/{folder}")), [""; 0]);
    }
}
