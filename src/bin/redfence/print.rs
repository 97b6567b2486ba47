//! `redfence print`: files from the repository, for users who have only the binary.

use std::io;

use clap::{CommandFactory, ValueEnum};
use clap_mangen::Man;

use crate::args::Cli;
use crate::exit::{self, Failure};
use crate::output;

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    /// The SQL that installs the fence in PostgreSQL
    FenceSql,
    /// The SQL that upgrades an older fence in PostgreSQL, if fence-sql asks for it
    FenceUpgradeSql,
    /// The Redis command that makes a user with the least rights, for --prefix
    Acl,
    /// A Prometheus rules file
    Alerts,
    /// The manual page
    Man,
}

pub fn print(document: Document, prefix: &str) -> Result<u8, Failure> {
    let text = match document {
        Document::FenceSql => redfence::fence::postgres::SQL.to_owned(),
        Document::FenceUpgradeSql => redfence::fence::postgres::UPGRADE_SQL.to_owned(),
        Document::Acl => acl(prefix)?,
        Document::Alerts => include_str!("../../../docs/alerts.yml").to_owned(),
        Document::Man => man().map_err(|error| Failure::system("cannot make the page", error))?,
    };
    output::print(&text).map(|()| exit::OK)
}

/// One line, as `redis-cli` reads it from stdin.
fn acl(prefix: &str) -> Result<String, Failure> {
    if prefix.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(Failure::usage(
            "Redis takes no white space in an ACL's pattern; use another prefix",
        ));
    }
    // The prefix is escaped twice: for the ACL's glob pattern, and then for redis-cli's quoting.
    let pattern = escaped(prefix, "*?[]\\");
    let word = |word: &str| match word.replace("{prefix}", &pattern) {
        word if word.contains(['"', '\'', '\\']) => format!("\"{}\"", escaped(&word, "\"\\")),
        word => word,
    };
    let words: Vec<_> = include_str!("acl.txt").split_whitespace().map(word).collect();
    Ok(words.join(" ") + "\n")
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// One page, with a section for each command.
fn man() -> io::Result<String> {
    let (grammar, mut page) = (Cli::command(), Vec::new());
    let whole = Man::new(grammar.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for command in grammar.get_subcommands() {
        let name = format!("redfence {}", command.get_name());
        let help = command.clone().mut_args(|arg| arg.hide_env_values(true));
        let help = help.bin_name(&name).term_width(72).render_help().to_string();
        let mut section = clap_mangen::roff::Roff::new();
        section.control("SH", [name.to_uppercase().as_str()]).control("nf", []);
        section.text([clap_mangen::roff::roman(help)]).control("fi", []);
        page += &section.render();
    }
    Ok(page)
}
