//! Logins from a file, read again at each connect so that a running client survives a rotation.

use super::Settings;
use crate::config::{Credentials, Endpoint, Provider, files, parse_list};
use crate::error::{Error, Result};
use crate::sync::Lock;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) struct LoginFile {
    source: Source,
    /// The nodes, each with the login last read for it, and whether the latest read failed. A run
    /// of failures is logged once.
    known: Lock<Vec<(Endpoint, bool)>>,
}

enum Source {
    Nodes(PathBuf),
    /// A password file, and the nodes before its password is filled in.
    Password(PathBuf, Vec<Endpoint>),
}

impl LoginFile {
    /// Gives `nodes` their logins, and returns what keeps those up to date.
    pub(crate) fn open(settings: &Settings, nodes: &mut Vec<Endpoint>) -> Result<Option<Provider>> {
        let (source, path) = match (&settings.password_file, &settings.nodes_file) {
            (Some(path), _) => {
                let source = Source::Password(files::absolute(path), nodes.clone());
                *nodes = source.read()?;
                (source, path)
            }
            (None, Some(path)) => (Source::Nodes(files::absolute(path)), path),
            (None, None) => return Ok(None),
        };
        if files::is_pipe(path) {
            return Ok(None);
        }
        let known = Lock::new(nodes.iter().map(|node| (node.clone(), false)).collect());
        let file = Arc::new(Self { source, known });
        Ok(Some(Provider::new(move |address| {
            let file = Arc::clone(&file);
            // Off the task that renews locks, as a file system can hang.
            async move { Ok(tokio::task::spawn_blocking(move || file.login(&address)).await?) }
        })))
    }

    /// Reads the login for `address` again. If the file is half written or gone, it returns the
    /// last login that was read, so that the client can still connect and renew its locks.
    fn login(&self, address: &str) -> Credentials {
        let is_it = |node: &Endpoint| node.label() == address;
        let lacking = || Error::invalid(format!("nodes_file no longer has {address}"));
        let fresh =
            self.source.read().and_then(|it| it.into_iter().find(is_it).ok_or_else(lacking));
        let mut known = self.known.lock();
        let Some((node, failing)) = known.iter_mut().find(|(node, _)| is_it(node)) else {
            return Credentials::none();
        };
        let is_news = !std::mem::replace(failing, fresh.is_err());
        let fault = fresh.map(|fresh| *node = fresh).err();
        let login = Credentials::of(node.clone());
        let is_first = is_news && known.iter().filter(|(_, failing)| *failing).count() == 1;
        drop(known);
        if let Some(fault) = fault.filter(|_| is_first) {
            crate::observe::file_is_stale("login", &fault);
        }
        login
    }
}

impl Source {
    fn read(&self) -> Result<Vec<Endpoint>> {
        match self {
            Self::Nodes(path) => read_nodes(path),
            Self::Password(path, nodes) => {
                let (password, mut nodes) = (read_password(path)?, nodes.clone());
                for node in &mut nodes {
                    if node.password.as_ref().is_none_or(String::is_empty) {
                        node.password = Some(password.clone());
                    }
                }
                Ok(nodes)
            }
        }
    }
}

pub(super) fn read_nodes(path: &Path) -> Result<Vec<Endpoint>> {
    parse_list(&files::read("nodes_file", path)?).map_err(|fault| {
        Error::invalid(format!("in nodes_file {}, {fault}", files::shown("nodes_file", path)))
    })
}

/// The file's one line, with its spaces, which may be a part of the password.
fn read_password(path: &Path) -> Result<String> {
    let text = files::read("password_file", path)?;
    let fault = match text.trim_end_matches(['\r', '\n']) {
        "" => "is empty",
        line if line.contains(char::is_control) => "has several lines or a control character",
        line => return Ok(line.to_owned()),
    };
    Err(Error::invalid(format!(
        "password_file {fault}; it must hold the password alone, on one line, in UTF-8"
    )))
}
