//! Replicas and brokers that stop, stall and come back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use schemagate::kafka::tls::About;
use serde_json::json;

use crate::lab::client::{Client, NAMED, batch, fetch, frame, produce, socket};
use crate::lab::kafka::Setup;
use crate::lab::pki::Pki;
use crate::lab::producer::Producer;
use crate::lab::{eventually, free_ports, haproxy, java};
use crate::*;

const LOAD_PACE: Duration = Duration::from_millis(10);

/// A broker cannot register again until its last session has run out.
fn restartable(brokers: u16) -> Cluster {
    let settings = "broker.session.timeout.ms=5000\nbroker.heartbeat.interval.ms=500".into();
    Cluster::start(Setup { brokers, settings, ..Setup::default() })
}

#[test]
fn sigterm_fails_readiness_answers_what_was_forwarded_and_forwards_nothing_unanswered() {
    let mut shop = Shop::open();
    let (empty, mut waiting, mut busy) = (KAFKA.topic(1), shop.proxy.client(), shop.proxy.client());
    waiting.settle();
    busy.settle();
    // This keeps the proxy from ending until the test writes to that topic.
    let forwarded = || shop.proxy.metric("bytes_total", &[("direction", "to_broker")]);
    let before = forwarded();
    waiting.send(&fetch(&empty, 0, 0, 1000).with_min_bytes(1).with_max_wait_ms(60_000), NAMED);
    eventually("the fetch forwarded", || (forwarded() > before).then_some(()));

    let request = |number| frame(&produce(&shop.topic, &[&batch(&[shop.good(number)])]), NAMED);
    busy.write(&(0..5).flat_map(request).collect::<Vec<_>>()).unwrap();
    shop.proxy.process.signal("TERM");
    let mut answered = 0;
    while let Ok(reply) = busy.try_receive::<kafka_protocol::messages::ProduceResponse>(NAMED) {
        assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
        _ = busy.write(&request(answered + 5));
        answered += 1;
    }
    assert_eq!(shop.proxy.admin("/readyz"), (503, "stopping\n".into()));
    assert!(socket(shop.proxy.port).is_err());

    // A producer with acks=0 does not see the end coming, and its records still count.
    waiting.send(&produce(&shop.topic, &[&batch(&[shop.good(answered)])]).with_acks(0), NAMED);
    assert_eq!(KAFKA.direct(1).produce(&empty, &batch(&[b"x"])), OK);
    waiting.read_into(&mut Vec::new()).unwrap();
    assert!(waiting.is_closed() && shop.proxy.process.finish().success());
    shop.proxy.log(r#""message":"stopped""#);
    assert_eq!(KAFKA.await_values(&shop.topic, answered + 1), orders::all_good(shop.id, 0..answered + 1));
}

#[test]
fn no_send_fails_through_restarts_a_new_certificate_and_a_hundred_reloads() {
    let (mut cluster, pki, balancer_port) = (restartable(3), Pki::new(), free_ports());
    pki.issue_as("proxy", "first");
    let config = |reload: usize| {
        let listen = json!({"tls": pki.pair("proxy"), "sni": format!("b{{node}}.kafka.test:{balancer_port}"), "proxy_protocol": true});
        json!({"listen": listen, "topics": [{"match": format!("other-{reload}")}, {"match": "*"}]})
    };
    let mut replicas = [(); 2].map(|()| Proxy::launch(&cluster, free_ports(), config(0)).ready());
    let server = |Proxy { port, .. }: &Proxy| {
        format!("server r{port} 127.0.0.1:{port} send-proxy-v2 check port {} inter 100ms rise 1 fall 1", port + 7)
    };
    let servers = format!(
        "option httpchk GET /readyz\n option redispatch 1\n {}\n {}",
        server(&replicas[0]),
        server(&replicas[1])
    );
    let _balancer = haproxy::start(balancer_port, "", &servers);

    let topic = cluster.create_topic("orders", 1, &[("min.insync.replicas", "2")]);
    let id = replicas[0].register("orders-value", orders::SCHEMA);
    std::fs::write(pki.path("hosts"), "127.0.0.1 localhost any.kafka.test b1.kafka.test b2.kafka.test b3.kafka.test")
        .unwrap();
    let mut command = java();
    command.arg(format!("-Djdk.net.hosts.file={}", pki.path("hosts"))).args(["Produce", "orders"]);
    command.args([
        &format!("bootstrap.servers=any.kafka.test:{balancer_port}"),
        "security.protocol=SSL",
        "batch.size=2000",
    ]);
    let mut producer = Producer::run(command.args(pki.java_trust()));

    let is_over = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut sent = 0;
            while !is_over.load(Ordering::Relaxed) {
                assert_eq!(producer.send(&orders::all_good(id, sent..sent + 50)), ["ok"; 50]);
                sent += 50;
                std::thread::sleep(LOAD_PACE);
            }
            sent
        });
        scopeguard::defer!(is_over.store(true, Ordering::Relaxed));
        let await_load = |replicas: &[Proxy; 2]| {
            let accepted = || replicas.iter().map(|replica| replica.records("accepted")).sum::<u64>();
            let before = accepted();
            eventually("more records", || (accepted() > before + 100 || load.is_finished()).then_some(()));
        };

        await_load(&replicas);
        for reload in 1..=100 {
            for replica in &replicas {
                replica.log(&replica.reload(&cluster, config(reload)));
            }
        }
        pki.issue_as("proxy", "second");
        for _ in &replicas {
            eventually("the new certificate", || {
                let mut stream = pki.secure(socket(balancer_port).unwrap(), "any.kafka.test", None);
                stream.conn.complete_io(&mut stream.sock).unwrap();
                About::read(&stream.conn.peer_certificates().unwrap()[0])
                    .unwrap()
                    .subject
                    .starts_with("CN=second")
                    .then_some(())
            });
        }
        await_load(&replicas);
        assert!(replicas.iter().all(|replica| replica.metric("hangups_total", &[]) == 0));

        for index in 0..replicas.len() {
            replicas[index].process.signal("TERM");
            assert!(replicas[index].process.finish().success());
            replicas[index] = Proxy::launch(&cluster, replicas[index].port, config(0)).ready();
            await_load(&replicas);
        }
        for node in cluster.ids() {
            cluster.restart(node, &topic);
            await_load(&replicas);
        }
        assert_eq!(replicas[0].register("orders-value", orders::SCHEMA), id);
        is_over.store(true, Ordering::Relaxed);
        load.join().unwrap()
    });
    assert!(cluster.values(&topic) == orders::all_good(id, 0..sent), "records were lost, doubled or reordered");
    println!("{sent} records were sent");
}

#[test]
fn a_broker_that_joins_or_moves_is_followed_unasked() {
    let mut cluster = restartable(2);
    let topic = cluster.topic(1);
    cluster.stop(2);
    let proxy = Proxy::launch(
        &cluster,
        free_ports(),
        json!({"registry": {"url": "http://127.0.0.1:1"}, "topics": [{"match": "none"}]}),
    )
    .ready();
    assert!(socket(proxy.broker_port(2)).is_err());
    for _ in 0..2 {
        cluster.resume_elsewhere(2);
        // No client asks this replica for metadata, as when they ask another.
        eventually("broker 2 served", || {
            let mut client = Client::try_connect(proxy.broker_port(2)).ok()?;
            client.write(&frame(&fetch(&topic, 0, 0, 1), NAMED)).ok()?;
            client.read_into(&mut Vec::new()).ok()
        });
        cluster.stop(2);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn five_hundred_producers_against_a_stalled_broker_stay_within_the_budget_and_hold_up_nobody() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let cluster = Cluster::start(Setup { brokers: 2, ..Setup::default() });
    let proxy = Proxy::launch(&cluster, free_ports(), json!({"limits": {"memory": "64MiB"}})).ready();
    let (shop, stalled) = (Shop::on(&cluster, proxy, 1), cluster.topic(1));
    shop.proxy.register(&format!("{}-value", stalled.name), orders::SCHEMA);
    cluster.move_leader(&stalled, 2);
    let megabyte = batch(&orders::all_good(shop.id, 0..4900));
    let request = frame(&produce(&stalled, &[&megabyte]).with_acks(1), NAMED);
    let mut producers: Vec<_> = (0..500).map(|_| (socket(shop.proxy.broker_port(2)).unwrap(), 0)).collect();
    for (producer, _) in &producers {
        Client::over(producer.try_clone().unwrap()).settle();
        // Small, so that what the proxy does not read stays out of the kernel too.
        socket2::SockRef::from(producer).set_send_buffer_size(32 << 10).unwrap();
        producer.set_nonblocking(true).unwrap();
    }
    assert_eq!(Client::connect(shop.proxy.broker_port(2)).produce(&stalled, &megabyte), OK);

    cluster.signal(2, "STOP");
    let mut quiet_rounds = 0;
    eventually("every producer blocked", || {
        let write = |(producer, sent): &mut (std::net::TcpStream, usize)| {
            std::io::Write::write(producer, &request[*sent % request.len()..])
                .inspect(|written| *sent += written)
                .is_ok()
        };
        quiet_rounds = if producers.iter_mut().filter_map(|producer| write(producer).then_some(())).count() > 0 {
            0
        } else {
            quiet_rounds + 1
        };
        (quiet_rounds == 10).then_some(())
    });
    assert!(producers.iter().map(|(_, sent)| sent).sum::<usize>() > 64 << 20);

    let mut elsewhere = shop.proxy.client();
    elsewhere.send(&produce(&shop.topic, &[&megabyte]).with_acks(1), NAMED);
    assert_eq!(elsewhere.answers(NAMED)[0].error_code, 0);
    let peak = shop.proxy.process.peak_memory_bytes();
    assert!(peak < 64 << 20, "{peak} bytes");
    println!("peak memory: {peak} bytes");
}
