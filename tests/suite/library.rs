//! The library API.

use sandboxd::{Config, Engine, ErrorKind, Language, Request};

use crate::support::*;

#[test]
fn the_example_runs() {
    let printed = Home::new().command(places::program("examples/embed")).run().ok();
    assert_eq!(printed, "sum: 42\nshout: HELLO\none\ntwo\nslow: Timeout\n");
}

#[tokio::test]
async fn an_error_has_a_kind() {
    assert!(Request::install(Language::Python, "six").is_ok());
    let error = Request::install(Language::Python, "./six").unwrap_err();
    assert_eq!(
        (error.kind(), &*error.message),
        (ErrorKind::InvalidInput, "`./six` is not a pip package's name and version")
    );

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sandboxd.toml");
    assert_eq!(Config::load(Some(&file)).unwrap_err().kind(), ErrorKind::Config);
    std::fs::write(&file, "default_policy = 'absent'").unwrap();
    let config = Config::load(Some(&file)).unwrap().with_state_dir(folder.path());
    assert_eq!(Engine::open(config).await.err().unwrap().kind(), ErrorKind::Config);
}
