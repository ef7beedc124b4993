//! A real broker behind a relay that makes it seem newer or older than it is, and slow.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use schemagate::gate::passage::Disposition;
use schemagate::wire::frame::{Reply, RequestStart};
use serde_json::{Value, json};

use crate::lab::client::{Client, NAMED, batch, frame, produce, socket};
use crate::lab::free_ports;
use crate::lab::kafka::Setup;
use crate::lab::producer::consume;
use crate::quarantine::{dispositions, idempotent};
use crate::*;

const PRODUCE_DELAY: Duration = Duration::from_millis(300);

fn meddle(mut client: TcpStream, broker_port: u16, change: fn(&mut Vec<ApiVersion>)) -> std::io::Result<()> {
    let mut broker = socket(broker_port)?;
    let (mut requests, mut replies) = (Client::over(client.try_clone()?), Client::over(broker.try_clone()?));
    let (note, noted) = mpsc::channel();
    std::thread::spawn(move || {
        let mut frame = Vec::new();
        while requests.read_into(&mut frame).is_ok() && note.send(RequestStart::read(&frame).unwrap()).is_ok() {
            _ = broker.write_all(&frame);
        }
    });
    let mut frame = Vec::new();
    for RequestStart { key, version, .. } in noted {
        replies.read_into(&mut frame)?;
        if key == ApiKey::ApiVersions as i16 {
            let mut offer = Reply::<ApiVersionsResponse>::decode(&frame, version).unwrap();
            change(&mut offer.body.api_keys);
            frame = offer.encode().unwrap();
        } else if key == ApiKey::Produce as i16 {
            std::thread::sleep(PRODUCE_DELAY);
        }
        client.write_all(&frame)?;
    }
    Ok(())
}

/// `change` gets the APIs that the broker offers.
fn disguise(change: fn(&mut Vec<ApiVersion>), mut config: Value) -> (Cluster, Shop) {
    let first_port = free_ports();
    let [plain, behind, relay] = [1, 2, 3].map(|offset| first_port + offset);
    let settings = format!(
        "listeners=CONTROLLER://127.0.0.1:{first_port},PLAINTEXT://127.0.0.1:{plain},RELAYED://127.0.0.1:{behind}
        advertised.listeners=PLAINTEXT://127.0.0.1:{plain},RELAYED://127.0.0.1:{relay}
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,RELAYED:PLAINTEXT"
    );
    let (listener, cluster) = (
        TcpListener::bind(("127.0.0.1", relay)).unwrap(),
        Cluster::start(Setup { first_port, settings, ..Setup::default() }),
    );
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| _ = std::thread::spawn(move || meddle(client, behind, change)))
    });
    config["kafka"] = json!({"bootstrap": format!("127.0.0.1:{relay}")});
    let shop = Shop::on(&cluster, Proxy::launch(&cluster, free_ports(), config).ready(), 1);
    (cluster, shop)
}

#[test]
fn without_describe_producers_an_idempotent_batch_is_refused_and_copied() {
    let hide = |apis: &mut Vec<ApiVersion>| apis.retain(|api| api.api_key != ApiKey::DescribeProducers as i16);
    let (cluster, shop) = disguise(hide, quarantine_everything());
    let (values, mut client) = ([shop.good(0), shop.bad()], shop.proxy.client());
    assert_eq!(client.produce(&shop.topic, &idempotent(&cluster)(0, &values)), (INVALID_RECORD, shop.complaint()));
    assert_eq!(client.produce(&shop.topic, &batch(&values)), OK);
    assert_eq!(cluster.values(&shop.topic), values[..1]);
    assert_eq!(dispositions(&cluster, &shop.topic), [Disposition::Copied, Disposition::Diverted]);
}

#[test]
fn clients_are_held_to_known_versions_and_replies_keep_their_order() {
    let inflate = |apis: &mut Vec<ApiVersion>| {
        apis.push(ApiVersion::default().with_api_key(999));
        apis.iter_mut().for_each(|api| api.max_version = 99);
    };
    let (_cluster, shop) = disguise(inflate, json!({}));
    let mut client = shop.proxy.client();
    let offer = client.call(&ApiVersionsRequest::default(), 0).api_keys;
    let newest = |key| offer.iter().find(|api| api.api_key == key).map(|api| api.max_version);
    assert_eq!([3, 10, 999].map(newest), [Some(13), Some(6), None]);

    let requests =
        [shop.good(0), shop.bad(), shop.good(1)].map(|value| frame(&produce(&shop.topic, &[&batch(&[value])]), NAMED));
    client.write(&requests.concat()).unwrap();
    assert_eq!([(); 3].map(|()| client.answers(NAMED)[0].error_code), [0, INVALID_RECORD, 0]);
    assert_eq!(consume(&shop.proxy.bootstrap(), &shop.topic, 2, "group", &[]), orders::all_good(shop.id, 0..2));
}
