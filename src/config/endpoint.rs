//! Where one node is and how to log in to it, read from one URL.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::options::{Options, WEAKENS_TLS};

const DEFAULT_PORT: u16 = 6379;

/// Why an entry of a node list cannot be read. It may quote an option's name, but nothing else of
/// the entry, so that it never has a password.
pub(super) type Fault = Cow<'static, str>;

pub(super) const UNENCODED: &str = "a password must be percent-encoded \
    (comma %2C, space %20, # %23, / %2F, ? %3F, @ %40, & %26), in a URL such as \
    redis://:PASSWORD@host:6379";
const FORMS: &str = "a node is host:port in one word, or a URL that begins with redis://, \
    rediss:// or unix://; put commas, spaces or line ends between nodes, and # before a title or a \
    remark, and remove any stray quote, invisible character or unexpanded variable";
const PORT: &str = "the port must be a number from 1 to 65535, and an IPv6 address needs \
    brackets, as in [::1]:6379";
pub(super) const DATABASE: &str = "the database must be a number, as in redis://host:6379/0";
pub(super) const NOT_INDEPENDENT: &str = "Sentinel and Redis Cluster can lose a lock in a \
    failover; list independent servers as redis://host:port";

/// One configured node.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub address: Address,
    /// Set only together with `password`, which may then be empty.
    pub username: Option<String>,
    pub password: Option<String>,
    pub db: u32,
}

/// What to dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// `host` is in lower case, and an IPv6 address has no brackets.
    Tcp {
        host: String,
        port: u16,
        tls: bool,
    },
    Unix(PathBuf),
}

impl Endpoint {
    /// The node's name in errors, events and metrics. It holds no secret.
    pub(crate) fn label(&self) -> String {
        match &self.address {
            Address::Tcp { host, port, .. } if host.contains(':') => format!("[{host}]:{port}"),
            Address::Tcp { host, port, .. } => format!("{host}:{port}"),
            Address::Unix(path) => path.display().to_string(),
        }
    }

    /// Reads a URL or a bare `host:port`. `options` come from outside the entry, as in
    /// `host:port,ssl=true` or from the flags of a `redis-cli` command.
    pub(super) fn parse(entry: &str, options: Options) -> Result<Self, Fault> {
        match Scheme::of(entry) {
            Some(Scheme::Plain) => Self::tcp(entry, false, options),
            Some(Scheme::Tls) => Self::tcp(entry, true, options),
            Some(Scheme::Unix) => Self::unix(entry, options),
            None if is_failover(entry) => Err(NOT_INDEPENDENT.into()),
            None if entry.contains(':') && !entry.contains(['/', '=', ';', '"', '\'']) => {
                Self::tcp(&format!("redis://{entry}"), false, options)
            }
            None => Err(FORMS.into()),
        }
    }

    fn tcp(entry: &str, tls: bool, mut options: Options) -> Result<Self, Fault> {
        let rest = entry.split_once("://").map_or(entry, |(_, rest)| rest);
        if rest.contains("://") {
            return Err(FORMS.into());
        }
        let login = rest.rsplit_once('@').map(|(login, _)| login);
        match login {
            // A URL parser would end the host there, and take the password's start for a port.
            Some(login) if login.contains(['/', '?', '#']) => return Err(UNENCODED.into()),
            Some(login) if !login.is_empty() && !login.contains(':') => {
                return Err("the word before the @ could be a user name or a password: write \
                    redis://:PASSWORD@host or redis://USER:PASSWORD@host"
                    .into());
            }
            _ => {}
        }
        let url = parse_url(entry)?;
        options.read_query(url.query().unwrap_or_default())?;
        let host = match url.host() {
            Some(Host::Ipv6(ip)) => ip.to_string(),
            Some(Host::Ipv4(ip)) => ip.to_string(),
            Some(Host::Domain(name)) if name.chars().all(is_host_char) => name.to_ascii_lowercase(),
            Some(Host::Domain(_)) => return Err(FORMS.into()),
            None => return Err("the host is missing; write redis://host:6379".into()),
        };
        if url.port() == Some(0) || entry.ends_with(':') {
            return Err(PORT.into());
        }
        let db = match url.path().trim_matches('/') {
            "" => None,
            number => Some(number.parse().map_err(|_| DATABASE)?),
        };
        let given = |text: &str| decode(text).map(|text| Some(text).filter(|it| !it.is_empty()));
        options.merge(given(url.username())?, given(url.password().unwrap_or_default())?, db)?;
        let tls = options.uses_tls(tls, &host)?;
        Ok(Self::new(Address::Tcp { host, port: url.port().unwrap_or(DEFAULT_PORT), tls }, options))
    }

    fn unix(entry: &str, mut options: Options) -> Result<Self, Fault> {
        let url = parse_url(entry)?;
        if url.has_host() || url.path().len() < 2 {
            return Err("a socket needs an absolute path, and its login goes after it, as in \
                unix:///run/redis.sock?pass=PASSWORD"
                .into());
        }
        options.read_query(url.query().unwrap_or_default())?;
        if options.uses_tls(false, "")? {
            return Err("a socket has no TLS; remove that option".into());
        }
        Ok(Self::new(Address::Unix(decode(url.path())?.into()), options))
    }

    fn new(address: Address, options: Options) -> Self {
        let username = options.username.filter(|name| !name.is_empty());
        let password = Some(options.password.unwrap_or_default())
            .filter(|word| !word.is_empty() || username.is_some());
        Self { address, username, password, db: options.db.unwrap_or(0) }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.address)
            .field("db", &self.db)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Plain,
    Tls,
    Unix,
}

impl Scheme {
    /// The scheme that `entry` begins with, in any letter case.
    pub(super) fn of(entry: &str) -> Option<Self> {
        let begins = |scheme: &str| {
            entry.split_at_checked(scheme.len()).is_some_and(|(start, rest)| {
                start.eq_ignore_ascii_case(scheme) && rest.starts_with("://")
            })
        };
        let schemes: [(Self, &[&str]); 3] = [
            (Self::Plain, &["redis", "valkey"]),
            (Self::Tls, &["rediss", "valkeys"]),
            (Self::Unix, &["unix", "redis+unix", "redis+socket"]),
        ];
        schemes.iter().find(|(_, names)| names.iter().copied().any(begins)).map(|(it, _)| *it)
    }
}

/// Whether `entry` has one of the schemes that other clients use for Sentinel or a cluster.
pub(super) fn is_failover(entry: &str) -> bool {
    let scheme = entry.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
    scheme.ends_with("sentinel") || scheme.ends_with("cluster")
}

pub(super) fn is_host_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

fn parse_url(entry: &str) -> Result<Url, Fault> {
    if entry.ends_with("#insecure") {
        return Err(format!("#insecure {WEAKENS_TLS}").into());
    }
    if entry.contains('#') {
        return Err(
            "a # begins a comment only after a space, and in a password is written %23".into()
        );
    }
    Ok(Url::parse(entry).map_err(|error| match error {
        url::ParseError::InvalidPort => PORT,
        url::ParseError::EmptyHost => "the host is missing, or an IPv6 address lacks its brackets",
        url::ParseError::InvalidIpv6Address => {
            "the IPv6 address is not valid; write it as in [::1]:6379"
        }
        _ => FORMS,
    })?)
}

pub(super) fn decode(text: &str) -> Result<String, Fault> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err("a percent-encoded part is not UTF-8; a plain % is written %25".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(entry: &str) -> Result<Endpoint, Fault> {
        Endpoint::parse(entry, Options::default())
    }

    fn login(entry: &str) -> (Option<String>, Option<String>, u32) {
        let endpoint = parse(entry).unwrap();
        (endpoint.username, endpoint.password, endpoint.db)
    }

    #[test]
    fn every_form_of_address_has_one_label() {
        for (entry, label) in [
            ("redis://a", "a:6379"),
            ("REDIS://Node-A.Example:7000/", "node-a.example:7000"),
            ("redis://u:p@10.0.0.1:7000/3?protocol=resp3", "10.0.0.1:7000"),
            ("redis_a:7000", "redis_a:7000"),
            ("redis:6379", "redis:6379"),
            ("[0:0::1]:7000", "[::1]:7000"),
            ("unix:///run/My%20Redis.sock?pass=p", "/run/My Redis.sock"),
            ("Redis+Unix:///run/r.sock", "/run/r.sock"),
        ] {
            assert_eq!(parse(entry).unwrap().label(), label);
        }
    }

    #[test]
    fn only_the_scheme_turns_tls_on() {
        for (entry, tls) in [("RedisS://[::1]", true), ("redis://[::1]", false)] {
            let expected = Address::Tcp { host: "::1".into(), port: 6379, tls };
            assert_eq!(parse(entry).unwrap().address, expected);
        }
    }

    #[test]
    fn logins_are_decoded() {
        let some = |text: &str| Some(text.to_owned());
        assert_eq!(login("redis://:@a"), (None, None, 0));
        assert_eq!(login("redis://:p%2C%20%23+@a/2"), (None, some("p, #+"), 2));
        assert_eq!(login("redis://u%40x:p@s:s@a"), (some("u@x"), some("p@s:s"), 0));
        assert_eq!(login("redis://u:@a"), (some("u"), some(""), 0));
        assert_eq!(login("unix:///s?db=4&user=u&pass=a+b%26=="), (some("u"), some("a+b&=="), 4));
    }

    #[test]
    fn what_is_no_node_is_refused_with_its_cause() {
        for (entry, cause) in [
            ("a", "host:port"),
            ("http://a:80", "redis://"),
            ("a:1;b:2", "commas"),
            ("redis://a;redis://b", "commas"),
            ("a:", "port"),
            ("a:0", "port"),
            ("a:65536", "port"),
            ("::1:6379", "brackets"),
            ("redis://", "host is missing"),
            ("redis://a!b", "host:port"),
            ("redis://a/one", "database"),
            ("redis://a/-1", "database"),
            ("sentinel://a:26379", "Sentinel"),
            ("redis://a\"", "quote"),
            ("redis-\u{200b}a:1", "invisible"),
            ("${REDIS_A}:6379", "variable"),
            ("rediss://a/#rack", "comment"),
            ("redis://word@a", "user name or a password"),
            ("redis://u:12/3@a", "percent-encoded"),
            ("redis://:%ff@a", "UTF-8"),
            ("unix://run/r.sock", "absolute"),
            ("unix:///s?ssl=true", "no TLS"),
        ] {
            let fault = parse(entry).unwrap_err();
            assert!(fault.contains(cause), "{entry}: {fault}");
        }
    }

    #[test]
    fn debug_shows_no_login() {
        let text = format!("{:?}", parse("redis://alice:hunter2@node").unwrap());
        assert!(text.contains("node") && !text.contains("alice") && !text.contains("hunter2"));
    }
}
