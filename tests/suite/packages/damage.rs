//! Damaged records and environments are set aside, and work goes on.

use std::fs;

use super::*;

fn registry() -> Registry {
    Registry::with("wheel('alpha', '1.0'); npm('alpha', '1.0.0'); wheel('six', '1.0'); npm('ms', '1.0.0')")
}

/// Where each thing that `doctor` reports as damaged is kept.
#[track_caller]
fn reported(home: &Home) -> Vec<String> {
    let report = home.ctl(&["doctor", "--json"]).json();
    let checks = report["checks"].as_array().unwrap().iter();
    let kept = checks.filter(|check| check["name"] == "state" && check["status"] == "failed").map(|check| {
        assert_has(&check["detail"], "was found damaged");
        check["hint"]
            .as_str()
            .unwrap()
            .split([' ', ','])
            .find(|word| word.starts_with('/'))
            .unwrap()
            .to_owned()
    });
    let kept = Vec::from_iter(kept);
    assert_eq!(report["ok"], kept.is_empty(), "{report:#}");
    kept
}

#[track_caller]
fn gives_with_notice(outcome: Value, result: impl Into<Value>, notice: &str) {
    assert_eq!(succeeded(outcome.clone())["result"], result.into());
    assert_has(&outcome["notice"], notice);
}

#[test]
fn a_workspaces_damaged_record_is_kept_and_reported() {
    let registry = registry();
    let (home, daemon) = (&registry.home, registry.home.daemon());
    let mut client = daemon.client();
    gives(python(&mut client, ALPHA), "1.0", &["alpha==1.0"]);
    let record = home.workspace("default").with_file_name("packages.json");
    let sound = fs::read_to_string(&record).unwrap();
    fs::write(&record, format!("\u{feff}{}", sound.replace('\n', "\r\n"))).unwrap();
    gives(python(&mut client, ALPHA), "1.0", &[]);

    let notice = "list of packages was damaged and has been set aside";
    let contents = ["", &sound[..sound.len() / 2], "[]", "\0\0\0"];
    fs::write(&record, contents[0]).unwrap();
    gives_with_notice(python(&mut client, "1"), 1, notice);
    gives(python(&mut client, "1"), 1, &[]);
    fs::write(&record, contents[1]).unwrap();
    gives_with_notice(python(&mut client, ALPHA), "1.0", notice);
    fs::write(&record, contents[2]).unwrap();
    assert_has(&succeeded(install(&mut client, "pip", "alpha"))["notice"], notice);
    // No call meets this one.
    fs::write(&record, contents[3]).unwrap();

    let kept = reported(home);
    let mut found = Vec::from_iter(kept.iter().map(|file| home.read(file)));
    found.sort_by_key(|text| contents.iter().position(|content| content == text));
    assert_eq!(found, contents);
    kept.iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(reported(home), [""; 0]);
}

#[test]
fn damage_in_the_cache_is_set_aside_and_installed_again() {
    let registry = registry();
    let (home, notice) = (&registry.home, "a damaged part of the package cache has been set aside");
    let module = || {
        let pattern = format!("echo {}/lib/*/site-packages/alpha", registry.cached("pip-")[0]);
        home.command("/bin/sh").args(["-c", &pattern]).run().ok().trim().to_owned()
    };
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);

    let answers = &registry.cached("answers")[0];
    home.write(&format!("{answers}/{}", home.list(answers)[0]), "");
    gives_with_notice(registry.once(&["--workspace", "new"], "python", ALPHA), "1.0", notice);
    fs::remove_dir_all(module()).unwrap();
    gives_with_notice(registry.once(&[], "python", ALPHA), "1.0", notice);

    let code = "require('alpha').version";
    gives(registry.once(&[], "js", code), "1.0.0", &["alpha@1.0.0"]);
    fs::remove_dir_all(format!("{}/node_modules", registry.cached("npm-")[0])).unwrap();
    gives(registry.once(&[], "python", "1"), 1, &[]);
    gives_with_notice(registry.once(&[], "js", code), "1.0.0", notice);

    // Only `doctor` and installs look at every file.
    home.write(&format!("{}/__init__.py", module()), "");
    assert_eq!(reported(home).len(), 4);
    gives(registry.once(&[], "python", ALPHA), "1.0", &[]);
}

#[test]
fn a_damaged_list_of_runtimes_is_made_again() {
    let registry = registry();
    let list = registry.home.state().join(concat!("cache/runtimes-", env!("CARGO_PKG_VERSION"), ".json"));
    // It is a hard link to the list that all tests start from.
    fs::remove_file(&list).unwrap();
    fs::write(&list, "{\"python\": {").unwrap();
    gives_with_notice(registry.once(&[], "python", "1"), 1, "the list of runtimes was damaged");
    gives(registry.once(&[], "python", "1"), 1, &[]);
    assert_eq!(registry.home.read(&reported(&registry.home)[0]), "{\"python\": {");
}

/// The folder of the runners' files, and the runtimes' startup caches beside it.
fn guest_files(home: &Home) -> Vec<String> {
    let cache = home.state().join("cache").display().to_string();
    let names = home.list(&cache).into_iter().filter(|name| name.starts_with("kit-"));
    names.map(|name| format!("{cache}/{name}")).collect()
}

#[test]
fn damaged_files_of_the_runners_are_written_again() {
    let registry = registry();
    let home = &registry.home;
    let daemon = home.daemon();
    gives(python(&mut daemon.client(), "1"), 1, &[]);
    let folder = guest_files(home).remove(0);
    let runner = format!("{folder}/runner.py");
    let sound = home.read(&runner);
    assert_eq!(reported(home), [""; 0]);

    // Under a daemon, `doctor` finds it.
    fs::write(&runner, "x".repeat(sound.len())).unwrap();
    assert_eq!(home.read(&format!("{}/runner.py", reported(home)[0])), "x".repeat(sound.len()));
    gives(python(&mut daemon.client(), "2"), 2, &[]);
    drop(daemon);

    let compiled = format!("{folder}/_sandboxd/__pycache__");
    let name = home.list(&compiled).into_iter().find(|name| name.starts_with("script.")).unwrap();
    let file = fs::File::options().write(true).open(format!("{compiled}/{name}")).unwrap();
    file.set_len(100).unwrap();
    gives(registry.once(&[], "python", "3"), 3, &[]);
    fs::remove_file(format!("{folder}/runner.ts")).unwrap();
    gives(registry.once(&[], "js", "4"), 4, &[]);
    assert_eq!((reported(home).len(), home.read(&runner)), (3, sound));
}
