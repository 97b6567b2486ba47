//! `rediss://`, against servers with certificates from a private CA.

use crate::support::*;
use crate::workout;
use harness::{Child, Nodes, Port, Spec};
use redfence::fence::redis::Store;
use redfence::{Certificates, ClientBuilder, ErrorKind};
use std::process::Command;
use tempfile::TempDir;
use tokio_rustls::rustls::crypto::CryptoProvider;

/// A CA, with certificates for a server called `localhost` and for a client.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
                    -addext subjectAltName=DNS:localhost";
        for (name, options) in [("ca", ""), ("server", leaf), ("client", leaf)] {
            let args = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
            );
            let mut openssl = Command::new("openssl");
            let output = openssl.args(args.split_whitespace()).current_dir(&directory).output();
            let output = output.expect("openssl, which `./dev test` installs");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(directory)
    }

    fn openssl(&self, args: &str) {
        let output =
            Command::new("openssl").args(args.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    fn server(&self, port: &Port, wants_certificate: bool) -> Spec {
        Spec::new()
            .args(["--tls-port", &port.number().to_string()])
            .args(["--tls-cert-file", &self.path("server.crt")])
            .args(["--tls-key-file", &self.path("server.key")])
            .args(["--tls-ca-cert-file", &self.path("ca.crt")])
            .args(["--tls-auth-clients", if wants_certificate { "yes" } else { "no" }])
    }

    fn trusted_by(&self, builder: ClientBuilder) -> ClientBuilder {
        builder.tls_roots(self.read("ca.crt"))
    }

    fn vouching_for(&self, builder: ClientBuilder) -> ClientBuilder {
        builder.tls_client_certificate(self.read("client.crt"), self.read("client.key"))
    }
}

fn url(port: &Port) -> String {
    format!("rediss://localhost:{}", port.number())
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_works_with_a_private_ca_and_a_client_certificate() {
    let (ca, ports) = (Authority::new(), [(); 3].map(|()| Port::reserve()));
    let _nodes = Nodes::with(ports.iter().map(|port| ca.server(port, true)));
    let builder = ca.vouching_for(ca.trusted_by(builder(ports.iter().map(url))));
    let (a, b) = (builder.clone().build().unwrap(), builder.clone().build().unwrap());
    workout::everything(&a, &b).await;

    let (shown, key) = (format!("{builder:?} {a:?}"), ca.read("client.key"));
    let as_bytes = format!("{:?}", &key.as_bytes()[30..50]);
    assert!(!shown.contains(&key[30..50]) && !shown.contains(as_bytes.trim_matches(['[', ']'])));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_not_trusted_or_has_another_name_is_refused() {
    let (ca, port) = (Authority::new(), Port::reserve());
    let nodes = Nodes::with([ca.server(&port, false)]);
    for builder in [
        builder([url(&port)]),
        Authority::new().trusted_by(builder([url(&port)])),
        ca.trusted_by(builder([format!("rediss://{}", port.address())])),
    ] {
        assert_says(refusal(&builder.build().unwrap()).await, "invalid peer certificate");
    }
    assert_eq!(nodes[0].keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_or_foreign_client_certificate_fails_at_once() {
    let (ca, port) = (Authority::new(), Port::reserve());
    let _nodes = Nodes::with([ca.server(&port, true)]);
    let anonymous = ca.trusted_by(builder([url(&port)]));
    for builder in [anonymous.clone(), Authority::new().vouching_for(anonymous)] {
        for _ in 0..10 {
            assert_says(refusal(&builder.clone().build().unwrap()).await, "TLS handshake");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_url_for_a_tls_port_points_to_rediss() {
    let (ca, port) = (Authority::new(), Port::reserve());
    let _nodes = Nodes::with([ca.server(&port, false)]);
    assert_says(outage(&client([port.url()])).await, "use rediss://");
}

#[test]
fn unusable_certificates_are_refused_when_the_client_is_built() {
    let (ca, port) = (Authority::new(), Port::reserve());
    let secure = || builder([url(&port)]);
    for (builder, cause) in [
        (secure().tls_roots(ca.read("ca.key")), "no certificate"),
        (secure().tls_client_certificate(ca.read("client.crt"), "key"), "client key"),
        (secure().tls_client_certificate(ca.read("client.crt"), ca.read("ca.key")), "unusable"),
        (ca.trusted_by(builder([port.url()])), "rediss://"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, cause);
    }
}

/// In a process of its own, where nothing else can have chosen a provider.
#[tokio::test]
async fn a_program_that_chose_no_provider_connects_by_the_system_roots() {
    if let Ok(url) = std::env::var("REDFENCE_TEST_TLS_NODE") {
        let token = lock(&connect([url]).await).await.token();
        assert!(CryptoProvider::get_default().is_none(), "the program's choice was made for it");
        return println!("token {token}");
    }
    let (ca, port) = (Authority::new(), Port::reserve());
    let _nodes = Nodes::with([ca.server(&port, false)]);
    let mut child = Child::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args([harness::this_test!(), "--exact", "--nocapture", "--quiet"])
            .env("REDFENCE_TEST_TLS_NODE", url(&port))
            .env("SSL_CERT_FILE", ca.path("ca.crt")),
    );
    child.expect("token ");
    assert!(child.wait().success());
}

/// A server, and a client's files, that can move from one CA to another.
struct Site {
    port: Port,
    nodes: Nodes,
    files: Authority,
}

impl Site {
    fn new() -> Self {
        let (files, port) = (Authority::new(), Port::reserve());
        Self { nodes: Nodes::with([files.server(&port, true)]), port, files }
    }

    #[cfg(feature = "serde")]
    fn settings(&self) -> redfence::Settings {
        let mut settings = redfence::Settings::default();
        let path = |file| Some(self.files.path(file).into());
        settings.nodes = vec![url(&self.port)];
        (settings.tls_ca, settings.tls_cert) = (path("ca.crt"), path("client.crt"));
        settings.tls_key = path("client.key");
        settings
    }

    fn provider(&self) -> impl Fn() -> std::io::Result<Certificates> + Clone + use<> {
        let folder = self.files.0.path().to_owned();
        move || {
            let read = |file| std::fs::read(folder.join(file));
            let trusting = Certificates::default().roots(read("ca.crt")?);
            Ok(trusting.client(read("client.crt")?, read("client.key")?))
        }
    }

    /// Replaces every file, so that nothing from before is trusted, and drops the connections.
    fn renew(&self) {
        let next = Authority::new();
        for file in ["ca.crt", "client.crt", "client.key", "server.crt", "server.key"] {
            std::fs::write(self.files.path(file), next.read(file)).unwrap();
        }
        // Any TLS setting makes the server read all its files again.
        self.nodes[0].run(&["CONFIG", "SET", "tls-session-cache-size", "1000"]);
        self.drop_connections();
    }

    fn drop_connections(&self) {
        self.nodes[0].run(&["CLIENT", "KILL", "TYPE", "normal"]);
        self.nodes[0].run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    }
}

async fn until_renewed(guard: &redfence::Guard) {
    harness::eventually_async("it renews", async || guard.extend(LONG).await.is_ok()).await;
}

#[cfg(feature = "serde")]
#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_certificates_that_are_renewed_half_written_or_gone() {
    let site = Site::new();
    let client =
        ClientBuilder::from_settings(site.settings()).node_timeout(LONG / 4).build().unwrap();
    client.init().await.unwrap();
    let guard = lock(&client).await;
    site.renew();
    until_renewed(&guard).await;
    std::fs::write(site.files.path("client.key"), "-----BEGIN").unwrap();
    site.drop_connections();
    until_renewed(&guard).await;
    std::fs::remove_file(site.files.path("ca.crt")).unwrap();
    site.drop_connections();
    until_renewed(&guard).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_gives_locks_and_the_fence_their_renewed_certificates() {
    let site = Site::new();
    let read = site.provider();
    let provider = move |_| std::future::ready(read().map_err(Into::into));
    let client = builder([url(&site.port)]).tls_provider(provider.clone()).build().unwrap();
    let store = Store::new(url(&site.port)).unwrap().tls_provider(provider).unwrap();
    client.init().await.unwrap();
    let guard = lock(&client).await;
    store.claim(NAME, guard.token()).await.unwrap();
    let stale = site.files.vouching_for(site.files.trusted_by(builder([url(&site.port)])));
    site.renew();
    until_renewed(&guard).await;
    store.claim(NAME, guard.token()).await.unwrap();
    assert_says(refusal(&stale.build().unwrap()).await, "TLS handshake");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_that_fails_costs_an_attempt_and_its_error_is_not_shown() {
    let port = Port::reserve();
    let failing = builder([url(&port)]).tls_provider(|_| async { Err("hunter2".into()) });
    let error = outage(&failing.build().unwrap()).await.to_string();
    assert!(error.contains("the TLS provider failed") && !error.contains("hunter2"), "{error}");
}

#[cfg(feature = "serde")]
#[test]
fn a_client_certificate_that_rustls_refuses_is_named_with_the_way_to_remake_it() {
    let site = Site::new();
    let refusal = || ClientBuilder::from_settings(site.settings()).build().unwrap_err().to_string();
    // OpenSSL 3.2 and later make version 1 only when they are told to.
    let help = Command::new("openssl").args(["req", "-help"]).output().unwrap();
    let has_flag =
        String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-x509v1");
    let sign = "x509 -req -in request -CA ca.crt -CAkey ca.key -out client.crt";
    site.files.openssl("req -new -key client.key -subj /CN=client -out request");
    site.files.openssl(match has_flag {
        true => "req -x509v1 -config /dev/null -key client.key -subj /CN=client -out client.crt",
        false => sign,
    });
    for part in [&site.files.path("client.crt"), "version 1", "extendedKeyUsage=clientAuth"] {
        assert_says(refusal(), part);
    }
    assert!(!refusal().contains("peer"));

    std::fs::write(site.files.path("advice"), "extendedKeyUsage=clientAuth").unwrap();
    site.files.openssl(&format!("{sign} -extfile advice"));
    let client = redfence::blocking::ClientBuilder::from_settings(site.settings()).build().unwrap();
    client.init().unwrap();
    client.mutex(NAME).lock_timeout(LONG / 4).unwrap().release().unwrap();

    std::fs::write(site.files.path("client.key"), site.files.read("ca.key")).unwrap();
    assert_says(refusal(), &site.files.path("client.key"));
}
