//! `schemagate scan`

use kafka_protocol::messages::ListGroupsRequest;
use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::json;

use crate::lab::client::{NAMED, batch, batch_as, produce};
use crate::lab::free_ports;
use crate::lab::kafka::Setup;
use crate::lab::registry::Scripted;
use crate::*;

#[test]
fn it_reports_versions_faults_and_what_the_registry_has_lost_and_joins_no_group() {
    let (cluster, registry) = (Cluster::start(Setup::default()), Scripted::start());
    let config = json!({"registry": {"url": registry.url}, "topics": [{"match": "orders"}]});
    let (proxy, topic) =
        (Proxy::launch(&cluster, free_ports(), config).ready(), cluster.create_topic("orders", 2, &[]));
    let [deleted, live] =
        ["\"long\"", orders::SCHEMA].map(|schema| registry.hold("orders-value", json!({"schema": schema})));
    registry.script().schemas[0].deleted = true;
    let first = batch_as(&orders::all_good(live, 0..1000), Codec::Snappy, Sequence::NONE);
    let others = [orders::good(live, 0), orders::bad(live, 0), orders::bad(live, 1), orders::good(deleted, 0)];
    let second = batch(&[&others[..], &[orders::good(77, 0), b"{}".to_vec()]].concat());
    cluster.direct(1).call(&produce(&topic, &[&first, &second]), NAMED);

    let (status, reports) = proxy.reports(&["scan", "orders"]);
    assert_eq!((status, &reports[0]["records"], &reports[0]["invalid"]), (1, &json!(1006), &json!(5)));
    assert_eq!(reports[0]["versions"], json!([{"subject": "orders-value", "version": 2, "records": 1001}]));
    let commonest = &reports[0]["violations"][0];
    let found =
        ["records", "reason", "field", "version", "first_partition", "first_offset"].map(|name| &commonest[name]);
    assert_eq!(json!(found), json!([2, "invalid_payload", "items.sku", 2, 1, 1]));
    let missing = json!([
        {"id": deleted, "subject": "orders-value", "version": 1, "records": 1},
        {"id": 77, "subject": null, "version": null, "records": 1},
    ]);
    assert_eq!(reports[0]["missing"], missing);
    let (_, text) = proxy.says(&["scan", "orders"]);
    assert!(
        text.starts_with("orders: 1,006 records, 5 would be refused\n") && text.contains("v1 was deleted"),
        "{text}"
    );

    cluster.create_topic("empty", 1, &[]);
    let no_rule = "No rule guards this topic, so it was held to the default settings.";
    assert_eq!(proxy.says(&["scan", "empty"]), (0, format!("empty: 0 records, none would be refused\n{no_rule}\n")));
    assert_eq!(proxy.says(&["scan", "absent"]), (2, "error: there is no topic absent\n".into()));
    assert!(cluster.direct(1).call(&ListGroupsRequest::default(), 4).groups.is_empty());
}

#[test]
fn an_outage_is_not_reported_as_bad_records() {
    let config = json!({"registry": {"url": format!("http://127.0.0.1:{}", free_ports())}, "topics": [{"match": "*", "on_outage": "pass"}]});
    let (proxy, topic) = (Proxy::with(config), KAFKA.topic(1));
    assert_eq!(KAFKA.direct(1).produce(&topic, &batch(&[orders::good(1, 0)])), OK);
    let (status, text) = proxy.says(&["scan", &topic.name]);
    assert!(status == 2 && text.ends_with("error: the schema registry does not answer\n"), "{text}");
}
