//! The options that other Redis clients put in an address.
//!
//! Each is followed, ignored because it only tunes that client, or refused. None that bears on
//! which keys are locked, or on who is trusted, is ignored.

use super::endpoint::{DATABASE, Fault, NOT_INDEPENDENT, decode};

pub(super) const WEAKENS_TLS: &str = "would weaken TLS, and redfence always verifies a node; \
    remove it, and trust a private certificate with --tls-ca or tls_roots";

/// The longest name that an error quotes.
const LONGEST_NAME: usize = 40;

/// Options that only tune another client. Names are compared in lower case and without `_`, `-` or
/// `.`, so they are written that way here.
const IGNORED: &str = "abortconnect allowadmin asynctimeout channelprefix charset clientname \
    configchannel configcheckseconds connectionname connectretry connecttimeout decoderesponses \
    dialtimeout encoding encodingerrors family healthcheckinterval highintegrity keepalive \
    maxconnections maxretries name poolsize protocol readtimeout resolvedns responsetimeout \
    retryontimeout setlib socketconnecttimeout socketkeepalive sockettimeout synctimeout \
    tiebreaker timeout version writebuffer writetimeout";

/// It has no `Debug`, as it holds a password.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub username: Option<String>,
    pub password: Option<String>,
    pub db: Option<u32>,
    /// The option that turned TLS on or off, and which of the two.
    tls: Option<(String, bool)>,
    /// An option that asks for verification, and so expects TLS.
    verifies: Option<String>,
    /// The option that gave the name in the node's certificate, and that name.
    tls_host: Option<(String, String)>,
}

impl Options {
    /// Reads what follows the `?` of a URL.
    pub(super) fn read_query(&mut self, query: &str) -> Result<(), Fault> {
        // Not decoded as an HTML form, which would turn the + of a base64 password into a space.
        for option in query.split('&').filter(|option| !["", "protocol"].contains(option)) {
            let (name, value) = option
                .split_once('=')
                .ok_or("options are NAME=VALUE, and an & in a password is written %26")?;
            self.set(name, &decode(value)?)?;
        }
        Ok(())
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), Fault> {
        let is_name = name.len() <= LONGEST_NAME && name.chars().all(super::endpoint::is_host_char);
        let key = if is_name { name.to_ascii_lowercase() } else { String::new() };
        let refuse = |why: &str| Err(format!("{name} {why}").into());
        let word = value.to_ascii_lowercase();
        let flag = || match word.as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(Fault::from(format!("{name} must be true or false"))),
        };
        let verifies = match key.replace(['_', '-', '.'], "").as_str() {
            "sslcertreqs" => {
                ["required", "cert_required", "ssl.cert_required", "2"].contains(&&*word)
            }
            "verifypeer" => word == "full" || word == "true",
            "sslcheckhostname" | "rejectunauthorized" | "tlsrejectunauthorized" => flag()?,
            "insecure" | "skipverify" | "insecureskipverify" | "tlsinsecure" => !flag()?,
            "sslprotocols" => word.split('|').all(|it| ["tls12", "tls13", "none"].contains(&it)),
            "ssl" | "tls" => return flag().map(|on| self.tls = Some((name.to_owned(), on))),
            "checkcertificaterevocation" => {
                return refuse("cannot be set, as redfence reads no revocation lists; remove it");
            }
            "sslcacerts" | "sslcapath" | "sslcadata" | "cacert" => {
                return refuse("is not read from an address; use --tls-ca or tls_roots");
            }
            "sslcertfile" | "sslkeyfile" | "cert" | "key" => {
                return refuse(
                    "is not read from an address; use --tls-cert and --tls-key, or \
                    tls_client_certificate",
                );
            }
            "servicename" | "mastername" | "sentinelmasterid" => return Err(NOT_INDEPENDENT.into()),
            key => return self.set_plain(key, name, value),
        };
        if !verifies {
            return refuse(WEAKENS_TLS);
        }
        self.verifies = Some(name.to_owned());
        Ok(())
    }

    /// The options whose value is taken as it is.
    fn set_plain(&mut self, key: &str, name: &str, value: &str) -> Result<(), Fault> {
        match key {
            "user" | "username" => self.username = Some(value.to_owned()),
            "pass" | "password" => self.password = Some(value.to_owned()),
            "db" | "database" | "defaultdatabase" | "virtualhost" => {
                self.db = Some(value.parse().map_err(|_| DATABASE)?);
            }
            "sslhost" | "sni" => self.tls_host = Some((name.to_owned(), value.to_owned())),
            _ if IGNORED.split(' ').any(|ignored| ignored == key) => {}
            // The next two errors do not quote the unknown name. It may be the rest of a password,
            // or a whole base64 password, whose `=` makes it look like an option.
            _ if self.password.is_some() => {
                return Err("an option after the password is not known; remove it, or if it is a \
                    part of the password, percent-encode that in a URL (comma %2C, & %26)"
                    .into());
            }
            _ if key.is_empty() || value.trim_matches('=').is_empty() || value.contains('@') => {
                return Err("an option is not known; a password is given as password=".into());
            }
            _ => {
                return Err(
                    format!("{name} is not an option that redfence knows; remove it").into()
                );
            }
        }
        Ok(())
    }

    /// Adds the user, password and database from the URL itself. If an option gives a different
    /// value, that is an error, since other clients disagree on which of the two wins.
    pub(super) fn merge(
        &mut self,
        username: Option<String>,
        password: Option<String>,
        db: Option<u32>,
    ) -> Result<(), Fault> {
        merge("user", &mut self.username, username)?;
        merge("password", &mut self.password, password)?;
        merge("database", &mut self.db, db)
    }

    /// Whether to speak TLS to `host`. `by_scheme` says that its URL asks for it.
    pub(super) fn uses_tls(&self, by_scheme: bool, host: &str) -> Result<bool, Fault> {
        let tls = by_scheme || matches!(self.tls, Some((_, true)));
        let fault = match (&self.tls, &self.verifies, &self.tls_host) {
            (Some((name, false)), ..) if tls => {
                format!("{name} would weaken TLS, which rediss:// asks for; remove one of the two")
            }
            (None, Some(name), _) if !tls => {
                format!("{name} is for TLS, which is off; write rediss://, or add ssl=true")
            }
            (.., Some((name, other))) if !other.eq_ignore_ascii_case(host) => {
                format!("{name} would weaken TLS, as it names another host; connect by that name")
            }
            _ => return Ok(tls),
        };
        Err(fault.into())
    }
}

fn merge<T: PartialEq>(what: &str, option: &mut Option<T>, other: Option<T>) -> Result<(), Fault> {
    match (&option, other) {
        (Some(one), Some(other)) if *one != other => {
            return Err(format!("the {what} is given twice, and differs; keep one").into());
        }
        (_, Some(other)) => *option = Some(other),
        (_, None) => {}
    }
    Ok(())
}
