//! Node lists as people type and save them.
//!
//! A password that was not percent-encoded can hold a separator, and then its pieces look like
//! entries. So the whole list is searched for such pieces before any entry is read or quoted.

use super::endpoint::{Endpoint, Fault, Scheme, UNENCODED, is_failover, is_host_char};
use super::options::Options;
use super::words::{Word, split};
use crate::error::{Error, Result};

/// The most characters of an entry that an error quotes.
const QUOTED: usize = 80;

const MISPLACED_OPTION: &str = "NAME=VALUE must follow host:port and a comma, as in \
    host:6380,password=PASSWORD,ssl=true; in a URL, options follow a ?, and a comma or a space in \
    a password is percent-encoded";
const UNEVEN_OPTIONS: &str = "it is unclear which nodes the options are for; give each node a line \
    of its own, and if a password has a comma or a space, write it percent-encoded in a URL";
const COMMAND: &str = "a redis-cli command may have only -u, -h, -p, -a, -n, --user, --pass and \
    --tls; write a URL such as rediss://USER:PASSWORD@host:6380";

struct Entry<'a> {
    text: String,
    /// Its first word.
    word: &'a Word<'a>,
    options: Options,
    /// It follows a URL that ends in a password (`?pass=...`), so it may be the rest of that
    /// password.
    after_option: bool,
}

/// Reads nodes separated by commas, semicolons, spaces or line ends. A word that begins with `#`
/// opens a comment. The list may be empty, and may repeat a node.
pub(crate) fn parse_list(text: &str) -> Result<Vec<Endpoint>> {
    parse_after(0, text)
}

/// Reads several lists as one, so that an error counts entries from the start of the first.
pub(crate) fn parse_lists(lists: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Endpoint>> {
    let mut nodes = Vec::new();
    for list in lists {
        nodes.extend(parse_after(nodes.len(), list.as_ref())?);
    }
    Ok(nodes)
}

/// `earlier` is the number of entries that came before `text`.
fn parse_after(earlier: usize, text: &str) -> Result<Vec<Endpoint>> {
    let text = text.replace("\r\n", "\n");
    let has_lines = text.trim_end().contains(['\n', '\r']);
    let refuse_line = |line: usize, fault: &str| match has_lines {
        true => Error::invalid(format!("line {line} of the node list: {fault}")),
        false if earlier == 0 => Error::invalid(format!("the node list: {fault}")),
        false => Error::invalid(format!("the node list, after entry {earlier}: {fault}")),
    };
    let words = split(&text).map_err(|(line, fault)| refuse_line(line, fault))?;
    let mut entries = Vec::new();
    for line in words.chunk_by(|a, b| a.line == b.line) {
        let Some((first, rest)) = line.split_first() else { continue };
        let read = match first.text {
            "redis-cli" | "valkey-cli" => read_command(first, rest).map(|entry| vec![entry]),
            _ => read_line(line),
        };
        entries.extend(read.map_err(|fault| refuse_line(first.line, &fault))?);
    }
    let refuse = |index: usize, entry: &Entry<'_>, fault: &str| {
        let line = if has_lines { format!(" on line {}", entry.word.line) } else { String::new() };
        // Nothing marks the end of a password outside a URL, so all after it may be more of it.
        let is_safe = entries.iter().take(index).all(|it| it.options.password.is_none());
        let quote = entry.quote().filter(|_| is_safe).map(|quote| format!(" ({quote})"));
        let quote = quote.unwrap_or_default();
        Error::invalid(format!(
            "entry {}{line} of the node list{quote}: {fault}",
            earlier + index + 1
        ))
    };
    // Report the last entry that may be a piece of a password. The error quotes a host, and only
    // what follows the last @ is sure to be one.
    if let Some((index, entry)) = entries.iter().enumerate().rfind(|(_, e)| e.may_split_password())
    {
        return Err(refuse(index, entry, UNENCODED));
    }
    let parse = |(index, entry): (usize, &Entry<'_>)| {
        Endpoint::parse(&entry.text, entry.options.clone()).map_err(|it| refuse(index, entry, &it))
    };
    entries.iter().enumerate().map(parse).collect()
}

/// Reads URLs, and StackExchange.Redis's `host:port,host:port,NAME=VALUE,NAME=VALUE`.
fn read_line<'a>(line: &'a [Word<'a>]) -> Result<Vec<Entry<'a>>, Fault> {
    let is_url = |word: &Word<'_>| Scheme::of(word.text).is_some();
    let is_option = |word: &Word<'_>| as_option(word).is_some();
    let same_group = |a: &Word<'_>, b: &Word<'_>| {
        b.after_comma && !is_url(a) && !is_url(b) && (is_option(b) || !is_option(a))
    };
    let (mut entries, mut after_option) = (Vec::new(), false);
    let mut names_before = Vec::new();
    for group in line.chunk_by(same_group) {
        let (mut options, mut names) = (Options::default(), Vec::new());
        if group.first().is_some_and(is_option) {
            return Err(if after_option { UNENCODED } else { MISPLACED_OPTION }.into());
        }
        for (name, value) in group.iter().filter_map(as_option) {
            options.set(name, value)?;
            names.push(name.to_ascii_lowercase());
        }
        names.sort();
        if group.first().is_some_and(is_url) {
            after_option = false;
        } else if !names_before.is_empty() && names != names_before {
            // StackExchange.Redis would give every option on the line to every host, even
            // `ssl=true`. Here options apply only to the hosts before them, so a line on which the
            // groups of hosts have different options is refused.
            return Err(UNEVEN_OPTIONS.into());
        }
        names_before = names;
        for word in group.iter().filter(|word| !is_option(word)) {
            let (text, options) = (word.text.to_owned(), options.clone());
            entries.push(Entry { text, word, options, after_option });
            let query = word.text.split_once('?').unwrap_or_default().1;
            after_option |= query.to_ascii_lowercase().contains("pass");
        }
    }
    Ok(entries)
}

fn as_option<'a>(word: &Word<'a>) -> Option<(&'a str, &'a str)> {
    word.text.split_once('=').filter(|(name, _)| name.chars().all(is_host_char))
}

/// Reads a `redis-cli` command, which is how cloud consoles show a server.
fn read_command<'a>(word: &'a Word<'a>, flags: &[Word<'_>]) -> Result<Entry<'a>, Fault> {
    let (mut url, mut host, mut port, mut options) = (None, None, None, Options::default());
    let mut words = flags.iter().map(|word| word.text);
    while let Some(flag) = words.next() {
        let mut value = || words.next().ok_or(COMMAND);
        match flag {
            "-u" if url.is_none() => url = Some(value()?),
            "-h" if host.is_none() => host = Some(value()?),
            "-p" => port = Some(value()?),
            "-a" | "--pass" => options.set("password", value()?)?,
            "-n" => options.set("db", value()?)?,
            "--user" | "--sni" => options.set(flag, value()?)?,
            "--tls" | "--insecure" | "--cacert" | "--cert" | "--key" => {
                options.set(flag, "true")?
            }
            _ => return Err(COMMAND.into()),
        }
    }
    let text = match (url, host, port) {
        (Some(url), None, None) => url.to_owned(),
        (None, Some(host), port) => format!("{host}:{}", port.unwrap_or("6379")),
        _ => return Err(COMMAND.into()),
    };
    Ok(Entry { text, word, options, after_option: false })
}

impl Entry<'_> {
    /// Whether this entry, or the comment after it, may be a piece of a password that had a
    /// separator or a `#` in it.
    fn may_split_password(&self) -> bool {
        let bare = Scheme::of(&self.text).is_none();
        // `redis://user:12 #34@host` would otherwise be the node user:12 and a comment.
        let glued = self.word.comment.trim_start_matches('#');
        let is_comment = glued.starts_with(char::is_whitespace) || Scheme::of(glued).is_some();
        // And `a:1,password=x #y,ssl=true` would send half a password in the clear.
        let may_go_on = self.options.password.is_some() && !glued.is_empty();
        (bare && ((self.text.contains('@') && !is_failover(&self.text)) || self.after_option))
            || (!is_comment && (glued.contains('@') || may_go_on))
    }

    /// The part of the entry that cannot be a password: its host, and a port that is valid.
    fn quote(&self) -> Option<String> {
        if self.after_option || self.word.comment.contains('@') {
            return None;
        }
        let scheme = Scheme::of(&self.text);
        let place = match self.text.rsplit_once('@') {
            Some((login, _)) if login.contains('?') => return None,
            Some((login, _)) if scheme.is_none() && login.contains('=') => return None,
            Some((_, place)) => place,
            None => self.text.split_once("://").map_or(&*self.text, |(_, place)| place),
        };
        let in_path = |c| c == '/' && scheme == Some(Scheme::Unix);
        let mut quote: String =
            place.chars().take_while(|&c| is_host_char(c) || in_path(c)).take(QUOTED).collect();
        if quote.is_empty() {
            return None;
        }
        let rest = place.strip_prefix(&quote).unwrap_or_default();
        let port = rest.strip_prefix(':').and_then(|rest| rest.split('/').next());
        if let Some(Ok(port)) = port.map(str::parse::<u16>) {
            quote = format!("{quote}:{port}");
        } else if scheme.is_none() {
            // With neither a scheme nor a port, nothing tells a host from a stray password.
            return None;
        }
        if quote.len() < place.len() {
            quote.push_str("...");
        }
        Some(quote)
    }
}

#[cfg(test)]
mod tests;
