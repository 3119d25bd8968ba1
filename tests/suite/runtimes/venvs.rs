//! A venv that a run makes in a host's folder works on the host too.

use super::*;

const HERE: [&str; 2] = ["--here", "--write"];

#[track_caller]
fn assert_works_on_both_sides(home: &Home, venv: &str) {
    let (python, code) = (format!("{venv}/bin/python"), "import sys, json; print(sys.prefix)");
    let prefix = home.path(&format!("project/{venv}"));
    assert_eq!(home.command(format!("{prefix}/bin/python")).args(["-Bc", code]).run().ok().trim(), prefix);
    assert_eq!(home.ctl(&["exec", "--here", "--", &python, "-c", code]).ok().trim(), prefix);
}

#[test]
fn however_python_is_started_and_wherever_it_is_installed() {
    let mut home = bare_home();
    let copy = install_python(&home, "my python's");
    for (index, python) in [SYSTEM_PYTHON, &copy].into_iter().enumerate() {
        let folder = home.folder(&format!("bin{index}"));
        symlink(python, format!("{folder}/python3")).unwrap();
        home = home.env("PATH", folder);
        let script = format!(
            "python3 -m venv --without-pip linked{index} && python -m venv --without-pip --copies copied{index}"
        );
        home.bash(&HERE, &script).ok();
        home.probe(&HERE, &format!("import venv; venv.create('called{index}', symlinks=True)"));
        for venv in ["linked", "copied", "called"] {
            assert_works_on_both_sides(&home, &format!("{venv}{index}"));
        }
    }
}

mod toolchains {
    use super::*;

    #[test]
    fn the_commands_in_a_venv_run_on_both_sides() {
        let home = Home::new();
        home.ctl(&["exec", "--here", "--write", "--", "python3", "-m", "venv", ".venv"]).ok();
        assert_works_on_both_sides(&home, ".venv");
        let pip = home.path("project/.venv/bin/pip");
        let version = home.command(&pip).arg("--version").run().ok();
        assert_has(&version, &home.path("project/.venv/lib"));
        assert_eq!(home.ctl(&["exec", "--here", "--", &pip, "--version"]).ok(), version);
    }
}
