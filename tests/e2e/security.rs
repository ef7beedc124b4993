//! TLS, logins and ACLs, on a real broker that enforces them.

use base64::Engine;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use serde_json::{Value, json};

use crate::lab::client::{Client, NAMED, batch, frame, produce, socket};
use crate::lab::pki::Pki;
use crate::lab::producer::{Library, Producer};
use crate::lab::registry::Scripted;
use crate::lab::secure::{Listener, SECURE};
use crate::lab::{eventually, free_ports};
use crate::*;

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

fn open(config: Value) -> Shop {
    Shop::on(&SECURE.cluster, SECURE.launch(config).ready(), 1)
}

fn logged_in(shop: &Shop, user: &str) -> Client {
    let mut client = shop.proxy.client();
    assert_eq!(client.log_in(user, &format!("{user}-secret")), 0);
    client
}

fn java(shop: &Shop, user: &str, mechanism: &str) -> Producer {
    let password = format!(r#"username="{user}" password="{user}-secret""#);
    let (module, options) = match mechanism {
        "PLAIN" => ("plain.Plain", password),
        "OAUTHBEARER" => ("oauthbearer.OAuthBearer", format!(r#"unsecuredLoginStringClaim_sub="{user}""#)),
        _ => ("scram.Scram", password),
    };
    let login = format!("sasl.jaas.config=org.apache.kafka.common.security.{module}LoginModule required {options};");
    let [kind, location] = SECURE.pki.java_trust();
    let settings = [
        "security.protocol=SASL_SSL",
        &format!("sasl.mechanism={mechanism}"),
        &login,
        &kind,
        &location,
        &format!("client.id={mechanism}"),
    ];
    // Without any right to write, the broker would refuse it a producer id before it sends a record.
    let idempotence = format!("enable.idempotence={}", user == "alice");
    Producer::start(Library::Java, &shop.proxy.bootstrap(), &shop.topic, &[&settings[..], &[&idempotence]].concat())
}

fn unsigned_token(subject: &str, expires: u64) -> String {
    let part = |json: Value| base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
    format!("{}.{}.", part(json!({"alg": "none"})), part(json!({"sub": subject, "iat": 1, "exp": expires})))
}

#[test]
fn with_sasl_ssl_the_broker_sees_each_clients_own_principal() {
    let shop = open(SECURE.config(Listener::SaslSsl));
    for (number, mechanism) in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"].into_iter().enumerate() {
        let mut alice = java(&shop, "alice", mechanism);
        assert_eq!(alice.send(&[shop.good(number)]), ["ok"]);
        assert!(alice.send(&[shop.bad()])[0].ends_with(&shop.complaint()));
        assert_eq!(shop.proxy.log(&format!(r#""client_id":"{mechanism}""#))["principal"], "alice");
    }
    let mut bob = java(&shop, "bob", "SCRAM-SHA-512");
    let told = [shop.good(9), shop.bad()].map(|value| bob.send(&[value]).remove(0));
    assert!(told[0].contains("TopicAuthorizationException") && told[0] == told[1], "{told:?}");

    let trust = format!("ssl.ca.location={}", SECURE.pki.path("ca.pem"));
    let settings = [
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-512",
        "sasl.username=alice",
        "sasl.password=alice-secret",
        &trust,
    ];
    assert_eq!(
        Producer::start(Library::Librdkafka, &shop.proxy.bootstrap(), &shop.topic, &settings).send(&[shop.good(4)]),
        ["ok"]
    );
    assert_eq!(SECURE.cluster.values(&shop.topic), orders::all_good(shop.id, 0..5));
    assert!(!shop.proxy.process.stderr.all().concat().contains("-secret"));
}

#[test]
fn a_connection_outlives_several_re_authentications() {
    let shop = open(SECURE.config(Listener::SaslSsl));
    let mut alice = java(&shop, "alice", "SCRAM-SHA-256");
    let mut sent = 0;
    eventually("four re-authentications", || {
        assert_eq!(alice.send(&orders::all_good(shop.id, sent..sent + 50)), ["ok"; 50]);
        sent += 50;
        (alice.step("metric successful-reauthentication-total").parse::<f64>().unwrap() >= 4.0).then_some(())
    });
    assert_eq!(alice.step("metric connection-close-total"), "0.0");
    assert_eq!(SECURE.cluster.values(&shop.topic), orders::all_good(shop.id, 0..sent));
    // The sessions of the proxy's own connections have run out meanwhile.
    shop.proxy.register("late", r#""long""#);
    assert!(!shop.proxy.process.stderr.all().concat().contains("WARN"));
}

#[test]
fn a_client_that_has_not_logged_in_reaches_neither_topic_nor_registry() {
    let (registry, topic) = (Scripted::start(), SECURE.cluster.topic(1));
    let id = registry.hold(&format!("{}-value", topic.name), json!({"schema": orders::SCHEMA}));
    let mut config = SECURE.config(Listener::SaslPlaintext);
    config["registry"] = json!({"url": registry.url});
    config["limits"] = json!({"handshake": "3s"});
    let proxy = SECURE.launch(config).ready();
    let request = frame(&produce(&topic, &[&batch(&[orders::good(id, 1)])]), NAMED);
    let shake_hands = |mechanism: &'static str, version| {
        let mut client = proxy.client();
        (client.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()), version).error_code, client)
    };

    let mut wrong_password = proxy.client();
    assert_eq!(wrong_password.log_in("alice", "guess"), 58, "SASL_AUTHENTICATION_FAILED");
    // The broker answers an expired token with no error, and fails the login one step later.
    let mut expired_token = shake_hands("OAUTHBEARER", 1).1;
    let token = format!("n,,\x01auth=Bearer {}\x01\x01", unsigned_token("alice", 2));
    assert_eq!(expired_token.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 2).error_code, 0);
    let (code, kerberos) = shake_hands("GSSAPI", 1);
    assert_eq!(code, 33, "UNSUPPORTED_SASL_MECHANISM");
    for mut client in
        [proxy.client(), shake_hands("PLAIN", 1).1, shake_hands("PLAIN", 0).1, wrong_password, expired_token, kerberos]
    {
        _ = client.write(&request);
        assert!(client.is_closed());
    }

    let mut oversized = proxy.client();
    oversized.write(&[0, 8, 0, 1, 0, 36, 0, 0, 0, 0, 0, 1]).unwrap();
    assert!(oversized.is_closed() && proxy.client().is_closed() && shake_hands("PLAIN", 1).1.is_closed());
    for complaint in [
        "without having logged in",
        "refused the client's login",
        "GSSAPI",
        "`limits.login_frame`",
        "`limits.handshake`",
    ] {
        proxy.log(complaint);
    }
    assert!(registry.script().requests.is_empty() && SECURE.cluster.values(&topic).is_empty());
}

#[test]
fn after_a_login_by_handshake_v0_records_are_checked() {
    let shop = open(SECURE.config(Listener::SaslPlaintext));
    let (mut client, mut reply) = (shop.proxy.client(), Vec::new());
    assert_eq!(client.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 0).error_code, 0);
    // The request follows the token at once, where a relay of bare tokens would let it by.
    client
        .write(
            &[b"\0\0\0\x13\0alice\0alice-secret", &frame(&produce(&shop.topic, &[&batch(&[shop.bad()])]), NAMED)[..]]
                .concat(),
        )
        .unwrap();
    client.read_into(&mut reply).unwrap();
    assert_eq!((reply, client.answers(NAMED)[0].error_code), (vec![0; 4], INVALID_RECORD));
    assert_eq!(client.produce(&shop.topic, &batch(&[shop.good(1)])), OK);
}

#[test]
fn a_client_that_may_not_write_cannot_tell_a_good_record_from_a_bad_one() {
    let shop = open(SECURE.config(Listener::SaslPlaintext));
    for value in [shop.good(1), shop.bad(), orders::good(999_999, 1)] {
        let mut bob = logged_in(&shop, "bob");
        assert_eq!(bob.produce(&shop.topic, &batch(&[&value])), (TOPIC_AUTHORIZATION_FAILED, String::new()));
        let mut transactional = batch(&[&value]);
        transactional[22] |= 0x10;
        let crc = crc_fast::crc32_iscsi(&transactional[21..]);
        transactional[17..21].copy_from_slice(&crc.to_be_bytes());
        for id in [None, Some(kafka_protocol::messages::TransactionalId("any".into()))] {
            bob.send(&produce(&shop.topic, &[&transactional]).with_transactional_id(id), NAMED);
            assert_eq!(bob.answers(NAMED)[0].error_code, 53, "TRANSACTIONAL_ID_AUTHORIZATION_FAILED");
        }
        bob.send(&produce(&shop.topic, &[&batch(&[&value])]).with_acks(0), NAMED);
        assert!(bob.is_closed());
    }

    // Nor by what becomes of another partition, where refusals take the whole request.
    let forbidden = SECURE.cluster.create_topic("forbidden", 1, &[]);
    let sequence = schemagate::wire::batch::Sequence { producer_id: 1, epoch: 0, base: 0 };
    let idempotent = |value| lab::client::batch_as(&[value], schemagate::wire::codec::Codec::None, sequence);
    let mut request = produce(&shop.topic, &[&idempotent(shop.good(1))]);
    request.topic_data.extend(produce(&forbidden, &[&idempotent(shop.bad())]).topic_data);
    let mut alice = logged_in(&shop, "alice");
    alice.send(&request, 7);
    let mut codes: Vec<_> = alice.answers(7).iter().map(|answer| answer.error_code).collect();
    codes.sort();
    assert_eq!(codes, [0, TOPIC_AUTHORIZATION_FAILED]);
}

#[test]
fn principals_and_clients_narrow_a_rule() {
    let outcome = |narrowing: Value| {
        let mut config = SECURE.config(Listener::SaslPlaintext);
        config["topics"] = json!([narrowing, {"match": "*", "action": "report"}]);
        let shop = open(config);
        logged_in(&shop, "alice").produce(&shop.topic, &batch(&[shop.bad()])).0
    };
    assert_eq!(outcome(json!({"match": "*", "principals": ["User:alice"], "clients": ["schema*"]})), INVALID_RECORD);
    assert_eq!(outcome(json!({"match": "*", "principals": ["bob"]})), 0);
    assert_eq!(outcome(json!({"match": "*", "clients": ["billing"]})), 0);
}

#[test]
fn each_certificate_has_its_own_rights_and_none_has_the_accounts() {
    let config = SECURE.config(Listener::MutualTls);
    let shop = open(config.clone());
    let connect = |proxy: &Proxy, identity| {
        Client::over(SECURE.pki.secure(socket(proxy.broker_port(1)).unwrap(), "127.0.0.1", identity))
    };
    let request = frame(&produce(&shop.topic, &[&batch(&[shop.good(9)])]), NAMED);
    let is_turned_away = |mut client: Client| client.write(&request).is_err() || client.is_closed();

    // Twice, in case one could resume the other's session with the broker.
    for number in 0..2 {
        assert_eq!(connect(&shop.proxy, Some("alice")).produce(&shop.topic, &batch(&[shop.good(number)])), OK);
        assert_eq!(
            connect(&shop.proxy, Some("bob")).produce(&shop.topic, &batch(&[shop.good(9)])).0,
            TOPIC_AUTHORIZATION_FAILED
        );
    }
    assert_eq!(connect(&shop.proxy, Some("alice")).produce(&shop.topic, &batch(&[shop.bad()])).0, INVALID_RECORD);
    assert_eq!(shop.proxy.log("bad record")["principal"], "CN=alice,O=lab");
    assert!(
        [Some("stranger"), Some("schemagate"), None]
            .into_iter()
            .all(|identity| is_turned_away(connect(&shop.proxy, identity)))
    );
    shop.proxy.client().write(&request).unwrap();
    for complaint in ["CN=stranger,O=lab", "peer sent no certificates", "the client does not speak TLS"] {
        shop.proxy.log(complaint);
    }

    for number in 2..20 {
        connect(&shop.proxy, Some("alice"))
            .send(&produce(&shop.topic, &[&batch(&[shop.good(number)])]).with_acks(0), NAMED);
        assert_eq!(SECURE.cluster.await_values(&shop.topic, number + 1), orders::all_good(shop.id, 0..number + 1));
    }

    let mut unmapped = config.clone();
    unmapped["kafka"]["identities"] = json!([]);
    let proxy = SECURE.launch(unmapped).ready();
    assert!(is_turned_away(connect(&proxy, Some("alice"))));
    proxy.log("the broker ended TLS");
}

#[test]
fn the_account_logs_in_by_every_mechanism() {
    let token = unsigned_token("schemagate", u32::MAX.into());
    std::fs::write(SECURE.pki.path("token"), format!("{token}\n")).unwrap();
    let oauth = Scripted::start();
    oauth.script().authorization = Some("Basic a2V5OnMzY3JldA==");
    oauth.script().token = Some(token);
    let password =
        |mechanism| json!({"mechanism": mechanism, "username": "schemagate", "password": "schemagate-secret"});
    for sasl in [
        password("PLAIN"),
        password("scram-sha-512"),
        json!({"mechanism": "OAUTHBEARER", "token_file": SECURE.pki.path("token"), "extensions": {"pool": "a"}}),
        json!({"mechanism": "OAUTHBEARER", "token_url": oauth.url.clone() + "token", "username": "key", "password": "s3cret"}),
    ] {
        let mut config = SECURE.config(Listener::SaslSsl);
        config["kafka"]["account"]["sasl"] = sasl;
        SECURE.launch(config).ready().register("by-any-login", r#""int""#);
    }
    assert_eq!(oauth.script().requests.len(), 1);
}

#[test]
fn a_config_that_does_not_suit_the_brokers_stops_the_start_and_says_why() {
    let other_authority = Pki::new();
    let login =
        |user: &str, password: &str| json!({"sasl": {"mechanism": "PLAIN", "username": user, "password": password}});
    let mut borrowed = SECURE.pki.pair("schemagate");
    borrowed["client"] = "CN=alice,O=lab".into();
    for (listener, setting, value, complaint) in [
        (Listener::SaslSsl, "account", None, "the brokers ask for a login; add `kafka.account.sasl`"),
        (Listener::SaslSsl, "account", Some(login("schemagate", "guess")), "the broker refused `kafka.account.sasl`"),
        (Listener::SaslSsl, "account", Some(login("bob", "bob-secret")), "TopicAuthorizationFailed"),
        (Listener::SaslSsl, "tls", None, "it expects TLS; add `kafka.tls`"),
        (Listener::SaslSsl, "tls", Some(json!({"ca": other_authority.path("ca.pem")})), "invalid peer certificate"),
        (Listener::MutualTls, "account", None, "add `kafka.account.tls`"),
        (Listener::MutualTls, "identities", Some(json!([borrowed])), "no client may borrow"),
    ] {
        let mut config = SECURE.config(listener);
        let kafka = config["kafka"].as_object_mut().unwrap();
        kafka.remove(setting);
        kafka.extend(value.map(|value| (setting.to_owned(), value)));
        let mut proxy = SECURE.launch(config);
        assert_eq!(proxy.process.finish().code(), Some(2));
        proxy.process.stderr.find(complaint);
    }
}

#[test]
fn a_reload_that_the_brokers_would_refuse_is_not_applied() {
    let (mut config, other_authority) = (SECURE.config(Listener::SaslSsl), Pki::new());
    let proxy = SECURE.launch(config.clone()).ready();
    config["kafka"]["tls"]["ca"] = other_authority.path("ca.pem").into();
    proxy.reload(&SECURE.cluster, config);
    assert!(proxy.log("cannot reload")["error"].as_str().unwrap().contains("invalid peer certificate"));
}

#[test]
fn one_port_serves_every_broker_by_name_behind_a_load_balancer() {
    let pki = Pki::new();
    pki.issue("proxy");
    let listen = json!({"tls": pki.pair("proxy"), "sni": "b{node}.kafka.test:443", "proxy_protocol": true});
    let shop = Shop::behind(Proxy::launch(&KAFKA, free_ports(), json!({"listen": listen})).ready(), 1);
    let connect = |header: &[u8], name| {
        let mut socket = socket(shop.proxy.port).unwrap();
        std::io::Write::write_all(&mut socket, header).unwrap();
        Client::over(pki.secure(socket, name, None))
    };
    let header = b"PROXY TCP4 192.0.2.7 192.0.2.1 50000 443\r\n";

    let brokers =
        connect(header, "bootstrap.kafka.test").call(&kafka_protocol::messages::MetadataRequest::default(), 12).brokers;
    assert!(
        brokers.iter().all(|broker| *broker.host == format!("b{}.kafka.test", broker.node_id.0) && broker.port == 443)
    );
    assert_eq!(connect(header, "b1.kafka.test").produce(&shop.topic, &batch(&[shop.good(1)])), OK);
    assert_eq!(
        connect(header, "b2.kafka.test").produce(&shop.topic, &batch(&[shop.good(2)])).0,
        6,
        "NOT_LEADER_OR_FOLLOWER"
    );
    assert_eq!(connect(header, "b1.kafka.test").produce(&shop.topic, &batch(&[shop.bad()])).0, INVALID_RECORD);
    assert_eq!(shop.proxy.log("bad record")["peer"], "192.0.2.7:50000");

    assert!(connect(header, "b9.kafka.test").is_closed() && connect(b"", "b1.kafka.test").is_closed());
    shop.proxy.log("the cluster has no broker 9");
    shop.proxy.log("does not start with a PROXY header");
    assert!(socket(shop.proxy.broker_port(1)).is_err());
}
