//! Who may read what. The agent sees every process, and most of its clients may not.

use std::str::FromStr;

use nix::unistd::User;

/// The account that the packages of Prometheus create for it.
const SCRAPER: &str = "prometheus";

/// The most that a client may see. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Clearance {
    /// Metrics that are added up over all programs.
    Totals,
    /// The names of programs, types, fields and containers.
    Names,
    /// Addresses, pids, paths and layouts.
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// Remote clients too.
    Everyone,
    User(u32),
}

impl FromStr for Reader {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "everyone" {
            return Ok(Self::Everyone);
        }
        let uid = text.parse().ok().or_else(|| uid_of(text));
        uid.map(Self::User).ok_or("there is no such user; give a user's name, a uid or `everyone`")
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Readers {
    pub(crate) of_names: Vec<Reader>,
    pub(crate) of_report: Vec<Reader>,
}

impl Readers {
    /// Adds those who need no option: root, whoever runs the agent, and Prometheus. To listen on the
    /// network is to ask for scrapes from there, whose users nobody can tell.
    pub(crate) fn with_defaults(mut self, is_on_network: bool) -> Self {
        let own = rustix::process::geteuid().as_raw();
        let sudo_caller = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
        let operators = [0, own].into_iter().chain(sudo_caller.filter(|_| own == 0));
        self.of_report.extend(operators.map(Reader::User));
        self.of_names.extend(uid_of(SCRAPER).map(Reader::User));
        self.of_names.extend(is_on_network.then_some(Reader::Everyone));
        self
    }

    /// `user` is `None` if it is unknown.
    pub(crate) fn clearance(&self, user: Option<u32>) -> Clearance {
        let is_meant = |reader: &Reader| match *reader {
            Reader::Everyone => true,
            Reader::User(uid) => user == Some(uid),
        };
        if self.of_report.iter().any(is_meant) {
            Clearance::Report
        } else if self.of_names.iter().any(is_meant) {
            Clearance::Names
        } else {
            Clearance::Totals
        }
    }
}

fn uid_of(name: &str) -> Option<u32> {
    Some(User::from_name(name).ok()??.uid.as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRANGER: u32 = 4_000_000;

    #[test]
    fn a_stranger_gets_only_what_was_granted() {
        let (user, none) = (&[Reader::User(STRANGER)][..], &[][..]);
        for (of_names, of_report, is_on_network, local, remote) in [
            (none, none, false, Clearance::Totals, Clearance::Totals),
            (none, none, true, Clearance::Names, Clearance::Names),
            (user, none, false, Clearance::Names, Clearance::Totals),
            (none, user, true, Clearance::Report, Clearance::Names),
            (none, &[Reader::Everyone], true, Clearance::Report, Clearance::Report),
        ] {
            let granted = Readers { of_names: of_names.into(), of_report: of_report.into() };
            let readers = granted.with_defaults(is_on_network);
            assert_eq!(readers.clearance(Some(STRANGER)), local, "{readers:?}");
            assert_eq!(readers.clearance(None), remote, "{readers:?}");
            assert_eq!(readers.clearance(Some(0)), Clearance::Report);
        }
    }

    #[test]
    fn a_reader_is_a_name_a_uid_or_everyone() {
        assert_eq!("root".parse(), Ok(Reader::User(0)));
        assert_eq!("4000000".parse(), Ok(Reader::User(STRANGER)));
        assert_eq!("everyone".parse(), Ok(Reader::Everyone));
        assert!("no such user".parse::<Reader>().is_err());
    }
}
