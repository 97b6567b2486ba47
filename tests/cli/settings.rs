//! Settings with the marks of an env file, a Windows editor, a spreadsheet or a paste.

use harness::{Nodes, Port, Spec};

use crate::driver::*;

/// What becomes of `text` on its way from a file or a page to the program, and the cause to name.
fn marked(text: &str) -> Vec<(String, &'static str)> {
    [
        ("\"{}\"", "quote"),
        ("'{}'", "quote"),
        ("\u{201c}{}\u{201d}", "quote"),
        ("\"{}\"\r", "carriage return"),
        ("{}\r", "carriage return"),
        ("{}\n", "white space"),
        ("{} ", "white space"),
        (" {}", "white space"),
        ("{}\u{a0}", "white space"),
        ("\u{feff}{}", "invisible"),
        ("{}\u{200b}", "invisible"),
        ("{} # as in production", "comment"),
    ]
    .map(|(form, cause)| (form.replace("{}", text), cause))
    .into()
}

#[test]
fn a_marked_prefix_or_name_is_refused_rather_than_a_second_holder() {
    let nodes = init(Nodes::of(1), "--prefix shop:");
    let _holder = script(&nodes, "--prefix shop: job", HOLD).ready();
    for (prefix, cause) in marked("shop:") {
        let ended = script(&nodes, "--no-wait job", "true").env("REDFENCE_PREFIX", prefix).end();
        ended.expect(2, cause).expect(2, "prefix").expect(2, "shop:").expect(2, "--verbatim");
    }
    for (name, cause) in marked("job") {
        let mut run = redfence(&nodes, "run --no-wait --prefix shop:");
        run.args([&name, "--", "true"]).end().expect(2, cause).expect(2, "--verbatim");
    }
    for words in ["inspect job\u{200b}", "unlock --force 'job'", "status --prefix ${APP}:"] {
        redfence(&nodes, words).end().expect(2, "--verbatim");
    }
    script(&nodes, "\u{2014}prefix shop: job", "true").end().expect(2, "dash");
}

#[test]
fn a_marked_variable_name_is_refused_rather_than_ignored() {
    let nodes = initialised(1);
    for name in ["\u{feff}REDFENCE_PREFIX", "REDFENCE_PREFIX ", "export REDFENCE_PREFIX"] {
        let run = |words| script(&nodes, words, "true").env(name, "shop:").end();
        run("job").expect(2, "REDFENCE_PREFIX");
        run("--verbatim job").expect(0, "");
    }
    script(&nodes, "job", "true").env("OLD_REDFENCE_PREFIX", "shop:").end().expect(0, "");
}

#[test]
fn verbatim_reaches_the_keys_that_a_marked_setting_names() {
    let nodes = init(Nodes::of(1), "--verbatim --prefix \"shop:\"");
    let _holder = script(&nodes, "--verbatim --prefix \"shop:\" 'job'", HOLD).ready();
    assert!(is_held(&nodes, "\"shop:\"'job'"));
    let mut inspect = redfence(&nodes, "inspect --prefix \"shop:\" 'job'");
    inspect.env("REDFENCE_VERBATIM", "1").end().expect(0, "");
}

#[test]
fn unusual_prefixes_and_names_with_no_such_marks_pass() {
    let nodes = initialised(1);
    let names = ["nightly report", "O'Brien", "order#7", "a=b", "50%", "cafe\u{301}", "/var/x$"];
    for prefix in ["{shop}:", "shop/eu west/", "магазин:"] {
        redfence(&nodes, "init --prefix").arg(prefix).end().expect(0, "");
        let mut run = redfence(&nodes, "run --prefix");
        run.arg(prefix).args(names).args(["--", "true"]).end().expect(0, "");
    }
}

#[test]
fn the_library_refuses_the_same_prefixes_unless_verbatim() {
    let nodes = initialised(1);
    let builder =
        |prefix: &str| redfence::blocking::Client::builder(nodes.urls()).key_prefix(prefix);
    for (prefix, cause) in marked("shop:") {
        let error = builder(&prefix).build().unwrap_err();
        assert_eq!(error.kind(), redfence::ErrorKind::InvalidInput);
        assert!([cause, "shop:", "verbatim"].iter().all(|it| error.to_string().contains(it)));
    }
    let client = builder("\"shop:\"").verbatim(true).build().unwrap();
    client.init().unwrap();
    let _guard = client.mutex("job").lock().unwrap();
    assert!(is_held(&nodes, "\"shop:\"job"));
}

#[test]
fn other_marked_settings_give_the_clean_result() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, nodes[0].url()).unwrap();
    let settings = [
        ("REDFENCE_NO_WAIT", "true"),
        ("REDFENCE_MAX_TTL", "2m"),
        ("REDFENCE_TTL", "90s"),
        ("REDFENCE_DRIFT", "0.1"),
        ("REDFENCE_RESTART_POLICY", "default"),
        ("REDFENCE_MAX_HOLD", ""),
    ];
    for source in [
        ("REDFENCE_NODES", &*nodes[0].url()),
        ("REDFENCE_NODES_FILE", file.path().to_str().unwrap()),
    ] {
        for form in 0..marked("").len() {
            let mut run = bare("run job -- true");
            for (name, value) in settings.into_iter().chain([source]) {
                run.env(name, &marked(value)[form].0);
            }
            match source.0 == "REDFENCE_NODES" && marked("")[form].0.starts_with('\u{201c}') {
                true => run.end().expect(2, "stray quote"),
                false => run.end().expect(75, "busy"),
            };
        }
    }
}

#[test]
fn a_duration_that_was_meant_otherwise_is_refused_with_the_forms() {
    let nodes = initialised(1);
    let run = |option: &str, value: &str| {
        redfence(&nodes, "run").args([option, value, "job", "--", "true"]).end()
    };
    for (option, value, forms) in [
        ("--wait", "5M", "5m for minutes, or 5months"),
        ("--max-hold", "1h30M", "30m for minutes"),
        ("--node-timeout", "500m", "500ms, or 500min"),
        ("--wait", "1 5s", "1.5s"),
        ("--wait", "1,5s", "1.5s"),
        ("--wait", "1m30m", "1m30s"),
        ("--wait", "00:05:00", "10m"),
        ("--wait", "30", "30s"),
    ] {
        run(option, value).expect(2, option).expect(2, forms);
    }
    for value in ["5months", "500m", "1h 30min", "1.5s", "30 s", "10 000ms"] {
        run("--wait", value).expect(0, "");
    }
    run("--node-timeout", "500min").expect(0, "");
}

#[test]
fn addresses_from_other_clients_reach_the_same_lock() {
    let certificate = Certificate::new();
    let port = Port::reserve();
    let server =
        format!("{} --tls-auth-clients no --requirepass hunter2=", certificate.args(&port));
    let nodes = Nodes::with([Spec::new().args(server.split(' ')).login("default", "hunter2=")]);
    let (plain, tls, socket) = (nodes[0].address(), port.address(), nodes[0].unix_socket());
    let run = |list: &str, text: &str| {
        let mut run = bare("run --no-wait job -- sh -c");
        run.arg(text).env("REDFENCE_NODES", list).env("SSL_CERT_FILE", &certificate.cert);
        run
    };
    bare(&format!("init --nodes redis://:hunter2=@{plain}/2")).end().expect(0, "");
    let _holder = run(&format!("redis://:hunter2=@{plain}/2"), HOLD).ready();
    for list in [
        format!("rediss://:hunter2=@{tls}/2?ssl_cert_reqs=required"),
        format!("\"rediss://{tls}?db=2&password=hunter2%3D&ssl_cert_reqs=CERT_REQUIRED\"\r"),
        format!("['redis://default:hunter2=@{plain}/2?health_check_interval=30']"),
        format!("redis+socket://{}?virtual_host=2&password=hunter2=", socket.display()),
        format!("{tls},password=hunter2=,ssl=True,abortConnect=False,defaultDatabase=2"),
        format!("redis-cli --tls -u redis://default:hunter2=@{tls}/2"),
    ] {
        run(&list, "true").end().expect(75, "busy");
    }
    for (list, option) in [
        (format!("rediss://:hunter2=@{tls}/2?ssl_cert_reqs=none"), "ssl_cert_reqs"),
        (format!("{tls},password=hunter2=,ssl=True,sslProtocols=Tls11"), "sslProtocols"),
    ] {
        assert!(!run(&list, "true").end().expect(2, option).stderr.contains("hunter2"));
    }
}

#[test]
fn a_password_in_the_wrong_setting_is_not_shown() {
    let dead = Port::reserve();
    for value in ["\"redis://:hunter2@a\"", "'a:1,Password=hunter2'", "'redis-cli -a hunter2'"] {
        for name in ["REDFENCE_PREFIX", "REDFENCE_NODES_FILE", "REDFENCE_MAX_TTL"] {
            let mut status = bare("status");
            if name != "REDFENCE_NODES_FILE" {
                status.env("REDFENCE_NODES", dead.url());
            }
            let ended = status.env(name, value).end().expect(2, "");
            assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
        }
    }
}
