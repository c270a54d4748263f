//! Takes over the terminal, and gives it back however fsprof ends.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::panic;

use log::LevelFilter;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{DefaultTerminal, Terminal};

pub(crate) struct Fullscreen {
    /// Its own clean-up would panic on a terminal that has hung up.
    pub(crate) terminal: ManuallyDrop<DefaultTerminal>,
    log_level: LevelFilter,
}

impl Fullscreen {
    pub(crate) fn enter() -> io::Result<Self> {
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let screen = Self { terminal, log_level: log::max_level() };
        // A panic's message must come after the restoring, or it would vanish with the screen.
        let report_panic = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        if io::stderr().is_terminal() {
            log::set_max_level(LevelFilter::Off);
        }
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        Ok(screen)
    }
}

impl Drop for Fullscreen {
    fn drop(&mut self) {
        restore();
        log::set_max_level(self.log_level);
    }
}

/// It fails only if there is no terminal left to restore.
fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), LeaveAlternateScreen);
    }
    let _ = execute!(io::stdout(), cursor::Show);
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    use fsprof_tests::{Launch, Result, need, paths};

    use super::*;

    /// Runs itself again, on a terminal.
    #[test]
    fn a_panic_is_told_on_a_restored_terminal() -> Result<()> {
        if env::var_os("TEST_NAME").is_some() {
            let _screen = Fullscreen::enter()?;
            assert!(thread::spawn(|| panic!("on purpose")).join().is_err());
            assert!(!terminal::is_raw_mode_enabled()?);
            return Ok(());
        }
        let output = Command::new(need!(paths::tool("script")))
            .args([
                "-qec",
                r#"stty rows 24 cols 80; "$TEST_BINARY" --exact "$TEST_NAME" --nocapture"#,
                "/dev/null",
            ])
            .env("TEST_BINARY", env::current_exe()?)
            .env("TEST_NAME", "top::fullscreen::tests::a_panic_is_told_on_a_restored_terminal")
            .stdin(std::process::Stdio::null())
            .read()?;
        let (_, restored) = output.split_once("\x1b[?1049l").unwrap_or_default();
        assert!(restored.contains("on purpose"), "{output:?}");
        Ok(())
    }
}
