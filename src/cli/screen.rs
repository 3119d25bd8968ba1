//! Follows the modes that a command sets on our terminal, to undo those that it leaves on.

use std::collections::BTreeMap;

const ESCAPE: u8 = 0x1b;

/// No sequence that we follow is longer.
const MAX_SEQUENCE: usize = 64;

/// DEC private modes that a shell expects to be off: cursor keys, reverse video, origin, mouse and focus reports,
/// the alternate screens, bracketed paste, held output, and reports of theme and size.
const USUALLY_OFF: [u16; 20] =
    [1, 5, 6, 9, 47, 66, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 1047, 1049, 2004, 2026, 2031];

/// Wrapping, and the cursor.
const USUALLY_ON: [u16; 2] = [7, 25];

/// The kitty keyboard protocol's stacks hold fewer.
const MAX_PUSHED: u16 = 64;

/// What is to be undone, in the order in which it must be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ScreenMode {
    Margins,
    Private(u16),
    Keypad,
    ModifiedKeys,
    Insertion,
    CursorShape,
    CharacterSet,
    Attributes,
}

#[derive(Default)]
pub struct ScreenModes {
    /// What has followed an escape, while the sequence is unfinished.
    sequence: Option<Vec<u8>>,
    undo: BTreeMap<ScreenMode, String>,
    /// Keyboard flags pushed on the main screen and on the alternate one, which each have a stack.
    pushed: [u16; 2],
}

impl ScreenModes {
    pub fn watch(&mut self, output: &[u8]) {
        for &byte in output {
            if byte == ESCAPE {
                self.sequence = Some(Vec::new());
            } else if let Some(mut sequence) = self.sequence.take() {
                sequence.push(byte);
                let is_unfinished = match sequence[..] {
                    [b'[' | b'('] => true,
                    [b'[', .., last] => (0x20..0x40).contains(&last),
                    _ => false,
                };
                if !is_unfinished {
                    self.obey(&String::from_utf8_lossy(&sequence));
                } else if sequence.len() < MAX_SEQUENCE {
                    self.sequence = Some(sequence);
                }
            }
        }
    }

    fn set(&mut self, mode: ScreenMode, is_changed: bool, undo: &str) {
        if is_changed {
            self.undo.insert(mode, undo.into());
        } else {
            self.undo.remove(&mode);
        }
    }

    fn obey(&mut self, sequence: &str) {
        let Some(control) = sequence.strip_prefix('[') else {
            match sequence {
                "c" => *self = Self::default(),
                "=" | ">" => self.set(ScreenMode::Keypad, sequence == "=", "\x1b>"),
                "(0" | "(B" => self.set(ScreenMode::CharacterSet, sequence == "(0", "\x1b(B"),
                _ => {}
            }
            return;
        };
        let Some((values, action)) = control.split_at_checked(control.len() - 1) else { return };
        let (kind, values) = values.split_at(usize::from(values.starts_with(['?', '>', '<', '='])));
        let is_alternate =
            [47, 1047, 1049].iter().any(|it| self.undo.contains_key(&ScreenMode::Private(*it)));
        let pushed = &mut self.pushed[usize::from(is_alternate)];
        match (kind, action) {
            ("?", "h" | "l") => {
                for mode in values.split(';').filter_map(|mode| mode.parse().ok()) {
                    let usual = if USUALLY_ON.contains(&mode) { "h" } else { "l" };
                    if usual == "h" || USUALLY_OFF.contains(&mode) {
                        self.set(ScreenMode::Private(mode), action != usual, &format!("\x1b[?{mode}{usual}"));
                    }
                }
            }
            (">", "u") => *pushed = MAX_PUSHED.min(*pushed + 1),
            ("<", "u") => *pushed = pushed.saturating_sub(values.parse().unwrap_or(1)),
            (">", "m") => self.set(ScreenMode::ModifiedKeys, matches!(values, "4;1" | "4;2"), "\x1b[>4m"),
            ("", "m") => self.set(ScreenMode::Attributes, !values.trim_matches('0').is_empty(), "\x1b[0m"),
            // Setting the margins moves the cursor.
            ("", "r") => self.set(ScreenMode::Margins, !values.is_empty(), "\x1b7\x1b[r\x1b8"),
            ("", "h" | "l") if values == "4" => self.set(ScreenMode::Insertion, action == "h", "\x1b[4l"),
            ("", "q") => self.set(ScreenMode::CursorShape, !matches!(values, " " | "0 "), "\x1b[0 q"),
            _ => {}
        }
    }

    /// What to print so that the terminal is as it was. Nothing, after a command that tidied up.
    pub fn undo(&self) -> String {
        let pop = |count: u16| if count == 0 { String::new() } else { format!("\x1b[<{count}u") };
        let [main, alternate] = self.pushed.map(pop);
        [alternate].into_iter().chain(self.undo.values().cloned()).chain([main]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_left_on_is_undone_however_the_output_is_split() {
        for (output, undo) in [
            ("plain \x1b[31mred\x1b[m \x1b[?1049h\x1b[?25l\x1b[?25h\x1b[?1049l\x1b[é", ""),
            ("\x1b[?1049;1000h\x1b[?25l\x1b=", "\x1b[?25h\x1b[?1000l\x1b[?1049l\x1b>"),
            ("\x1b[>1u\x1b[?1049h\x1b[>1u\x1b[>3u", "\x1b[<2u\x1b[?1049l\x1b[<1u"),
            ("\x1b[1m\x1b(0\x1b[?2004h\x1bc", ""),
        ] {
            let mut modes = ScreenModes::default();
            output.as_bytes().chunks(1).for_each(|byte| modes.watch(byte));
            assert_eq!(modes.undo(), undo, "{output:?}");
        }
    }
}
