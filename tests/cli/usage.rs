//! Options, files, help and mistakes.

use harness::{Nodes, Port, Spec};

use crate::driver::*;

#[test]
fn mistakes_give_2_and_their_cause() {
    let dead = Port::reserve();
    for (words, cause) in [
        ("run job", "<COMMAND>"),
        ("run -- true", "<NAME>"),
        ("run --ttl 30 job -- true", "500ms"),
        ("run --ttl 0s job -- true", "lease"),
        ("run --ttl 2m job -- true", "max_ttl"),
        ("run --ttl 500000000000y job -- true", "max_ttl"),
        ("run --wait 1s --no-wait job -- true", "--no-wait cannot be used with --wait"),
        ("run --busy-exit-code 256 job -- true", "0 to 255"),
        ("run --min-hold 25h job -- true", "24 hours"),
        ("run --permits 0 job -- true", "permit"),
        ("run --permits 1025 job -- true", "permit"),
        ("run --permits many job -- true", "1 to 1024"),
        ("run --permits 2 --shared job -- true", "--shared cannot be used with --permits"),
        ("run --permits 2 a b -- true", "--permits takes one name"),
        ("run --lead me --permits 2 job -- true", "--permits cannot be used with --lead"),
        ("run --lead me --shared job -- true", "--shared cannot be used with --lead"),
        ("hold --lead me a b", "--lead takes one name"),
        ("leader --watch redfence:node", "redfence:"),
        ("hold", "<NAME>"),
        ("hold --wait 1s --no-wait job", "--no-wait cannot be used with --wait"),
        ("run redfence:node -- true", "redfence:"),
        ("status --nodes redis-a", "entry 1 of the node list: a node is host:port"),
        ("status --nodes a:1 --nodes-file list", "--nodes cannot be used with --nodes-file"),
        ("status --nodes-file no-such-file", "no-such-file"),
        ("status --nodes-file /dev/zero", "1 MiB"),
        ("status --tls-cert /dev/null", "--tls-key"),
        ("unlock --revoke --force job", "cannot be used with"),
        ("reconfigure --to=", "empty"),
        ("reconfigure --to ,", "names no node"),
        ("status --wait 5", "5s"),
        ("__guardian", ""),
    ] {
        bare(words).env("REDFENCE_NODES", dead.url()).end().expect(2, cause);
    }
    bare("status").end().expect(2, "REDFENCE_NODES");
    bare("status").env("REDFENCE_NODES", "").end().expect(2, "REDFENCE_NODES");
}

#[test]
fn an_unquoted_list_does_not_become_lock_names() {
    let [a, b] = [Port::reserve(), Port::reserve()];
    for list in [
        format!("{} {}", a.url(), b.url()),
        format!("{}, {}", a.address(), b.address()),
        format!("{},password=x {},Password=x", a.address(), b.address()),
        format!("{},ssl=true {},ssl=true", a.address(), b.address()),
        format!("{} redis+socket:///nowhere", a.url()),
    ] {
        bare(&format!("run --no-wait --nodes {list} job -- true")).end().expect(2, "one argument");
    }
}

#[test]
fn no_mistake_and_no_help_prints_a_password() {
    let dead = Port::reserve();
    let url = format!("redis://:hunter2@{}", dead.address());
    for words in [
        "status --nodes URL URL",
        "status URL",
        "URL",
        "status --node=URL",
        "status --nodes-file URL",
        "status --nodes URL/x",
        "status --nodes URL,URL",
        "status --max-ttl URL",
        "inspect URL",
        "reconfigure --to URL/x",
        "reconfigure --to URL URL",
        "status",
        "status --json",
        "--help",
        "run --help",
    ] {
        let ended = bare(&words.replace("URL", &url)).env("REDFENCE_NODES", &url).end();
        let output = ended.stdout + &ended.stderr;
        assert!(!output.is_empty() && !output.contains("hunter2"), "{words}: {output}");
    }
}

#[test]
fn a_nodes_file_is_read_as_an_editor_saved_it() {
    let nodes = initialised(3);
    let [a, b] = [nodes[0].address(), nodes[1].address()];
    let socket = nodes[2].unix_socket();
    let text = format!(
        "\u{feff}# locks\r\n\r\n{a},\r\nREDIS://{b} # rack 2\r\nunix://{}\r\n",
        socket.display()
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &text).unwrap();
    let status = || bare("status").env("REDFENCE_NODES_FILE", file.path()).end();
    assert!(status().expect(0, "").stdout.contains("3 of 3"));

    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    status().expect(2, "UTF-8");
}

#[test]
fn options_come_from_the_environment_and_typed_ones_win() {
    let nodes = init(Nodes::of(1), "--prefix p:");
    let _holder = script(&nodes, "job", HOLD).env("REDFENCE_PREFIX", "p:").ready();
    let busy = |words: &str, name: &str, value: &str| {
        script(&nodes, &format!("--prefix p: {words} job"), "true").env(name, value).end()
    };
    busy("", "REDFENCE_NO_WAIT", "1").expect(75, "");
    for name in ["REDFENCE_TTL", "REDFENCE_FIXED", "REDFENCE_NODES_FILE"] {
        busy("--no-wait", name, "").expect(75, "");
    }
    busy("--no-wait", "REDFENCE_WAIT", "1h").expect(75, "");
    busy("--no-wait", "REDFENCE_PREFIX", "q:").expect(75, "");
    busy(&format!("--no-wait --nodes {}", nodes[0].url()), "REDFENCE_NODES_FILE", "x")
        .expect(75, "");
    busy("", "REDFENCE_NODES_FILE", "x").expect(2, "REDFENCE_NODES cannot be used with");
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    for action in
        " run hold init reconfigure top leader status inspect list unlock up print completions"
            .split(' ')
    {
        let help = bare(&format!("{action} --help")).end().expect(0, "").stdout;
        assert!(help.contains("Examples:") && !help.contains("__guardian"), "{help}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            bare(&format!("completions {shell}")).end().expect(0, "").stdout.contains("no-wait")
        );
    }
}

#[test]
fn tls_files_reach_a_node_that_demands_a_client_certificate() {
    let (certificate, port) = (Certificate::new(), Port::reserve());
    let _nodes = init(Nodes::with([Spec::new().args(certificate.args(&port).split(' '))]), "");
    let Certificate { folder, cert, key } = certificate;
    let command = |files: &str| {
        bare(&format!("run --no-wait --nodes rediss://{} {files} job -- true", port.address()))
    };
    let run = |files: &str| command(files).end();
    let identity = format!("--tls-cert {cert} --tls-key {key}");
    run(&format!("--tls-ca {cert} {identity}")).expect(0, "");
    run(&identity).expect(2, "certificate");
    assert_ne!(run(&format!("--tls-ca {cert}")).code, 0);

    // The system's roots take longer to read than a node may take to answer.
    let (slow_roots, pem) = (folder.path().join("roots"), std::fs::read(&cert).unwrap());
    clean("mkfifo").arg(&slow_roots).end().expect(0, "");
    let mut trusting = command(&identity);
    trusting.env("SSL_CERT_FILE", &slow_roots);
    std::thread::spawn(move || {
        let mut pipe = std::fs::File::create(slow_roots).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1500));
        std::io::Write::write_all(&mut pipe, &pem).unwrap();
    });
    trusting.end().expect(0, "");
}
