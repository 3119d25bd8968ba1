//! The messages that the troubleshooting page quotes.

mod checkout {
    use std::fs;
    use std::process::Command;

    use syn::visit::{self, Visit};

    use crate::support::*;

    /// The quoted phrases in the first column of each table of messages. A single word is a name, as of an errno.
    fn quoted_messages() -> Vec<String> {
        let page = fs::read_to_string(places::source("docs/troubleshooting.md")).unwrap();
        let tables = page.split("\n\n").filter(|table| table.starts_with("| Message |"));
        let cells = tables.flat_map(str::lines).filter_map(|row| row.split(" | ").next());
        let mut messages = Vec::new();
        for cell in cells.filter(|cell| cell.starts_with("| `")) {
            let quote = if cell.contains("``") { "``" } else { "`" };
            let quoted = cell.split(quote).skip(1).step_by(2);
            messages.extend(quoted.filter(|text| text.contains(' ')).map(String::from));
        }
        messages
    }

    /// The strings of the code, without its comments and tests.
    #[derive(Default)]
    struct Strings(Vec<String>);

    impl Visit<'_> for Strings {
        fn visit_lit_str(&mut self, literal: &syn::LitStr) {
            self.0.push(literal.value());
        }

        /// A macro's arguments are not parsed, so their text is taken, with continued lines joined.
        fn visit_macro(&mut self, call: &syn::Macro) {
            let text = call.tokens.to_string();
            self.0.push(text.split("\\\n").map(str::trim_start).collect());
        }

        fn visit_attribute(&mut self, attribute: &syn::Attribute) {
            if !attribute.path().is_ident("doc") {
                visit::visit_attribute(self, attribute);
            }
        }

        /// Inline modules hold tests.
        fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
    }

    fn in_source() -> Vec<String> {
        let mut git = Command::new("git");
        git.args(["ls-files", "src/*.rs", ":!*/tests/*", ":!*/tests.rs"]).current_dir(places::source(""));
        let mut strings = Strings::default();
        for path in git.run().ok().lines() {
            strings.visit_file(&syn::parse_file(&fs::read_to_string(places::source(path)).unwrap()).unwrap());
        }
        // Only an installed service gives this one, whose unit names the group.
        strings.0.iter().map(|text| text.replace("`{}` group", "`sandboxd` group")).collect()
    }

    /// Those that are put together from parts.
    fn produced() -> Vec<String> {
        let home = Home::new();
        let hog = "import time; data = bytearray(bytes(1) * 100_000_000); time.sleep(170)";
        let mut said = vec![
            home.python_under("limits.memory = '64MiB'", hog).to_string(),
            home.bash_under("limits.disk = '2MiB'", "head -c 3M /dev/zero >/tmp/a").to_string(),
            home.ctl(&["ask", "hello"]).exits(1).stderr,
        ];
        let (_daemon, http) = home.http_daemon();
        said.push(format!("{:?}", http.request("GET", "/api/v1/runs", &[("Host", "box.test")], "")));
        said
    }

    #[test]
    fn each_quoted_message_is_in_the_source_or_is_produced() {
        let known = [in_source(), produced()].concat();
        let mut messages = quoted_messages();
        assert!(messages.len() > 35, "only {} messages were found", messages.len());
        messages.retain(|message| !known.iter().any(|text| text.contains(message)));
        assert_eq!(messages, [""; 0]);
    }
}
