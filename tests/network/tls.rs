//! TLS errors that name their cause.

use crate::support::*;
use harness::{Child, Node, Port, Spec};
use redfence::fence::redis::{Error, Store};
use std::process::Command;
use tempfile::TempDir;

/// A server with a certificate from `openssl req -x509`, which it also demands of clients.
struct SelfSigned {
    files: TempDir,
    port: Port,
    _node: Node,
}

const FOR_A_SERVER: &str = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";

impl SelfSigned {
    fn start(options: &str) -> Self {
        let (files, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let args = format!(
            "req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout key -out crt {options}"
        );
        let made =
            Command::new("openssl").args(args.split_whitespace()).current_dir(&files).output();
        assert!(made.unwrap().status.success());
        let (number, at) = (port.number(), files.path().display());
        let args = format!(
            "--tls-port {number} --tls-key-file {at}/key --tls-cert-file {at}/crt --tls-ca-cert-file {at}/crt"
        );
        Self { _node: Node::start(Spec::new().args(args.split(' '))), files, port }
    }

    fn url(&self) -> String {
        format!("rediss://{}", self.port.address())
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.files.path().join(file)).unwrap()
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_refused_with_the_option_that_it_lacks() {
    let client = |server: &SelfSigned| {
        let builder = builder([server.url()]).tls_roots(server.read("crt"));
        builder.tls_client_certificate(server.read("crt"), server.read("key")).build().unwrap()
    };
    for (options, advice) in
        [("", "basicConstraints=CA:FALSE"), ("-addext basicConstraints=CA:FALSE", "subjectAltName")]
    {
        let server = SelfSigned::start(options);
        assert_says(refusal(&client(&server)).await, advice);
    }
    let server = SelfSigned::start(FOR_A_SERVER);
    let client = client(&server);
    client.init().await.unwrap();
    drop(lock(&client).await);
}

#[tokio::test]
async fn the_fence_takes_roots_and_a_client_certificate() {
    let (server, token) = (SelfSigned::start(FOR_A_SERVER), "7".parse().unwrap());
    let store = Store::new(server.url()).unwrap();
    assert!(matches!(store.clone().tls_roots("none"), Err(Error::InvalidInput(_))));
    let store = store.tls_roots(server.read("crt")).unwrap();
    assert!(matches!(store.claim("order", token).await, Err(Error::Unavailable(_))));
    let store = store.tls_client_certificate(server.read("crt"), server.read("key")).unwrap();
    store.claim("order", token).await.unwrap();
}

#[tokio::test]
async fn an_unknown_issuer_comes_with_where_the_roots_were_sought() {
    if let Ok(url) = std::env::var("REDFENCE_TEST_TLS_NODE") {
        return println!("error {}", refusal(&client([url])).await);
    }
    let server = SelfSigned::start(FOR_A_SERVER);
    for (file, cause) in [("mistyped", "No such file"), ("key", "no certificate")] {
        let path = server.files.path().join(file);
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args([harness::this_test!(), "--exact", "--nocapture", "--quiet"]);
        again.env("REDFENCE_TEST_TLS_NODE", server.url()).env("SSL_CERT_FILE", &path);
        let said = Child::spawn(again.env_remove("SSL_CERT_DIR")).expect("error ");
        for phrase in ["SSL_CERT_FILE", path.to_str().unwrap(), cause] {
            assert_says(&said, phrase);
        }
    }
}
