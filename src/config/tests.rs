use super::*;
use crate::gate::rules::{Action, Nulls, Sender};
use crate::proxy::MemoryLimits;

const SMALLEST: &str = "\
kafka:
  bootstrap: [kafka:9092]
registry:
  url: http://registry:8081
topics:
  - match: orders
";

fn parse(text: &str) -> std::result::Result<Config, String> {
    Config::parse(text, &mut Files::default())
}

fn with(more: &str) -> std::result::Result<Config, String> {
    parse(&format!("{SMALLEST}{more}"))
}

#[test]
fn the_defaults_are_on_loopback_and_reject() {
    let config = with("listen:\nlimits:\n").unwrap();
    assert_eq!(
        (config.fixed.proxy.listen.address.to_string(), config.fixed.admin.to_string()),
        ("127.0.0.1:19092".into(), "127.0.0.1:9464".into())
    );
    assert_eq!(
        config.fixed.proxy.memory,
        MemoryLimits { total_bytes: 256 << 20, frame_bytes: 100 << 20, batch_bytes: 128 << 20 }
    );
    let rule = config.live.rules.guarding("orders", Sender::default()).unwrap();
    assert!(rule.action == Action::Reject && rule.key.is_none() && rule.value.is_some());
}

#[test]
fn usual_spellings_are_read() {
    let config =
        with("    action: Report\n    key: { nulls: reject }\n    value: off\nlimits: { memory: 64 MiB }").unwrap();
    let rule = config.live.rules.guarding("orders", Sender::default()).unwrap();
    assert!(rule.action == Action::Report && rule.key.as_ref().unwrap().nulls == Nulls::Reject && rule.value.is_none());
    assert_eq!(config.fixed.proxy.memory.frame_bytes, 25 << 20);

    assert!(with("    action: false").unwrap().live.rules.guarding("orders", Sender::default()).is_none());

    let commas = parse(&SMALLEST.replace("[kafka:9092]", "a:1, [::1]:2").replace('\n', "\r\n")).unwrap();
    assert_eq!(commas.fixed.bootstrap.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a:1", "[::1]:2"]);
}

#[test]
fn an_error_has_its_line_and_a_suggestion() {
    for (more, start, end) in [
        ("    acton: report", "line 7: topics[0]: unknown field `acton`", "did you mean `action`?"),
        ("    action: rejected", "line 7: topics[0].action: unknown value `rejected`", "did you mean `reject`?"),
        ("    value:\n      Strategy: record", "line 8: topics[0].value: unknown field", "did you mean `strategy`?"),
        ("  - match: ^orders$", "line 7: topics[1].match", "the wildcard `*`"),
        ("  - match: *", "line 7: ", "needs quotes"),
        ("  - orders", "line 7: topics[1]", "a rule such as `- match: orders`"),
        ("listen:\n\taddress: a:1", "line 8: ", "not tabs"),
        (
            "  - match: a\n    key:\n      strategy: record\n      subject: s",
            "line 10: topics[1].key.subject",
            "remove one of them",
        ),
        ("listen:\n  address: 0.0.0.0:9092", "line 8: listen.advertise: it is required", "reach this host by"),
        ("listen:\n  advertise: lb:9092", "line 8: listen.advertise", "leave out any port or scheme"),
        (
            "listen:\n  brokers:\n    1: { port: 9 }\n    2: { port: 9 }",
            "line 10: listen.brokers.2.port",
            "choose another",
        ),
        ("    clients:", "line 7: topics[0].clients: it is empty", "to cover all"),
        ("listen:\n  sni: b{node}.example.com", "line 8: listen.sni: it needs `listen.tls`", "`listen.brokers`"),
        ("listen:\n  tls:", "line 8: listen.tls: missing field `cert`", ""),
        ("listen:\n  tls:\n    key: k\n    cert: nothing.pem", "line 10: listen.tls.cert: cannot read nothing.pem", ""),
        ("limits: { idle: 10 }", "line 7: limits.idle", "such as 10s or 5m"),
        ("admin: { address: 9464 }", "line 7: admin.address", r#"such as "127.0.0.1:9092""#),
        ("limits:\n  frame: 1GiB", "line 8: limits.memory", "or lower them"),
        ("limits:\n  memory: ${SCHEMAGATE_UNSET}", "line 8: limits.memory", r#""SCHEMAGATE_UNSET" is not set"#),
    ] {
        let error = with(more).err().unwrap();
        assert!(error.starts_with(start) && error.ends_with(end), "{error}");
    }
}

#[test]
fn a_missing_section_says_what_to_add() {
    let lines: Vec<_> = SMALLEST.lines().collect();
    for (section, name) in ["kafka", "registry", "topics"].iter().enumerate() {
        let without = [&lines[..2 * section], &lines[2 * section + 2..]].concat().join("\n");
        let error = parse(&without).err().unwrap();
        assert!(error.contains("it is required") && error.contains(&format!("`{name}: ")), "{error}");
    }
}

#[test]
fn the_built_in_registry_needs_a_password_off_loopback() {
    let open = SMALLEST.replace("url: http://registry:8081", "kind: builtin\n  address: 0.0.0.0:8081");
    assert!(parse(&open).err().unwrap().starts_with("line 5: registry.address: off loopback"));
    assert!(parse(&open.replace("topics:", "  username: ci\n  password: 1234\ntopics:")).is_ok());
}

#[test]
fn the_environment_gives_text_and_nothing_more() {
    let variable = |name: &str| (name == "A").then(|| "x: ${B}".to_owned());
    assert_eq!(scalar::expand("pa$$ ${A}${A}", variable).unwrap(), "pa$$ x: ${B}x: ${B}");
    assert!(scalar::expand("${A", variable).is_err());
}

#[test]
fn an_error_repeats_no_secret() {
    for slip in [" https://key:s3cret@host", "\n  url: ftp://key:s3cret@host", "\n  password: [s3cret]"] {
        let error = parse(&SMALLEST.replace("\n  url: http://registry:8081", slip)).err().unwrap();
        assert!(error.contains("registry") && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn principals_are_read_as_tools_spell_them() {
    assert_eq!(security::tidy_subject(r"User:CN = a b, O=Acme\, Inc"), r"CN=a b,O=Acme\, Inc");
}

#[test]
fn settings_that_would_be_ignored_or_contradict_each_other_are_refused() {
    for (value, complaint) in [
        ("{ framing: glue }", "value.framing: Glue's ids are known only"),
        ("{ id_bytes: 8 }", "value.id_bytes: it is no setting of `framing: confluent`"),
        ("{ framing: apicurio, id_bytes: 6 }", "expected one of `4`, `8`"),
        ("{ group: shop }", "value.group: only `kind: apicurio`"),
        ("{ context: eu, subject: ':.us:orders' }", "value.context: `subject` names one already"),
        ("{ message: Order }", "value.message: it is for `framing: none`"),
        ("{ framing: none, check: id }", "value.check"),
        ("{ framing: none, strategy: record }", "value.strategy"),
        ("{ strategy: record, require_subject: false }", "value.require_subject"),
        ("{ strategy: record, versions: 3 }", "value.versions: version numbers belong to one subject"),
        ("{ versions: newest }", "is not `any`, `latest`"),
        ("\n      versions: >=3", "needs quotes"),
        ("{ schema: a.avsc, versions: latest }", "value.versions: `schema` takes the place"),
        ("{ schema: a.avsc, framing: confluent }", "value.schema: a file has no id"),
        ("{ schema: a.txt }", "or else needs `format`"),
        ("{ schema: nothing.avsc }", "line 7: topics[0].value.schema: cannot read"),
        ("{ schema: Cargo.toml, format: avro }", "Cargo.toml is no usable Avro schema"),
    ] {
        let error = with(&format!("    value: {value}")).err().unwrap();
        assert!(error.contains(complaint), "{error}");
    }
    for (registry, complaint) in [
        ("{ kind: glue }", "registry.region"),
        ("{ kind: glue, region: eu-west-1, url: 'http://a' }", "registry.url: it is no setting of `kind: glue`"),
        ("{ region: eu-west-1 }", "set `kind: glue`"),
        ("{ kind: apicurio }", "registry.url: it is required"),
        ("{ kind: apicurio, url: 'http://a/apis/ccompat/v7' }", "set `kind: confluent`"),
        ("{ url: 'http://a', token: t, username: u, password: p }", "give one login"),
        ("{ url: 'http://a', token_url: 'http://b' }", "give one login"),
        ("{ url: ['https://a', 'http://b'], tls: {} }", "registry.tls: it has no effect"),
        ("{ url: 'https://a', tls: { cert: c } }", "`cert` and `key` go together"),
        ("{ url: 'http://a', headers: { 'a b': c } }", "registry.headers"),
    ] {
        let error = parse(&SMALLEST.replace("\n  url: http://registry:8081", &format!(" {registry}"))).err().unwrap();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_context_can_be_spelled_in_several_ways() {
    for (value, subject) in [
        ("{ context: eu }", ":.eu:orders-value"),
        ("{ context: .eu, subject: a }", ":.eu:a"),
        ("{ subject: ':.eu:a' }", ":.eu:a"),
        ("{ subject: ':.:a' }", "a"),
    ] {
        let rules = with(&format!("    value: {value}")).unwrap().live.rules;
        let rule = rules.all()[0].value.as_ref().unwrap();
        assert_eq!(rule.subject_for("orders", crate::gate::Part::Value, None).unwrap(), subject);
    }
}
