//! A draft from its first run to `apply` or `discard`.

use super::*;

fn project() -> Home {
    let home = Home::new();
    host(
        &home,
        "mkdir -p src/deep docs; echo a >a; echo b >b; echo one >src/one; echo two >src/deep/two; echo d >docs/d",
    );
    home
}

#[test]
fn changes_last_across_runs_and_reach_the_host_only_when_applied() {
    let home = project();
    let before = host(&home, TREE);
    let script = r"echo more >>a; rm -r docs; mv b moved; chmod +x src/one; ln -s a link; printf '\0\1' >bin; mkdir empty";
    let ran = home.bash(&REVIEW, script).exits(0);
    assert_has(&ran.stderr, "the draft has 7 changes");
    assert_has(&ran.stderr, "renamed   b => moved");
    assert_has(&ran.stderr, "src/one (mode 644 to 755)");
    assert_eq!(host(&home, TREE), before);
    assert_eq!(home.bash(&["--here"], "cat a").ok(), "a\n");

    let inside = draft(&home, TREE);
    let expected = [
        "modified a",
        "added bin",
        "deleted docs/d",
        "added empty",
        "added link",
        "renamed b moved",
        "modified src/one",
    ];
    assert_eq!(listed(&home, &[]), expected);
    assert_eq!(changes(&home, &["apply"]).ok(), "applied 7 changes\n");
    assert_eq!(host(&home, TREE), inside);
    assert_eq!(listed(&home, &[]), NONE);

    // What was applied no longer hides the host's own edits.
    host(&home, "echo later >a; mkdir docs; echo back >docs/d");
    assert_eq!(draft(&home, "cat a docs/d"), "later\nback\n");
}

#[test]
fn paths_choose_what_is_applied_or_discarded() {
    let home = project();
    draft(
        &home,
        "echo x >a; echo y >b; rm -r src; rm -r docs; mkdir docs new; echo n >docs/n; echo 1 >new/1; echo 2 >new/2",
    );
    changes(&home, &["apply", "a", "./new/1"]).ok();
    changes(&home, &["discard", "b", "src/deep/two", &home.path("project/docs/d")]).ok();
    assert_eq!(listed(&home, &[]), ["added docs/n", "added new/2", "deleted src/one"]);
    assert_eq!(draft(&home, "cat a b src/deep/two docs/d; ls src; echo 3 >new/1"), "x\nb\ntwo\nd\ndeep\n");
    assert_eq!(listed(&home, &["new"]), ["modified new/1", "added new/2"]);

    changes(&home, &["apply", "absent"]).fails(1, "the draft has no change at absent");
    changes(&home, &["discard", "../a"]).fails(1, "../a is outside this folder");
    changes(&home, &["discard"]).ok();
    assert_eq!(draft(&home, TREE), host(&home, TREE));
    assert_eq!(home.list("project/new"), ["1"]);
}

#[test]
fn each_kind_of_change_can_be_discarded_by_its_path() {
    let home = project();
    draft(
        &home,
        r"echo more >>a; rm -r docs; mv b moved; chmod +x src/one; ln -s a link; printf '\0\1' >bin",
    );
    for (done, path) in ["a", "docs", "moved", "src/one", "link", "bin"].into_iter().enumerate() {
        assert_eq!(listed(&home, &[]).len(), 6 - done);
        assert_eq!(changes(&home, &["discard", path]).ok(), "discarded 1 change\n");
    }
    assert_eq!(draft(&home, TREE), host(&home, TREE));
}

#[test]
fn what_git_ignores_is_left_out_unless_asked_for() {
    let home = project();
    draft(
        &home,
        "printf 'target/\n*.log\n' >.gitignore; mkdir target; echo 1 >target/app; echo 2 >src/x.log",
    );
    assert_eq!(listed(&home, &[]), ["added .gitignore"]);
    assert_eq!(listed(&home, &["src"]), NONE);
    assert_eq!(listed(&home, &["--ignored"]), ["added .gitignore", "added src/x.log", "added target/app"]);
    assert!(!changes(&home, &["diff"]).ok().contains("target/app"));
    assert_has(&changes(&home, &["diff", "--ignored"]).ok(), "+++ b/target/app");
    assert_has(&changes(&home, &["list", "src"]).stderr, "left out 1 path that git ignores (src/x.log)");
    for action in ["list", "apply"] {
        assert_eq!(changes(&home, &[action, ".gitignore"]).exits(0).stderr, "");
    }
    assert_has(
        &changes(&home, &["apply"]).exits(0).stderr,
        "left out 2 paths that git ignores (src/x.log, target)",
    );
    assert_eq!(home.list("project/src"), ["deep", "one"]);
    changes(&home, &["apply", "target"]).exits(0);
    assert_eq!(home.read("project/target/app"), "1\n");
    assert_eq!(draft(&home, "cat src/x.log"), "2\n");
}

#[test]
fn a_folder_can_be_renamed_with_and_without_a_draft() {
    let home = project();
    host(&home, "ln -s one src/link; chmod 555 src/deep");
    let code = "import os
def attempt(old, new):
    try: os.rename(old, new)
    except OSError as error: return error.strerror
print(attempt('src', 'docs'), attempt('src', '/tmp/src'), sorted(os.listdir()), sep='\\n')
os.rename('src', 'docs/lib')
print(sorted(os.listdir()), open('docs/lib/link').read().strip(), oct(os.stat('docs/lib/deep').st_mode))";
    for options in [&REVIEW[..1], &REVIEW] {
        let expected = "Directory not empty\nInvalid cross-device link\n['a', 'b', 'docs', 'src']\n['a', 'b', 'docs'] one 0o40555\n";
        assert_eq!(home.python(options, code).exits(0).stdout, expected);
    }
    assert_eq!(listed(&home, &[])[0], "renamed src/deep/two docs/lib/deep/two");
    let inside = draft(&home, TREE);
    changes(&home, &["apply"]).ok();
    assert_eq!(host(&home, TREE), inside);
    host(&home, "chmod -R u+w .");
}

#[test]
fn a_draft_is_held_to_the_limit_on_disk_across_runs() {
    let home = project();
    let policy = home.policy("small", "[limits]\ndisk = '4MiB'");
    let options = [&REVIEW[..], &["--policy", &policy]].concat();
    home.bash(&options, "head -c 3M /dev/zero >first").exits(0);
    home.bash(&options, "head -c 3M /dev/zero >second").fails(137, "limit on disk space (4MiB)");
    changes(&home, &["discard", "first"]).ok();
    home.bash(&options, "echo again >third").exits(0);
}

#[test]
fn a_draft_of_a_later_format_is_refused_and_kept() {
    let home = project();
    draft(&home, "echo x >a");
    let record =
        home.state().join("drafts").read_dir().unwrap().next().unwrap().unwrap().path().join("draft.json");
    let text = std::fs::read_to_string(&record).unwrap();
    std::fs::write(&record, text.replace(r#""format":1"#, r#""format":2"#)).unwrap();
    changes(&home, &["discard"]).fails(1, "has format 2, and this sandboxd reads format 1");
    home.bash(&REVIEW, "true").fails(125, "has format 2");
    std::fs::write(&record, text).unwrap();
    assert_eq!(listed(&home, &[]), ["modified a"]);
}

#[test]
fn a_project_with_a_mount_inside_is_refused() {
    let home = project();
    let run_with_mount = |point: &str| {
        let mut command = home.command("unshare");
        command.args((!is_root()).then_some(["--map-current-user", "--keep-caps"]).into_iter().flatten());
        command.args(["--mount", "sh", "-c", r#"mount --bind "$0" "$0" && exec "$@""#, point]);
        command
            .args(["setpriv", "--inh-caps=-all", "--ambient-caps=-all"])
            .arg(places::program("sandboxctl"));
        command.arg("exec").args(REVIEW).args(["touch", "new"]).run()
    };
    let inner = home.path("project/docs");
    run_with_mount(&inner).fails(125, &format!("{inner} is a mount point")).fails(125, "or --here alone");
    assert_eq!(listed(&home, &[]), NONE);
    run_with_mount(&home.path("project")).exits(0);
    assert_eq!(listed(&home, &[]), ["added new"]);
}

#[test]
fn out_keeps_the_chosen_results_and_nothing_else() {
    let home = project();
    home.bash(&["--here", "--out", "dist"], "echo 1 >dist/app; echo 2 >/workspace/report; echo 3 >a; exit 3")
        .exits(3);
    assert_eq!(host(&home, "cat dist/app dist/report a"), "1\n2\na\n");
    home.bash(&["--policy", "strict", "--out", "../kept"], "mkdir d; echo 4 >d/f").exits(0);
    assert_eq!(home.read("kept/d/f"), "4\n");
}

#[test]
fn one_project_never_sees_the_workspace_of_another() {
    let home = project();
    home.bash(&[], "touch /workspace/plain").ok();
    assert_eq!(home.bash(&["--here"], "touch /workspace/mine; ls /workspace").ok(), "mine\n");
    let mut other = home.sandboxctl(&["exec", "--here", "ls", "/workspace"]);
    assert_eq!(other.current_dir(home.folder("other")).run().ok(), "");
    assert_eq!(draft(&home, "ls /workspace"), "mine\n");
    assert_eq!(home.bash(&["--here", "--workspace", "default"], "ls /workspace").ok(), "plain\n");
}

mod as_root {
    use super::*;

    #[test]
    fn applied_files_belong_to_the_projects_owner() {
        let home = project();
        host(&home, &format!("chown -R {OTHER_UID}:{OTHER_UID} ."));
        draft(&home, "echo x >>a; mkdir new; ln -s ../a new/link; echo y >new/file");
        changes(&home, &["apply"]).ok();
        assert_eq!(
            host(&home, "find . -printf '%U:%G\\n' | sort -u; cat new/link"),
            format!("{OTHER_UID}:{OTHER_UID}\na\nx\n")
        );
    }
}
