//! The built-in registry. All tests share its topic, as replicas do.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::lab::client::batch;
use crate::lab::{free_ports, http};
use crate::*;

fn record(name: &str, of: Value) -> String {
    json!({"type": "record", "name": name, "fields": [{"name": "a", "type": of}]}).to_string()
}

#[test]
fn the_routes_that_serializers_call_answer_as_confluents_do() {
    let proxy = Proxy::start();
    let get = |path: &str| proxy.rest(path, None).1;
    let post = |path: &str, body| proxy.rest(path, Some(body)).1;
    let schema = record("Routes", json!("int"));

    let body = json!({"schema": schema, "schemaType": "AVRO", "references": null, "metadata": null, "ruleSet": null, "new": 1});
    let first = post("/subjects/routes/versions?normalize=True", body);
    let (id, guid) = (&first["id"], first["guid"].as_str().unwrap());
    assert_eq!(
        first,
        json!({"subject": "routes", "version": 1, "id": id, "guid": guid, "schemaType": "AVRO", "schema": schema})
    );
    let respelled = json!({"schema": format!(" {}\n", record("Routes", json!({"type": "int"})))});
    assert_eq!(post("/subjects/routes/versions", respelled.clone()), first);
    assert_eq!(post("/subjects/routes?deleted=False", respelled), first);
    assert_eq!(get("/subjects/routes/versions/1"), first);

    assert_eq!(proxy.register("routes-too", &schema), *id);
    assert_ne!(proxy.register("routes", &record("Routes", json!("long"))), *id);
    assert_eq!(get("/subjects/routes/versions"), json!([1, 2]));
    assert_eq!(
        [&get("/subjects/routes/versions/latest")["version"], &get("/subjects/routes/versions/-1")["version"]],
        [2, 2]
    );
    assert_eq!(get("/subjects?subjectPrefix=routes"), json!(["routes", "routes-too"]));
    assert_eq!(get(&format!("/schemas/ids/{id}?subject="))["schema"], schema);
    assert_eq!(get(&format!("/schemas/guids/{guid}"))["schema"], schema);
    assert_eq!(get(&format!("/schemas/guids/{guid}/ids")), json!([{"context": ".", "id": id}]));
    assert_eq!(get(&format!("/schemas/ids/{id}/versions"))[1], json!({"subject": "routes-too", "version": 1}));
    assert_eq!(get("/config"), json!({"compatibilityLevel": "NONE"}));
    assert_eq!(get("/config/routes?defaultToGlobal=true"), get("/config"));

    for (path, body, code) in [
        ("/subjects/nothing/versions", None, 40401),
        ("/subjects/nothing", Some(json!({"schema": schema})), 40401),
        ("/subjects/routes/versions/3", None, 40402),
        ("/subjects/routes", Some(json!({"schema": "\"boolean\""})), 40403),
        ("/schemas/ids/999999", None, 40403),
        ("/subjects/routes/versions/0", None, 42202),
        ("/subjects/routes/versions", Some(json!({"schema": record("Routes", json!("Missing"))})), 42201),
        ("/subjects/routes/versions", Some(json!({"schema": 1})), 42201),
        ("/subjects/routes/versions", Some(json!({"schema": "message {", "schemaType": "PROTOBUF"})), 42201),
        ("/subjects/routes/versions", Some(json!({"schema": schema, "metadata": vec![0; 40_000]})), 42209),
        (
            "/subjects/routes/versions",
            Some(json!({"schema": schema, "metadata": (0..125).fold(json!(0), |inner, _| json!([inner]))})),
            42209,
        ),
        ("/subjects/a%0Ab/versions", Some(json!({"schema": schema})), 42208),
    ] {
        let (status, reply) = proxy.rest(path, body);
        assert_eq!((status, &reply["error_code"]), (code / 100, &json!(code)), "{path}: {reply}");
    }
    let level = |level| {
        http().put(proxy.registry_url() + "/config").json(&json!({"compatibility": level})).send().unwrap().status()
    };
    assert_eq!([level("NONE"), level("BACKWARD")], [200, 422]);
}

#[test]
fn a_schema_with_references_is_found_as_java_sends_it() {
    let proxy = Proxy::start();
    let inner = json!({"type": "fixed", "name": "Inner", "size": 1});
    proxy.register("refs%2Finner", &inner.to_string());
    let references = |version| json!([{"name": "Inner", "subject": "refs/inner", "version": version}]);
    let post = |path, body| proxy.rest(path, Some(body)).1;
    let stored = post(
        "/subjects/refs/versions",
        json!({"schema": record("Outer", json!("Inner")), "references": references(-1)}),
    );
    assert_eq!(stored["references"], references(1));

    let inlined = record("Outer", inner);
    assert_eq!(post("/subjects/refs", json!({"schema": inlined})), stored);
    assert_eq!(post("/subjects/refs/versions", json!({"schema": inlined})), stored);
    assert_eq!(post("/subjects/refs", json!({"schema": inlined, "references": references(1)})), stored);
    assert_eq!(proxy.rest(&format!("/schemas/ids/{}?format=resolved", stored["id"]), None).1["schema"], inlined);
    assert_eq!(
        post("/subjects/refs/versions", json!({"schema": inlined, "references": references(2)}))["error_code"],
        42201
    );
}

#[test]
fn a_protobuf_schema_is_the_same_as_text_and_as_a_descriptor() {
    let proxy = Proxy::start();
    let post = |path: &str, schema: &Value, references: Value| {
        proxy.rest(path, Some(json!({"schema": schema, "schemaType": "PROTOBUF", "references": references}))).1
    };
    let point = json!(r#"syntax = "proto3"; package geo; message Point { double x = 1; }"#);
    post("/subjects/acme%2Fgeo%2Fpoint.proto/versions", &point, json!([]));
    let references = json!([{"name": "acme/geo/point.proto", "subject": "acme/geo/point.proto", "version": 1}]);
    let text =
        r#"syntax = "proto3"; import "acme/geo/point.proto"; message Trip { map<string, geo.Point> stops = 1; }"#;
    let stored = post("/subjects/trips/versions", &json!(text), references.clone());

    let serialized = proxy.rest(&format!("/schemas/ids/{}?format=serialized", stored["id"]), None).1;
    assert_eq!(serialized["references"], references);
    assert!(
        !serialized["schema"].as_str().unwrap().contains(' ') && stored["schema"].as_str().unwrap().contains("map<")
    );
    assert_eq!(post("/subjects/trips/versions", &serialized["schema"], references), stored);
    assert_eq!(proxy.rest("/subjects/trips/versions/1?format=resolved", None).1, stored);
}

#[test]
fn replicas_agree_on_every_id_and_a_new_one_reads_them_all() {
    let replicas = [Proxy::start(), Proxy::start()];
    let schema = |number: usize| record(&format!("Race{number}"), json!("int"));
    let ids: Vec<_> = std::thread::scope(|scope| {
        let racing: Vec<_> = (0..40)
            .zip(replicas.iter().cycle())
            .map(|(number, replica)| scope.spawn(move || replica.register("race", &schema(number))))
            .collect();
        racing.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 40);

    let topic = KAFKA.topic(1);
    let id = replicas[0].register(&format!("{}-value", topic.name), orders::SCHEMA);
    assert_eq!(
        replicas[1].client().produce(&topic, &batch(&[orders::good(id, 1)])),
        OK,
        "registered elsewhere a moment ago"
    );

    drop(replicas);
    let restarted = Proxy::start();
    assert_eq!(restarted.rest("/subjects/race/versions", None).1, json!((1..=40).collect::<Vec<_>>()));
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(restarted.rest(&format!("/schemas/ids/{id}"), None).1["schema"], schema(number));
    }
}

#[test]
fn with_a_password_only_reads_are_open() {
    let port = free_ports();
    let registry =
        json!({"kind": "builtin", "address": format!("127.0.0.1:{}", port + 8), "username": "ci", "password": "right"});
    let proxy = Proxy::launch(&KAFKA, port, json!({"registry": registry})).ready();
    let body = json!({"schema": "\"float\""});
    let register = || http().post(proxy.registry_url() + "/subjects/guarded/versions").json(&body);
    let statuses = [register(), register().basic_auth("ci", Some("wrong")), register().basic_auth("ci", Some("right"))]
        .map(|request| request.send().unwrap().status());
    assert_eq!(statuses, [401, 401, 200]);
    assert_eq!(
        [proxy.rest("/subjects/guarded/versions", None).0, proxy.rest("/subjects/guarded", Some(body)).0],
        [200, 200]
    );
}
