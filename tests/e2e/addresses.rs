//! Clients hear of the proxy's addresses and of no others.

use std::net::TcpListener;

use kafka_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use serde_json::json;

use crate::lab::client::{Client, batch, produce};
use crate::lab::{eventually, free_ports};
use crate::*;

/// Each broker's address in a Metadata reply, by id.
fn advertised(port: u16, version: i16) -> Vec<String> {
    let mut brokers = Client::connect(port).call(&MetadataRequest::default(), version).brokers;
    brokers.sort_by_key(|broker| broker.node_id);
    brokers.iter().map(|broker| format!("{}:{}", &*broker.host, broker.port)).collect()
}

#[test]
fn every_reply_with_an_address_gives_the_proxys() {
    let port = free_ports();
    let listen = json!({"listen": {"address": format!("127.0.0.1:{port}"), "advertise": "proxy.example.com"}});
    let shop = Shop::behind(Proxy::launch(&KAFKA, port, listen).ready(), 1);
    let assert_own = |node: BrokerId, host: &StrBytes, port: i32| {
        assert_eq!((&**host, port), ("proxy.example.com", shop.proxy.broker_port(node.0).into()))
    };
    let mut client = shop.proxy.client();

    let expected: Vec<_> =
        KAFKA.ids().map(|node| format!("proxy.example.com:{}", shop.proxy.broker_port(node))).collect();
    for version in 0..=13 {
        assert_eq!(advertised(port, version), expected);
    }
    for version in 0..=2 {
        let brokers = client.call(&DescribeClusterRequest::default(), version).brokers;
        assert_eq!(brokers.iter().map(|broker| assert_own(broker.broker_id, &broker.host, broker.port)).count(), 3);
    }
    for version in 0..=6 {
        let request = FindCoordinatorRequest::default();
        let request = if version < 4 {
            request.with_key("group".into())
        } else {
            request.with_coordinator_keys(vec!["group".into()])
        };
        eventually("a coordinator", || {
            let reply = client.call(&request, version);
            let (code, node, host, port) = match reply.coordinators.first() {
                Some(found) => (found.error_code, found.node_id, &found.host, found.port),
                None => (reply.error_code, reply.node_id, &reply.host, reply.port),
            };
            (code == 0).then(|| assert_own(node, host, port))
        });
    }

    KAFKA.move_leader(&shop.topic, 2);
    for version in 10..=13 {
        let endpoints = client.call(&produce(&shop.topic, &[&batch(&[shop.good(1)])]), version).node_endpoints;
        assert_own(BrokerId(2), &endpoints[0].host, endpoints[0].port);
    }
    assert_eq!(shop.proxy.records("accepted"), 0, "records that the broker failed are not counted");

    let topic = FetchTopic::default().with_topic_id(shop.topic.id).with_partitions(vec![FetchPartition::default()]);
    let share_fetch = ShareFetchRequest::default()
        .with_group_id(Some(GroupId(shop.topic.name.clone().into())))
        .with_member_id(Some("AAAAAAAAAAAAAAAAAAAAAg".into()))
        .with_max_records(1)
        .with_topics(vec![topic]);
    let endpoint = eventually("a leader hint", || client.call(&share_fetch, 1).node_endpoints.pop());
    assert_own(BrokerId(2), &endpoint.host, endpoint.port);
}

#[test]
fn a_broker_without_a_port_stops_the_start_until_it_is_given_one() {
    let port = free_ports();
    let _taken = TcpListener::bind(("127.0.0.1", port + 1 + 2)).unwrap();
    let mut blocked = Proxy::launch(&KAFKA, port, json!({}));
    assert_eq!(blocked.process.finish().code(), Some(2));
    assert!(
        blocked.process.stderr.find("error: broker 2 has no port").contains("`listen.brokers: { 2: { port: 19100 } }`")
    );

    let brokers = json!({"2": {"port": port + 5}, "3": {"port": port + 6, "advertise": "lb.example.com:9100"}});
    let shop = Shop::behind(
        Proxy::launch(&KAFKA, port, json!({"listen": {"address": format!("127.0.0.1:{port}"), "brokers": brokers}}))
            .ready(),
        1,
    );
    assert_eq!(
        advertised(port, 12),
        [format!("127.0.0.1:{}", port + 2), format!("127.0.0.1:{}", port + 5), "lb.example.com:9100".into()]
    );
    for (node, port) in [(2, port + 5), (3, port + 6)] {
        KAFKA.move_leader(&shop.topic, node);
        assert_eq!(Client::connect(port).produce(&shop.topic, &batch(&[shop.good(1)])), OK);
    }
}

#[test]
fn dead_and_silent_seeds_are_passed_over() {
    let dead = free_ports();
    let _silent = TcpListener::bind(("127.0.0.1", dead + 1)).unwrap();
    let seeds = [format!("127.0.0.1:{dead}"), format!("127.0.0.1:{}", dead + 1), KAFKA.bootstrap()];
    let proxy = Proxy::with(json!({"kafka": {"bootstrap": seeds}}));
    for _ in 0..5 {
        assert_eq!(advertised(proxy.port, 12).len(), 3);
    }
    assert_eq!(proxy.admin("/readyz"), (200, "ready\n".into()));
}

#[test]
fn without_a_broker_it_is_alive_and_not_ready() {
    let proxy =
        Proxy::launch(&KAFKA, free_ports(), json!({"kafka": {"bootstrap": format!("127.0.0.1:{}", free_ports())}}));
    assert!(proxy.log("no broker answers yet")["error"].as_str().unwrap().contains("cannot connect to 127.0.0.1"));
    assert_eq!([proxy.admin("/healthz").0, proxy.admin("/readyz").0], [200, 503]);
}
