//! Hostile or careless input costs its sender and nobody else.

use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;
use serde_json::json;
use strum::VariantArray;

use crate::lab::client::{Client, NAMED, batch, batch_as, produce};
use crate::lab::eventually;
use crate::*;

#[test]
fn garbage_and_oversized_frames_cost_their_connection_only() {
    let shop = Shop::open();
    let mut bystander = shop.proxy.client();
    let mut noise = vec![0; 10_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for (number, (bytes, complaint)) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "a frame of 1195725856 bytes is over the limit"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\x00", "the client speaks TLS"),
        (b"\x06\x40\x00\x01\0\0\0\x09\0\0\0\x01", "a frame of 104857601 bytes is over the limit of 104857600"),
        (&[0xff; 12], "its size is too small for a header"),
        (&[0; 4], "its size is too small for a header"),
        (&noise, "closed a client connection"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut client = Client::connect(shop.proxy.port);
        client.write(bytes).unwrap();
        assert!(client.is_closed());
        shop.proxy.log(complaint);
        assert_eq!(bystander.produce(&shop.topic, &batch(&[shop.good(number)])), OK);
    }
    assert_eq!(shop.proxy.metric("hangups_total", &[]), 6);
}

#[test]
fn a_decompression_bomb_costs_its_batch_only_and_stays_within_the_memory_limit() {
    let shop = Shop::behind(Proxy::with(json!({"limits": {"memory": "64MiB"}})), 2);
    let zeros = [vec![0; 100 << 20]];
    let bombs: Vec<_> = Codec::VARIANTS[1..].iter().map(|&codec| batch_as(&zeros, codec, Sequence::NONE)).collect();
    let good = batch_as(&[shop.good(1)], Codec::Zstd, Sequence::NONE);
    let mut clients: Vec<_> = bombs.iter().cycle().take(12).map(|bomb| (shop.proxy.client(), bomb)).collect();
    for (client, bomb) in &mut clients {
        client.send(&produce(&shop.topic, &[&good, bomb]), NAMED);
    }
    for (client, _) in &mut clients {
        let answers = client.answers(NAMED);
        assert_eq!([answers[0].error_code, answers[1].error_code], [0, INVALID_RECORD]);
        assert_eq!(
            answers[1].error_message.as_deref(),
            Some("too_large: the batch decompresses to more than 33554432 bytes")
        );
    }
    #[cfg(target_os = "linux")]
    assert!(shop.proxy.process.peak_memory_bytes() < (64 + 24) << 20, "the budget, and the program itself");
}

#[test]
fn large_batches_are_checked_to_their_last_record() {
    let proxy = Proxy::start();
    let topic = KAFKA.create_topic("large", 1, &[("max.message.bytes", "30000000")]);
    let shop = Shop { id: proxy.register("large-value", orders::SCHEMA), proxy, topic };
    let mut values: Vec<_> = orders::all_good(shop.id, 0..1000).into_iter().cycle().take(90_000).collect();
    let mut client = shop.proxy.client();
    for codec in [Codec::None, Codec::Zstd] {
        assert_eq!(client.produce(&shop.topic, &batch_as(&values, codec, Sequence::NONE)), OK);
        values.push(shop.bad());
        assert_eq!(
            client.produce(&shop.topic, &batch_as(&values, codec, Sequence::NONE)),
            (INVALID_RECORD, shop.complaint())
        );
        values.pop();
    }
    assert_eq!(shop.proxy.records("accepted"), 180_000);
}

#[test]
fn connections_are_limited_in_number_and_in_idle_time() {
    let proxy = Proxy::with(json!({"limits": {"connections": 2}}));
    let mut admitted = [proxy.client(), proxy.client()];
    admitted.iter_mut().for_each(Client::settle);
    assert!(proxy.client().is_closed());
    proxy.log("raise `limits.connections`");
    admitted[0].settle();

    let proxy = Proxy::with(json!({"limits": {"idle": "2s"}}));
    let (mut silent, mut finished) = (proxy.client(), proxy.client());
    finished.settle();
    assert!(silent.is_closed() && finished.is_closed());
    eventually("both counted", || (proxy.metric("hangups_total", &[("cause", "idle")]) == 2).then_some(()));
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_connection_takes_under_8_kb() {
    const CONNECTIONS: usize = 2000;
    rlimit::increase_nofile_limit(4 * CONNECTIONS as u64).unwrap();
    let shop = Shop::open();
    let request = batch(&[shop.good(1)]);
    let connect = |number: usize| {
        let mut client = Client::connect(shop.proxy.broker_port(1));
        client.send(&produce(&shop.topic, &[&request]).with_acks(1), NAMED);
        assert_eq!(client.answers(NAMED)[0].error_code, 0, "connection {number}");
        client
    };
    let (_first, before) = (connect(0), shop.proxy.process.status_bytes("RssAnon:"));
    // The rest is the code, of which this build has far more than a release. The benchmark gives the whole.
    assert!(before < 8_000_000, "{before} bytes before any connection");
    let _idle: Vec<_> = (1..=CONNECTIONS).map(connect).collect();
    let each = (shop.proxy.process.status_bytes("RssAnon:") - before) / CONNECTIONS;
    println!("{each} bytes each");
    assert!(each < 8000);
}
