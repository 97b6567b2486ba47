//! From options to the library's settings: those of `--config`, with the options laid over them.

use clap::ArgMatches;
use clap::parser::ValueSource;
use redfence::{RestartPolicy, Settings};

use crate::args::{Lock, Options, Policy};
use crate::exit::Failure;
use crate::values;

/// The value of a flag, or `None` if it was neither typed nor set in the environment. A variable
/// can also be false, and so turn off what the file turns on.
fn switch(matches: &ArgMatches, id: &str) -> Option<bool> {
    let is_given = matches.value_source(id).is_some_and(|it| it != ValueSource::DefaultValue);
    is_given.then(|| matches.get_flag(id))
}

impl Options {
    /// Lays the options over `file`. The result is in `self.settings`.
    pub fn lay_over(&mut self, file: Settings, matches: &ArgMatches) {
        let mut all = file;
        let path = |given: &Option<std::path::PathBuf>| given.as_deref().map(values::path);
        // `nodes` and `nodes_file` are one setting, so either option replaces both keys of the
        // file.
        if !self.nodes.is_empty() || self.nodes_file.is_some() {
            (all.nodes, all.nodes_file) = (self.nodes.clone(), path(&self.nodes_file));
        }
        let policy = self.restart_policy.map(|policy| match policy {
            Policy::Default => RestartPolicy::Default,
            Policy::Strict => RestartPolicy::Strict,
        });
        all.password_file = path(&self.password_file).or(all.password_file);
        all.tls_ca = path(&self.tls_ca).or(all.tls_ca);
        all.tls_cert = path(&self.tls_cert).or(all.tls_cert);
        all.tls_key = path(&self.tls_key).or(all.tls_key);
        all.prefix = self.prefix.clone().or(all.prefix);
        all.label = self.label.clone().or(all.label);
        all.max_ttl = self.max_ttl.or(all.max_ttl);
        all.restart_policy = policy.or(all.restart_policy);
        all.node_timeout = self.node_timeout.or(all.node_timeout);
        all.connect_timeout = self.connect_timeout.or(all.connect_timeout);
        all.drift = self.drift.or(all.drift);
        all.verbatim = switch(matches, "verbatim").or(all.verbatim);
        all.require_agreement = switch(matches, "require_agreement").or(all.require_agreement);
        // The main thread starts processes and writes to stderr, either of which can block.
        all.dedicated_thread = Some(true);
        all.renew_every = None;
        self.settings = all;
    }

    pub fn config_file(&self) -> Result<Settings, Failure> {
        let file = self.config.as_deref().map(|path| Settings::from_file(values::path(path)));
        Ok(file.transpose()?.unwrap_or_default())
    }
}

impl Lock {
    /// Takes from `file` what no option has set. `matches` are the subcommand's.
    pub fn fill_from(&mut self, file: &Settings, matches: &ArgMatches) {
        self.ttl = self.ttl.or(file.ttl);
        self.fixed = switch(matches, "fixed").or(file.fixed).unwrap_or_default();
        self.max_hold = self.max_hold.or(file.max_hold);
        self.min_hold = self.min_hold.or(file.min_hold);
    }
}
