//! Replaces text in a file's bytes, and leaves all else as it was. Its errors tell a model how to try again.

use memchr::memmem;

use crate::policy::Size;

/// Of a file before an edit, and after it.
pub const MAX_EDITED: Size = Size(16 << 20);

const BOM: &str = "\u{feff}";

/// Of what an error shows.
const MAX_LINES_NAMED: usize = 10;
const MAX_QUOTED_BYTES: usize = 1500;

pub struct Edited {
    pub content: Vec<u8>,
    pub replacements: usize,
    /// Where the first one starts, counted from 1.
    pub line: usize,
}

/// An `old` without a carriage return matches either line ending, and `new` then gets the one that the file has there.
pub fn replace(file: &[u8], mut old: &str, mut new: &str, all: bool) -> Result<Edited, String> {
    check_size(file.len(), "it is")?;
    // `read_file` shows the mark, so a model may or may not repeat it.
    if file.starts_with(BOM.as_bytes()) && old != BOM && old.starts_with(BOM) {
        old = &old[BOM.len()..];
        new = new.strip_prefix(BOM).unwrap_or(new);
    }
    let (text, crlfs) = if old.contains('\r') { (file.to_vec(), Vec::new()) } else { without_crlf(file) };
    let first = memmem::find(&text, old.as_bytes()).ok_or_else(|| explain_absence(&text, old, new))?;
    // From the next byte on, since two matches may overlap.
    if !all && let Some(gap) = memmem::find(&text[first + 1..], old.as_bytes()) {
        return Err(explain_ambiguity(&text, old, [first, first + 1 + gap]));
    }

    let in_file = |offset: usize| offset + crlfs.partition_point(|newline| (*newline as usize) < offset);
    let new_with_crlf = new.replace("\r\n", "\n").replace('\n', "\r\n");
    let mut edited = Edited { content: Vec::new(), replacements: 0, line: line_at(&text, first) };
    let mut newlines = memchr::memchr_iter(b'\n', &text);
    let mut line_end = newlines.next();
    let mut copied = 0;
    for start in memmem::find_iter(&text, old.as_bytes()) {
        // A last line that has no ending goes by the one before it.
        while line_end.is_some_and(|end| end < start)
            && let Some(next) = newlines.next()
        {
            line_end = Some(next);
        }
        let is_crlf = line_end.is_some_and(|end| crlfs.binary_search(&(end as u32)).is_ok());
        edited.content.extend_from_slice(&file[copied..in_file(start)]);
        edited.content.extend_from_slice(if is_crlf { &new_with_crlf } else { new }.as_bytes());
        edited.replacements += 1;
        copied = in_file(start + old.len());
        check_size(edited.content.len(), "it would be")?;
    }
    edited.content.extend_from_slice(&file[copied..]);
    check_size(edited.content.len(), "it would be").map(|()| edited)
}

fn check_size(bytes: usize, subject: &str) -> Result<(), String> {
    if bytes as u64 > MAX_EDITED.0 {
        return Err(format!("{subject} over {MAX_EDITED}; change it with code"));
    }
    Ok(())
}

/// The text with LF for each CRLF, and the offsets in it of those LFs.
fn without_crlf(file: &[u8]) -> (Vec<u8>, Vec<u32>) {
    let mut text = Vec::with_capacity(file.len());
    let mut crlfs = Vec::new();
    let mut copied = 0;
    for start in memmem::find_iter(file, b"\r\n") {
        text.extend_from_slice(&file[copied..start]);
        crlfs.push(text.len() as u32);
        copied = start + 1;
    }
    text.extend_from_slice(&file[copied..]);
    (text, crlfs)
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..offset]).count()
}

/// The whole lines that have the bytes `first` to `last`, as a JSON string, in which white space shows.
fn quote_lines(text: &[u8], first: usize, last: usize) -> String {
    let start = memchr::memrchr(b'\n', &text[..first]).map_or(0, |newline| newline + 1);
    // The start of a very long line would leave no room for the part that matters.
    let start = start.max(first.saturating_sub(MAX_QUOTED_BYTES / 4));
    let end = memchr::memchr(b'\n', &text[last..]).map_or(text.len(), |length| last + length);
    let shown = &text[start..end.min(start + MAX_QUOTED_BYTES)];
    let quoted = serde_json::Value::from(String::from_utf8_lossy(shown));
    if shown.len() < end - start { format!("{quoted}...") } else { quoted.to_string() }
}

fn explain_ambiguity(text: &[u8], old: &str, first_two: [usize; 2]) -> String {
    let mut matches = memmem::find_iter(text, old.as_bytes());
    let mut starts = Vec::from_iter(matches.by_ref().take(MAX_LINES_NAMED));
    if starts.len() == 1 {
        starts = first_two.into();
    }
    let others = matches.count();
    let count = starts.len() + others;
    let mut lines = Vec::from_iter(starts.into_iter().map(|start| line_at(text, start).to_string()));
    lines.dedup();
    let noun = if lines.len() == 1 { "line" } else { "lines" };
    let more = if others > 0 { " and further on" } else { "" };
    format!(
        "`old` matches {count} times, at {noun} {}{more}; add the text around the one that you mean, or set `replace_all`",
        lines.join(", ")
    )
}

fn explain_absence(text: &[u8], old: &str, new: &str) -> String {
    let advice = if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        "the file is UTF-16, so change it with code".into()
    } else if let Some((first, last)) = find_but_for_spaces(text, old) {
        let lines = quote_lines(text, first, last);
        format!("the text at line {} differs only in white space: {lines}", line_at(text, first))
    } else if !old.is_ascii() && str::from_utf8(text).is_err() {
        "the file is not UTF-8, so choose an `old` that is all ASCII".into()
    } else if let Some(start) = memmem::find(text, new.as_bytes()).filter(|_| new.len() * 2 > old.len()) {
        format!("`new` is already at line {}, so this edit may have been made", line_at(text, start))
    } else if let Some(end) = find_first_lines(text, old) {
        let next = quote_lines(text, end, end);
        format!("it starts to match, but then line {} is {next}", line_at(text, end))
    } else {
        "read the file, and copy the text exactly".into()
    };
    format!("`old` is not in the file; {advice}")
}

/// The offsets of the first and the last byte of a match that ignores all white space.
fn find_but_for_spaces(text: &[u8], old: &str) -> Option<(usize, usize)> {
    let squeeze =
        |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
    let wanted = squeeze(old.as_bytes());
    let last = wanted.len().checked_sub(1)?;
    let start = memmem::find(&squeeze(text), &wanted)?;
    let offset = |place| (0..text.len()).filter(|offset| !text[*offset].is_ascii_whitespace()).nth(place);
    offset(start).zip(offset(start + last))
}

/// Where the longest run of the first lines of `old` ends in the text, if they are more than white space.
fn find_first_lines(text: &[u8], old: &str) -> Option<usize> {
    let ends = Vec::from_iter(old.match_indices('\n').map(|(newline, _)| newline + 1).take(1000));
    let find = |end: usize| memmem::find(text, &old.as_bytes()[..end]);
    let length = *ends[..ends.partition_point(|end| find(*end).is_some())].last()?;
    if old[..length].trim().is_empty() {
        return None;
    }
    Some(find(length)? + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(file: &str, old: &str, new: &str) -> String {
        String::from_utf8(replace(file.as_bytes(), old, new, true).unwrap().content).unwrap()
    }

    #[test]
    fn each_line_keeps_its_own_ending() {
        assert_eq!(edited("a\r\nb\na\nb\r\na", "a", "1\n2"), "1\r\n2\r\nb\n1\n2\nb\r\n1\r\n2");
        assert_eq!(edited("a\r\nb\r\n", "\nb", ""), "a\r\n");
        assert_eq!(edited("a\r\nb\r\n", "a\n", ""), "b\r\n");
        assert_eq!(edited("a\r\nb\r\n", "\r\n", "\n"), "a\nb\n");
    }

    #[test]
    fn an_edit_of_a_crlf_file_is_the_edit_of_its_lf_form() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut text = |most| {
            String::from_iter((0..random.usize(1..most)).map(|_| ['a', 'é', ' ', '\n'][random.usize(..4)]))
        };
        for _ in 0..3000 {
            let (file, old, new) = (text(30) + "\n", text(5), text(5));
            let expected = file.contains(&old).then(|| file.replace(&old, &new));
            let crlf = |text: &String| text.replace('\n', "\r\n");
            let outcome = |file: &str| Some(replace(file.as_bytes(), &old, &new, true).ok()?.content);
            assert_eq!(outcome(&crlf(&file)), expected.as_ref().map(|text| crlf(text).into_bytes()));
            assert_eq!(outcome(&file), expected.map(String::into_bytes));
        }
    }

    #[test]
    fn a_file_is_at_most_16_mib_before_and_after() {
        let file = [b"x", &vec![b'.'; (16 << 20) - 1][..]].concat();
        let error = |file: &[u8], new| replace(file, "x", new, false).err();
        assert_eq!(error(&file, "y"), None);
        assert_eq!(error(&file, "yy").unwrap(), "it would be over 16MiB; change it with code");
        assert_eq!(error(&[&file[..], b"."].concat(), "").unwrap(), "it is over 16MiB; change it with code");
    }
}
