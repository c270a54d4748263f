//! Text laid out for a screen. All that is written here is made safe and kept within the width.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::render::terminal::{Screen, safe};

pub const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const ALARM: Style = AnsiColor::Red.on_default().bold();
pub(crate) const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const COOL: Style = AnsiColor::Cyan.on_default();

/// Between the parts of a line.
pub(crate) const GAP: usize = 2;

pub struct Page {
    screen: Screen,
    text: String,
}

impl Page {
    pub(crate) fn new(screen: Screen) -> Self {
        Self { screen, text: String::new() }
    }

    pub(crate) fn finish(self) -> String {
        format!("{}\n", self.text.trim_end())
    }

    pub(crate) fn width(&self) -> usize {
        self.screen.width
    }

    pub(crate) fn height(&self) -> usize {
        self.text.lines().count()
    }

    /// Leaves one empty line, however often it is called.
    pub(crate) fn skip(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// One line, which the caller has made to fit.
    pub(crate) fn line(&mut self, indent: usize, spans: &[(Style, impl AsRef<str>)]) {
        self.text.push_str(&" ".repeat(indent));
        for (style, text) in spans {
            let text = safe(text.as_ref());
            let style = if self.screen.color && !text.trim().is_empty() { *style } else { PLAIN };
            // Writing to a string cannot fail.
            let _ = write!(self.text, "{style}{text}{style:#}");
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    pub(crate) fn paragraph(&mut self, indent: usize, style: Style, text: &str) {
        for line in wrap(text, self.width() - indent) {
            self.line(indent, &[(style, line)]);
        }
    }

    /// A paragraph that hangs from `label`.
    pub(crate) fn item(&mut self, indent: usize, (style, label): (Style, &str), text: &str) {
        let hang = display_width(label) + 1;
        for (number, line) in wrap(text, self.width() - indent - hang).into_iter().enumerate() {
            let lead = if number == 0 { format!("{label} ") } else { " ".repeat(hang) };
            self.line(indent, &[(style, lead), (PLAIN, line)]);
        }
    }

    /// Phrases with `separator` between them. A line breaks between phrases if it can, and later
    /// lines start at `hang`.
    pub(crate) fn phrases(
        &mut self,
        [indent, hang]: [usize; 2],
        separator: &str,
        parts: &[(Style, String)],
    ) {
        let (mut start, mut end, mut spans) = (indent, indent, Vec::new());
        for (style, part) in parts {
            for piece in wrap(part, self.width() - hang) {
                let width = display_width(&piece);
                if !spans.is_empty() && end + display_width(separator) + width > self.width() {
                    self.line(start, &std::mem::take(&mut spans));
                    (start, end) = (hang, hang);
                }
                if !spans.is_empty() {
                    spans.push((FAINT, separator.to_owned()));
                    end += display_width(separator);
                }
                spans.push((*style, piece));
                end += width;
            }
        }
        if !spans.is_empty() {
            self.line(start, &spans);
        }
    }

    /// Short statements, set apart by dots.
    pub(crate) fn facts(&mut self, indent: usize, facts: impl IntoIterator<Item = String>) {
        let parts: Vec<_> = facts.into_iter().map(|fact| (PLAIN, fact)).collect();
        self.phrases([indent; 2], " · ", &parts);
    }
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    // Options and package names have hyphens, and must survive being copied.
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&safe(text), options).into_iter().map(Into::into).collect()
}
