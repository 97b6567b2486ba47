use super::*;

fn labels(text: &str) -> Vec<String> {
    parse_list(text).unwrap().iter().map(Endpoint::label).collect()
}

fn refusal(text: &str) -> String {
    parse_list(text).expect_err(text).to_string()
}

#[test]
fn every_habit_gives_the_same_nodes() {
    for text in [
        "redis://a:1,redis://b:2,redis://c:3",
        " a:1, b:2 ,c:3, ",
        "a:1 b:2\tc:3",
        "a:1\u{a0}b:2,,c:3",
        "Redis://A:1\nREDIS://b:2/\nc:3\n",
        "a:1\rb:2\rc:3\r",
        "\u{feff}# locks, ask ops@example.com\r\n\r\na:1, # rack 1\r\nb:2\r\n  c:3\r\n\r\n",
        "a:1\n\u{feff}b:2\n#redis://:old@d:4\nc:3 #redis://:old@e:5",
        "redis://:p@a:1 b:2 c:3 # ask ops@example.com",
    ] {
        assert_eq!(labels(text), ["a:1", "b:2", "c:3"], "{text:?}");
    }
}

#[test]
fn comments_and_separators_alone_are_an_empty_list() {
    assert!(labels("\u{feff} ,\r\n# a:1\n").is_empty());
}

#[test]
fn an_error_names_the_entry() {
    for (text, name) in [
        ("a:1,redis-b,c:3", "entry 2 of the node list: "),
        ("# nodes\r\na:1\r\nredis://:p@b:2/x", "entry 2 on line 3 of the node list (b:2...)"),
        ("a:1 redis://u:p@b:port", "entry 2 of the node list (b...)"),
        ("redis://word@a:1", "entry 1 of the node list (a:1)"),
    ] {
        let message = refusal(text);
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn entries_are_counted_across_lists() {
    let message = parse_lists(["a:1,b:2", "c:3", "d"]).unwrap_err().to_string();
    assert!(message.starts_with("entry 4 of the node list: "), "{message}");
}

#[test]
fn a_password_is_read_whole_or_refused_and_never_shown() {
    let marks =
        [",", " ", "#", "@", "/", "?", ":", "&", "=", ", ", " #", ",#", "://", "", ";", "\"", ",'"];
    let pieces = [["QQ", "ZZ", "XX"], ["777", "888", "999"]];
    for url in [
        "redis://:{}@node:1",
        "rediss://u:{}@node:1/2",
        "unix:///node?pass={}",
        "redis://node?password={}",
        "node:1,password={}",
        "node:1,password={},ssl=true",
    ] {
        for (first, second) in marks.iter().flat_map(|a| marks.iter().map(move |b| (a, b))) {
            for [a, b, c] in pieces {
                let password = format!("{a}{first}{b}{second}{c}");
                let text = format!("other:1,{}", url.replace("{}", &password));
                let shown = match parse_list(&text) {
                    Ok(nodes) => {
                        // After an option, a comment is just a comment.
                        if !(url.contains('=') && password.contains('#')) {
                            assert_eq!(nodes[1].password, Some(password), "{text}");
                        }
                        format!("{nodes:?}")
                    }
                    Err(error) => error.to_string(),
                };
                assert!(![a, b, c].iter().any(|p| shown.contains(p)), "{text}: {shown}");
            }
        }
    }
}

#[test]
fn a_password_in_the_wrong_place_is_not_shown() {
    for text in [
        "SECRET",
        "a:1 SECRET b:2",
        "a:1\nSECRET:x!",
        "a:1 p@SECRET",
        "redis://SECRET@a",
        "redis://:SECRET",
        "redis://user:SECRET",
        "user:SECRET@a:1",
        "http://user:SECRET@a",
        "a:1,password=SECRET,SECRET=SECRET",
        "a:1,SECRET=",
        "a:1,password=SECRET\nSECRET,ssl=true",
        "redis-cli -h a -a SECRET SECRET",
        "PASSWORD=SECRET",
        "a:1,password=x,SECRET@SECRET",
        "redis://a?password=x@SECRET",
        "redis://:x@SECRET! # y@a",
        "redis://:SECRET\nSECRET@a",
    ] {
        assert!(!refusal(text).contains("SECRET"), "{text}");
    }
}

#[test]
fn an_error_is_short_and_has_no_control_characters() {
    for text in ["x".repeat(100_000), "a\u{1b}[2J:1".to_owned()] {
        let message = refusal(&text);
        assert!(message.len() < 300 && !message.contains(char::is_control), "{message}");
    }
}

#[test]
fn quotes_brackets_and_semicolons_give_the_same_nodes() {
    for text in [
        "\"a:1,b:2,c:3\"\r",
        "'redis://a:1' \"redis://:p@b:2\" c:3",
        "[\"redis://a:1\", \"b:2\",\"c:3\"]",
        "'[\"a:1\",\"b:2\",\"c:3\"]'",
        "[\n  'a:1',\n  'b:2',\n  'c:3',\n]",
        "[a:1, b:2, c:3]",
        "- a:1\n- \"b:2\"\n- c:3 # rack 3",
        "a:1;b:2; c:3;",
        "redis://:p;=@a:1;redis://:q@b:2;c:3",
        "# locks\nexport REDFENCE_NODES=\"a:1 b:2\nc:3\"",
        "\u{200b}a:1\u{200e} \u{202a}b:2\u{202c} c:3",
        "rediss://a:1?ssl_cert_reqs=required,b:2,c:3",
        "a:1,b:2,c:3,password=x,ssl=true",
        "redis-cli -u redis://a:1\nredis-cli -h b -p 2\nc:3",
    ] {
        assert_eq!(labels(text), ["a:1", "b:2", "c:3"], "{text:?}");
    }
    assert_eq!(labels("[[::1]:1, '[::2]:2', redis://[::3]]"), ["[::1]:1", "[::2]:2", "[::3]:6379"]);
}

/// Each node as a URL with nothing left out or encoded.
fn spelled_out(text: &str) -> String {
    let spell = |node: &Endpoint| {
        let tls = matches!(node.address, crate::config::Address::Tcp { tls: true, .. });
        let [user, password] =
            [&node.username, &node.password].map(|it| it.clone().unwrap_or_default());
        format!(
            "redis{}://{user}:{password}@{}/{}",
            if tls { "s" } else { "" },
            node.label(),
            node.db
        )
    };
    parse_list(text).expect(text).iter().map(spell).collect::<Vec<_>>().join(" ")
}

#[test]
fn other_clients_addresses_keep_their_meaning() {
    for (text, meaning) in [
        ("rediss://a:1/0?ssl_cert_reqs=required&ssl_check_hostname=True", "rediss://:@a:1/0"),
        ("redis://a:1?db=2&username=u&password=p%26+&socket_timeout=5", "redis://u:p&+@a:1/2"),
        ("redis://:p@a:1/2?ssl=true&db=2&family=0", "rediss://:p@a:1/2"),
        ("redis+socket:///s?virtual_host=3", "redis://:@/s/3"),
        ("a:1,password=p%41@#;=,ssl=True,abortConnect=False", "rediss://:p%41@#;=@a:1/0"),
        ("'a:1, User=u, Password=p, defaultDatabase=4, ssl=false'", "redis://u:p@a:1/4"),
        ("a:1,ssl=true,sslHost=A,sslProtocols=Tls12|Tls13", "rediss://:@a:1/0"),
        ("a:1,b:2,password=p", "redis://:p@a:1/0 redis://:p@b:2/0"),
        ("a:1,password=p,b:2,password=q", "redis://:p@a:1/0 redis://:q@b:2/0"),
        ("a:1 b:2,password=p\nc:3", "redis://:@a:1/0 redis://:p@b:2/0 redis://:@c:3/0"),
        ("['a:1', 'b:2,ssl=true']", "redis://:@a:1/0 rediss://:@b:2/0"),
        ("redis-cli --tls -u redis://u:p@a:1", "rediss://u:p@a:1/0"),
        ("redis-cli -h a --user u -a 'p' -n 2", "redis://u:p@a:6379/2"),
        ("REDIS_URL=\"rediss://:p@a:1\"", "rediss://:p@a:1/0"),
        ("redis://:'p\";q'@a:1", "redis://:'p\";q'@a:1/0"),
        ("unix:///s;t?pass=p;q\"", "redis://:p;q\"@/s;t/0"),
    ] {
        assert_eq!(spelled_out(text), meaning);
    }
}

#[test]
fn an_option_that_weakens_tls_is_refused_by_name() {
    for (text, name) in [
        ("rediss://a?ssl_cert_reqs=none", "ssl_cert_reqs"),
        ("rediss://a?ssl_cert_reqs=CERT_OPTIONAL", "ssl_cert_reqs"),
        ("rediss://a?ssl_check_hostname=false", "ssl_check_hostname"),
        ("rediss://a?skip_verify=true", "skip_verify"),
        ("rediss://a?rejectUnauthorized=false", "rejectUnauthorized"),
        ("rediss://a?verifyPeer=NONE", "verifyPeer"),
        ("rediss://a?ssl=false", "ssl"),
        ("rediss://a/#insecure", "#insecure"),
        ("a:1,password=x,ssl=true,sslProtocols=Tls12|Tls11", "sslProtocols"),
        ("a:1,ssl=true,sslHost=b", "sslHost"),
        ("redis-cli --tls --insecure -h a", "--insecure"),
    ] {
        let message = refusal(text);
        assert!(message.contains(&format!("{name} would weaken TLS")), "{message}");
    }
}

#[test]
fn what_is_not_plain_is_refused_with_its_cause() {
    for (text, cause) in [
        ("\"a:1", "cut off"),
        ("a:1\n[b:2,\nc:3", "line 2 of the node list: a quote or bracket"),
        ("a:1\n;b:2", "a comment begins with #"),
        ("a:1\nCACHE_URL=redis://b", "NAME=VALUE"),
        ("redis://a:1,password=x", "options follow a ?"),
        ("a:1,password=x,b:2", "which nodes"),
        ("a:1,password=x,b:2,ssl=true", "which nodes"),
        ("a:1,password=x #y,ssl=true", "percent-encoded"),
        ("Nodes\na:1", "a title"),
        ("a,6379", "host:port in one word"),
        ("\u{1b}[32ma:1\u{1b}[0m", "the node list"),
        ("\u{201c}a:1\u{201d}", "entry 1"),
        ("sep=;\na:1", "line 1"),
        ("a,password=x", "host:port"),
        ("a:1,ssl=maybe", "ssl must be true or false"),
        ("a:1,serviceName=main", "Sentinel"),
        ("sentinel://:p@a:26379", "Sentinel"),
        ("redis://a?ssl_cert_reqs=required", "rediss://"),
        ("rediss://a?ssl_ca_certs=/ca.pem", "--tls-ca"),
        ("rediss://a?ssl_keyfile=/key.pem", "--tls-key"),
        ("a:1,ssl=true,checkCertificateRevocation=true", "checkCertificateRevocation"),
        ("redis://a/1?db=2", "database is given twice"),
        ("redis://:p@a?password=q", "password is given twice"),
        ("redis://a?key_prefix=shop", "key_prefix is not"),
        ("redis-cli -h a ping", "redis-cli"),
    ] {
        let message = refusal(text);
        assert!(message.contains(cause), "{text}: {message}");
    }
}
