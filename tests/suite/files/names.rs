//! Names that are not UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::*;

/// Two such names, and three ordinary ones that could be taken for them. Each file holds its number.
const MAKE: &str = r"mkdir bytes:; n=0
for name in $'a\xfe%' $'a\xff%' a%FF%25 $'a\xef\xbf\xbd%' bytes:/a%FF%25; do printf $((n++)) > $name; done";
const NAMES: [&str; 5] = ["bytes://a%FE%25", "bytes://a%FF%25", "a%FF%25", "a\u{fffd}%", "bytes:/a%FF%25"];

#[test]
fn each_can_be_listed_named_read_and_written() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let made = succeeded(client.call("shell", json!({ "command": MAKE })));
    let listed = paths(&client.call("list_files", json!({})));
    let resources = client.request("resources/list", json!({}))["result"]["resources"].take();
    for (number, name) in NAMES.into_iter().enumerate() {
        let content = number.to_string();
        assert!(made["files"].as_array().unwrap().contains(&json!(name)), "{made}");
        assert!(listed.contains(&name.into()), "{listed:?}");
        for path in [name, &format!("/workspace/{name}")] {
            let file = read(&mut client, path);
            assert_eq!([&file["path"], &file["content"]], [name, &content]);
        }
        let resource =
            resources.as_array().unwrap().iter().find(|resource| resource["name"] == name).unwrap();
        let reply = client.request("resources/read", json!({ "uri": resource["uri"] }));
        assert_eq!(reply["result"]["contents"][0]["text"], content);
    }
    succeeded(write(&mut client, "bytes://d%E9/é.txt", "new"));
    assert_eq!(client.shell(r"cat $'d\xe9/é.txt'"), "new");
    assert_eq!(paths(&client.call("list_files", json!({ "path": "bytes://d%E9" }))), ["bytes://d%E9/é.txt"]);
    assert_failed(&read(&mut client, "bytes://b%FF"), "error", "`/workspace/bytes://b%FF`: No such file");
}

#[test]
fn copies_keep_their_bytes() {
    let home = Home::new();
    let content = |folder: &str, name: &[u8]| {
        std::fs::read_to_string(Path::new(&home.path(folder)).join(OsStr::from_bytes(name))).unwrap()
    };
    home.write("project/make.sh", MAKE);
    home.ctl(&["run", "--out", "out", "make.sh"]).ok();
    assert_eq!([b"a\xfe%", b"a\xff%"].map(|name| content("project/out", name)), ["0", "1"]);

    home.ctl(&["workspace", "cp", "default:bytes://a%FF%25", "."]).ok();
    assert_eq!(content("project", b"a\xff%"), "1");
    home.sandboxctl(&["workspace", "cp"]).arg(OsStr::from_bytes(b"a\xff%")).arg("other:").run().ok();
    let raw = OsStr::from_bytes(b"other:a\xff%");
    assert_eq!(home.sandboxctl(&["workspace", "cp"]).arg(raw).arg("-").run().ok(), "1");
}
