//! The demo's producers: real librdkafka clients, one careful and several careless.

use anyhow::Context;
use apache_avro::writer::datum::GenericDatumWriter;
use futures_util::future::join_all;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use serde_json::{Value, json};

use super::{TOPIC, say};
use crate::schema::framing::{SchemaId, prefixed};
use crate::wire::addresses::Address;

/// Plays the story, and returns a good record for the reader to send.
pub async fn tell(proxy: &Address, registry: &Address) -> anyhow::Result<Vec<u8>> {
    let schema = order_schema(&["PLACED", "PAID"]);
    let id = register(registry, "orders-value", &schema).await?;
    let order = |id: u32, status| json!({"id": id, "status": status, "items": [{"sku": "tea", "quantity": 2}, {"sku": "cafe", "quantity": 1}]});
    let good = encode(id, &schema, order(1, "PAID"))?;

    let mut latin1 = good.clone();
    *latin1.iter_mut().rfind(|byte| **byte == b'e').context("the order has no text")? = 0xe9;
    let new_status = encode(id, &order_schema(&["PLACED", "PAID", "REFUNDED"]), order(2, "REFUNDED"))?;
    let payment = encode(register(registry, "payments-value", &json!("double")).await?, &json!("double"), json!(9.5))?;

    for (what, client_id, values) in [
        ("A producer sends three good orders.", "checkout", vec![good.clone(); 3]),
        ("One writes \"café\" in Latin-1.", "importer", vec![latin1]),
        ("One adds a status and does not register the change.", "refunds", vec![new_status]),
        ("One cuts its record short.", "batch-job", vec![good[..good.len() - 2].to_vec()]),
        ("One sends bare JSON.", "legacy", vec![order(3, "PAID").to_string().into()]),
        ("One sends a payment to the orders topic.", "billing", vec![payment]),
        ("One uses a schema id from another environment.", "staging", vec![prefixed(SchemaId(4711), &good[5..])]),
        ("The first producer carries on.", "checkout", vec![good.clone()]),
    ] {
        say(&format!("\n{what}"));
        send(proxy, client_id, TOPIC, &values).await?;
    }
    Ok(good)
}

/// Returns whether the records were taken.
pub async fn send(proxy: &Address, client_id: &str, topic: &str, values: &[Vec<u8>]) -> anyhow::Result<bool> {
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", proxy.to_string())
        .set("client.id", client_id)
        .set("message.timeout.ms", "10000")
        .create()?;
    let sends =
        values.iter().map(|value| producer.send(FutureRecord::<(), _>::to(topic).payload(value), Timeout::Never));
    match join_all(sends).await.into_iter().find_map(Result::err) {
        None => Ok(true),
        Some((KafkaError::MessageProduction(RDKafkaErrorCode::InvalidRecord), _)) => Ok(false),
        Some((error, _)) => Err(error).with_context(|| format!("cannot send to {proxy}")),
    }
}

fn order_schema(statuses: &[&str]) -> Value {
    let item = json!({"type": "record", "name": "Item", "fields": [
        {"name": "sku", "type": "string"},
        {"name": "quantity", "type": "int"},
    ]});
    json!({"type": "record", "name": "shop.Order", "fields": [
        {"name": "id", "type": "long"},
        {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": statuses}},
        {"name": "items", "type": {"type": "array", "items": item}},
    ]})
}

async fn register(registry: &Address, subject: &str, schema: &Value) -> anyhow::Result<SchemaId> {
    let request =
        reqwest::Client::builder().no_proxy().build()?.post(format!("http://{registry}/subjects/{subject}/versions"));
    let mut reply: Value =
        request.json(&json!({"schema": schema.to_string()})).send().await?.error_for_status()?.json().await?;
    Ok(serde_json::from_value(reply["id"].take())?)
}

fn encode(id: SchemaId, schema: &Value, value: Value) -> anyhow::Result<Vec<u8>> {
    let schema = apache_avro::Schema::parse(schema.clone())?;
    let value = apache_avro::types::Value::try_from(value)?.resolve(&schema)?;
    Ok(prefixed(id, &GenericDatumWriter::builder(&schema).build()?.write_value_to_vec(value)?))
}
