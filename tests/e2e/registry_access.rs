//! Reaching an outside registry: logins, TLS, several servers, throttling, and a restart without it.

use std::time::{Duration, Instant};

use schemagate::kafka::tls::{self, Identity};
use serde_json::{Value, json};

use crate::lab::client::batch;
use crate::lab::eventually;
use crate::lab::outside::glue_proxy;
use crate::lab::pki::Pki;
use crate::lab::registry::{Fault, Scripted};
use crate::*;

const NOT_ENOUGH_REPLICAS: i16 = 19;

fn hold(registry: &Scripted, topic: &Topic) -> i32 {
    registry.hold(&format!("{}-value", topic.name), json!({"schema": orders::SCHEMA}))
}

fn send(proxy: &Proxy, topic: &Topic, id: i32) -> i16 {
    proxy.client().produce(topic, &batch(&[orders::good(id, 1)])).0
}

fn proxy_for(registry: Value) -> Proxy {
    Proxy::with(json!({"registry": registry}))
}

#[test]
fn a_bearer_token_and_headers_are_sent_and_a_reload_replaces_them() {
    let (registry, topic) = (Scripted::start(), KAFKA.topic(1));
    let settings = |token| json!({"url": registry.url, "token": token, "headers": {"target-sr-cluster": "lsrc-1"}});
    let proxy = proxy_for(settings("first"));
    registry.script().authorization = Some("Bearer first");
    assert_eq!(send(&proxy, &topic, hold(&registry, &topic)), 0);
    assert_eq!(registry.script().last_headers["target-sr-cluster"], "lsrc-1");

    registry.script().authorization = Some("Bearer second");
    proxy.log(&proxy.reload(&KAFKA, json!({"registry": settings("second")})));
    assert_eq!(send(&proxy, &topic, hold(&registry, &topic)), 0);
}

#[test]
fn mutual_tls_and_an_oauth_token_that_is_replaced_when_refused() {
    let pki = Pki::new();
    ["server", "proxy"].iter().for_each(|name| pki.issue(name));
    let read = |file| std::fs::read_to_string(pki.path(file)).unwrap();
    let server = |client_ca| {
        let identity = Identity::from_pem(&read("server.pem"), &read("server.pem")).unwrap();
        Scripted::start_with(Some(tls::server(identity, client_ca).unwrap()))
    };
    let (registry, oauth) = (server(Some(tls::authorities(Some(&read("ca.pem"))).unwrap())), server(None));
    oauth.script().authorization = Some("Basic a2V5OnMzY3JldA==");
    let settings = |tls: Value| json!({"url": registry.url, "tls": tls, "token_url": format!("{}token", oauth.url), "username": "key", "password": "s3cret"});
    let mut mutual = pki.pair("proxy");
    mutual["ca"] = pki.path("ca.pem").into();
    let (proxy, topic) = (proxy_for(settings(mutual)), KAFKA.topic(1));
    for (token, header) in [("first", "Bearer first"), ("second", "Bearer second")] {
        (oauth.script().token, registry.script().authorization) = (Some(token.into()), Some(header));
        assert_eq!(send(&proxy, &topic, hold(&registry, &topic)), 0);
    }
    assert_eq!(
        [oauth.script().requests.len() as u64, proxy.metric("registry_fetches_total", &[("result", "failed")])],
        [2, 0]
    );

    let anonymous = proxy_for(settings(json!({"ca": pki.path("ca.pem")})));
    assert_eq!(send(&anonymous, &topic, hold(&registry, &topic)), NOT_ENOUGH_REPLICAS);
    assert!(!anonymous.process.stderr.all().concat().contains("s3cret"));
}

#[test]
fn the_server_that_answers_is_found_and_kept() {
    let (failing, healthy, topic) = (Scripted::start(), Scripted::start(), KAFKA.topic(1));
    failing.script().fault = Some(Fault::Status(503));
    let closed = format!("http://127.0.0.1:{}", lab::free_ports());
    let proxy = proxy_for(json!({"url": [closed, failing.url, healthy.url]}));
    assert_eq!([(); 2].map(|()| send(&proxy, &topic, hold(&healthy, &topic))), [0, 0]);
    assert_eq!(failing.script().requests.len(), 1);
}

#[test]
fn a_pause_that_the_registry_asks_for_is_kept() {
    let (registry, topic) = (Scripted::start(), KAFKA.topic(1));
    let proxy = proxy_for(json!({"url": registry.url}));
    registry.script().fault = Some(Fault::Throttle(1));
    let started = Instant::now();
    assert_eq!(send(&proxy, &topic, hold(&registry, &topic)), 0);
    assert!(started.elapsed() >= Duration::from_secs(1));

    registry.script().requests.clear();
    registry.script().fault = Some(Fault::Throttle(200));
    assert_eq!([send(&proxy, &topic, hold(&registry, &topic)), send(&proxy, &topic, 1)], [NOT_ENOUGH_REPLICAS, 0]);
    assert_eq!(registry.script().requests.len(), 1);
}

#[test]
fn glues_throttling_is_not_taken_for_a_missing_schema() {
    let (glue, topic) = (Scripted::start(), KAFKA.topic(1));
    let proxy = glue_proxy(&glue.url, ("lab", "lab"), json!([{"match": "*"}]));
    let send = || proxy.client().produce(&topic, &batch(&[[&[3, 0][..], &[7; 17]].concat()]));
    glue.script().fault = Some(Fault::Reply(400, r#"{"__type":"ThrottlingException","Message":"Rate exceeded"}"#));
    assert_eq!(send().0, NOT_ENOUGH_REPLICAS);
    glue.script().fault = Some(Fault::Reply(400, r#"{"__type":"com.amazonaws.glue#EntityNotFoundException"}"#));
    let (_, message) = eventually("a verdict", || Some(send()).filter(|(code, _)| *code != NOT_ENOUGH_REPLICAS));
    assert!(message.starts_with("unknown_schema_id"), "{message}");
}

#[test]
fn a_restart_during_an_outage_keeps_the_known_schemas() {
    let (registry, topic, bare) = (Scripted::start(), KAFKA.topic(1), KAFKA.topic(1));
    let rules = json!([{"match": bare.name, "value": {"framing": "none"}}, {"match": "*"}]);
    let start = |settings: Value| Proxy::with(json!({"registry": settings, "topics": rules}));
    let send_bare = |proxy: &Proxy| proxy.client().produce(&bare, &batch(&[orders::body(1)])).0;
    let (known, unseen, _) = (hold(&registry, &topic), hold(&registry, &topic), hold(&registry, &bare));
    let mut first = start(json!({"url": registry.url}));
    assert_eq!([send(&first, &topic, known), send_bare(&first)], [0, 0]);
    first.process.signal("TERM");
    assert!(first.process.finish().success());

    registry.script().fault = Some(Fault::Hang);
    let second = start(json!({"url": registry.url}));
    assert_eq!([send(&second, &topic, known), send_bare(&second)], [0, 0]);
    assert_eq!(second.client().produce(&topic, &batch(&[orders::bad(known, 0)])).0, INVALID_RECORD);
    assert_eq!(send(&second, &topic, unseen), NOT_ENOUGH_REPLICAS);
    for stranger in [json!({"url": registry.url, "cache": false}), json!({"url": format!("{}other", registry.url)})] {
        assert_eq!(send(&start(stranger), &topic, known), NOT_ENOUGH_REPLICAS);
    }

    // What was stored yields to a registry that answers.
    registry.script().schemas[0].deleted = true;
    registry.script().fault = None;
    assert_eq!(send(&start(json!({"url": registry.url})), &topic, known), INVALID_RECORD);
}
