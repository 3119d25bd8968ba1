//! The YAML at the top of a `SKILL.md`.

use std::collections::BTreeMap;

use yaml_rust2::parser::{Event, Parser};

/// The top-level keys whose values are text, and the text after the block.
pub fn split(text: &str) -> Result<(BTreeMap<String, String>, String), String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let block = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    let (yaml, body) = block.ok_or("it must start with front matter between two `---` lines")?;
    let keys = scalars(yaml).filter(|keys| !keys.is_empty()).unwrap_or_else(|| by_line(yaml));
    Ok((keys, body.trim_start_matches('-').trim().into()))
}

/// Real skills have descriptions with a bare `: ` in them, which is not YAML.
fn by_line(block: &str) -> BTreeMap<String, String> {
    let mut pairs: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in block.lines() {
        match (pairs.last_mut(), line.split_once(':')) {
            (Some((_, lines)), _) if line.starts_with([' ', '\t']) => lines.push(line.trim()),
            (_, Some((key, value))) => pairs.push((key.trim(), vec![value.trim()])),
            _ => {}
        }
    }
    let text = |lines: Vec<&str>| {
        let is_marker = ["", ">", ">-", "|", "|-"].contains(&lines[0]);
        let text = lines[usize::from(is_marker)..].join(" ");
        let unquoted = ['"', '\''].iter().find_map(|&mark| text.strip_prefix(mark)?.strip_suffix(mark));
        unquoted.unwrap_or(&text).to_owned()
    };
    pairs.into_iter().map(|(key, lines)| (key.into(), text(lines))).collect()
}

/// By events, since loading a document would expand its aliases without bound.
fn scalars(yaml: &str) -> Option<BTreeMap<String, String>> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0;
    let mut items = Vec::new();
    loop {
        match parser.next_token().ok()?.0 {
            Event::StreamEnd => break,
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                items.extend((depth == 1).then_some(None));
                depth += 1;
            }
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::Scalar(text, ..) if depth == 1 => items.push(Some(text)),
            Event::Alias(_) if depth == 1 => items.push(None),
            _ => {}
        }
    }
    Some(items.chunks_exact(2).filter_map(|pair| pair[0].clone().zip(pair[1].clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property::{AWKWARD, cases, damaged, joined};

    #[test]
    fn front_matter_that_is_not_quite_yaml_is_read_as_it_was_meant() {
        for (block, description) in [
            ("name: a\ndescription:\u{a0}Says hello\nscript: a.py", "Says hello"),
            ("description:Says hello", "Says hello"),
            ("description: Use when: asked to \"greet\"", "Use when: asked to \"greet\""),
            ("description: Use when: asked,\n  or told", "Use when: asked, or told"),
            ("hint: a: b\ndescription: >\n  Says\n  hello", "Says hello"),
            ("hint: a: b\ndescription: 'Says hello'", "Says hello"),
        ] {
            assert_eq!(split(&format!("---\n{block}\n---\n")).unwrap().0["description"], description);
        }
    }

    #[test]
    fn a_quoted_description_is_read_exactly_and_damage_is_at_worst_an_error() {
        cases(1000, |random| {
            let description = joined(random, AWKWARD, 8);
            let quoted = serde_json::json!(description);
            let text = format!("---\nlist: &a [b, {{c: d}}]\ndescription: {quoted}\nmore: *a\n---\n- Body\n");
            assert_eq!(split(&text), Ok(([("description".into(), description)].into(), "- Body".into())));
            if let Err(why) = split(&String::from_utf8_lossy(&damaged(random, text.as_bytes()))) {
                assert_eq!(why, "it must start with front matter between two `---` lines");
            }
        });
    }
}
