use super::*;

const PIP: Manager = &python::Pip;
const NPM: Manager = &deno::Npm;
const GO: Manager = &go::Modules;

#[test]
fn a_list_is_split_between_requirements_and_not_inside_one() {
    let split = |manager, text| {
        Requirement::parse_list(manager_named(manager).unwrap(), text).map(|all| Requirement::list(&all)).ok()
    };
    assert_eq!(split("pip", "a b,c\n d[x, y] >= 1, <2 e").unwrap(), "a, b, c, d[x,y]>=1,<2, e");
    assert_eq!(split("pip", "a; os_name == 'posix' and extra").unwrap(), "a; os_name == 'posix' and extra");
    assert_eq!(split("npm", "a@>=1 <2 @b/c d@1 || 2").unwrap(), "a@>=1 <2, @b/c, d@1 || 2");
    for refused in ["a 1.0", "a --pre", "a @ b", "a https://a.test/b", ""] {
        assert_eq!(split("pip", refused), None, "{refused}");
    }
}

#[test]
fn names_and_versions_are_read_and_survive_storage() {
    for (manager, text, version, shown) in [
        (PIP, " Ruamel.YAML ", None, "ruamel-yaml"),
        (PIP, "numpy", Some("1.26.*"), "numpy==1.26.*"),
        (
            PIP,
            "httpx[http2] >= 0.2, <1 ;python_version<'3.12'",
            None,
            "httpx[http2]>=0.2,<1; python_version<'3.12'",
        ),
        (NPM, "npm:@types/node", Some("^20 || 22"), "@types/node@^20 || 22"),
        (NPM, "jsr:@std/path@1", Some("latest"), "jsr:@std/path@1"),
        (GO, "example.test/a/v2", Some("2.1.0"), "example.test/a/v2@v2.1.0"),
    ] {
        let parsed = Requirement::parse(manager, text, version).unwrap();
        assert_eq!(parsed.to_string(), shown);
        assert_eq!(Requirement::from_stored(&String::from(parsed.clone())), Ok(parsed));
    }
}

#[test]
fn everything_else_is_refused() {
    let anywhere = [
        "",
        "-e",
        "--no-binary=x",
        ".",
        "./x",
        "../x",
        "/x",
        "a b",
        "a\nb",
        "https://a.test/x",
        "git+https://a.test/x",
        "a@file:x",
        "$(id)",
    ];
    let particular = [
        (PIP, "x.whl"),
        (PIP, "x-1.tar.gz"),
        (PIP, "x @ y"),
        (PIP, "x==1 2"),
        (NPM, "a/b"),
        (NPM, "a@."),
        (NPM, "a@npm:b"),
        (GO, "fmt"),
        (GO, "a.test/..."),
    ];
    for (manager, text) in
        managers().flat_map(|manager| anywhere.map(|text| (manager, text))).chain(particular)
    {
        let error = Requirement::parse(manager, text, None).unwrap_err();
        assert!(error.message.ends_with("package's name and version"), "{manager} {text}");
    }
}

#[test]
fn whatever_is_read_survives_storage_and_is_no_option_path_or_url() {
    use crate::property::{cases, joined};
    let pieces = [
        "a", "B", "1", ".", "-", "_", " ", "==", ">", "[", "]", ",", ";", "@", "/", ":", "a.test/", "jsr:",
        "npm:", ".whl", "\n", "é",
    ];
    let mut read = 0;
    cases(10_000, |random| {
        let (text, version) = (joined(random, &pieces, 6), joined(random, &pieces, 1));
        for parsed in managers().flat_map(|it| Requirement::parse(it, &text, Some(&version))) {
            let shown = parsed.to_string().replace("jsr:", "");
            assert!(!shown.starts_with(['-', '.', '/']) && !shown.contains([':', '\n']), "{shown}");
            assert_eq!(Requirement::from_stored(&String::from(parsed.clone())), Ok(parsed), "{text:?}");
            read += 1;
        }
    });
    assert!(read > 300, "{read}");
}

#[test]
fn the_length_is_that_of_the_stored_form() {
    let parse = |length| Requirement::parse(PIP, &format!("{};m", "a".repeat(length)), None);
    assert_eq!(Requirement::from_stored(&String::from(parse(253).unwrap())).unwrap().to_string().len(), 256);
    assert_eq!(parse(254).unwrap_err().message, "a package's name and version are at most 256 bytes");
}

#[test]
fn names_of_peoples_own_modules_are_no_sure_guess() {
    let own = "lib app utils util helpers config settings models main common core db database data api server \
        client src test tests tools constants schemas services solution parser logger datasets evaluate train";
    for name in own.split_whitespace().chain(["@app/utils"]) {
        for manager in [PIP, NPM] {
            assert!(manager.package_of(name).is_none_or(|(_, is_sure)| !is_sure), "{manager} {name}");
        }
    }
}

#[test]
fn each_manager_belongs_to_one_toolchain_and_each_name_to_one_language() {
    let pairs = managers().map(|manager| (manager.name(), toolchain_of(manager).name()));
    assert_eq!(Vec::from_iter(pairs), [("pip", "python"), ("npm", "deno"), ("go", "go")]);
    for dialect in dialects() {
        assert!(dialect.names.iter().all(|name| dialect_named(name) == Some(dialect)));
    }
}
