//! What a terminal can show, and how to keep a profiled program's text from controlling it.

use std::borrow::Cow;
use std::io;

use anstream::{AutoStream, ColorChoice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screen {
    pub width: usize,
    pub color: bool,
}

impl Screen {
    /// For files and pipes.
    pub const PLAIN: Self = Self { width: 100, color: false };
    const MIN_WIDTH: usize = 40;

    /// Honours `NO_COLOR`, `CLICOLOR_FORCE`, `TERM=dumb` and the size of the window.
    pub fn of_stdout() -> Self {
        let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
        let plain = if columns == 0 { Self::PLAIN } else { Self::plain(columns.into()) };
        Self { color: AutoStream::choice(&io::stdout()) != ColorChoice::Never, ..plain }
    }

    /// Without colour, and as near to `columns` wide as a report can be drawn.
    pub fn plain(columns: usize) -> Self {
        Self { width: columns.clamp(Self::MIN_WIDTH, Self::PLAIN.width), color: false }
    }
}

/// Spells out the characters that would move the cursor, start an escape sequence or reorder text.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut spelled = String::new();
    for character in text.chars() {
        if is_active(character) {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled.into()
}

fn is_active(character: char) -> bool {
    // Besides C0 and C1: the line and paragraph separators, and the bidirectional controls.
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_names_are_kept() {
        assert_eq!(safe("\x1b[2Ja\nb\u{9b}\u{202e}"), r"\u{1b}[2Ja\nb\u{9b}\u{202e}");
        assert_eq!(safe("Vec<größe> 計数"), "Vec<größe> 計数");
    }
}
