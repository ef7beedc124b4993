//! Ways of getting a record past the check, or of making two consumers read a batch differently.

use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, EnvelopeRequest};
use schemagate::wire::batch::Sequence;
use schemagate::wire::codec::Codec;

use crate::lab::client::{NAMED, batch, batch_as, builder, frame, produce};
use crate::*;

const RECORDS_AT: usize = 61;

/// Mends a batch's length and CRC, so that only the intended fault is left.
fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, crc) = (batch.len() as i32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

fn patched(batch: &[u8], patches: &[(usize, &[u8])]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    for (at, bytes) in patches {
        batch[*at..at + bytes.len()].copy_from_slice(bytes);
    }
    sealed(batch)
}

fn resized(mut frame: Vec<u8>) -> Vec<u8> {
    let size = frame.len() as i32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame
}

#[test]
fn a_batch_that_readers_could_disagree_on_is_refused() {
    let (proxy, topic) = (Proxy::start(), KAFKA.topic(1));
    let value = [&[0], &proxy.register(&format!("{}-value", topic.name), r#""null""#).to_be_bytes()[..]].concat();
    let (one, two) = (batch(&[&value]), batch(&[&value, &value]));
    // A record is: length, attributes, timestamp delta, offset delta, key, value, headers.
    let record = |length: u8, offset_delta: u8, key: &[u8]| {
        [&[2 * length, 0, 0, 2 * offset_delta], key, &[10], &value, &[0]].concat()
    };
    let with_payload =
        |codec: Codec, payload: &[u8]| patched(&[&one[..RECORDS_AT], payload].concat(), &[(22, &[codec as u8])]);
    let with_records = |codec: Codec, records: Vec<u8>| with_payload(codec, &codec.compress(&records));
    let repeated = |codec: Codec| with_payload(codec, &codec.compress(&record(11, 0, &[1])).repeat(2));
    assert_eq!(with_records(Codec::None, record(11, 0, &[1])), one);

    let mut client = proxy.client();
    for (batch, complaint) in [
        (vec![], "it ends too early"),
        (one.repeat(2), "bytes follow the first batch"),
        ([&one[..], &one[..30]].concat(), "bytes follow the first batch"),
        (patched(&one, &[(16, &[0])]), "its magic is not 2"),
        (patched(&one, &[(16, &[1])]), "its magic is not 2"),
        (patched(&one, &[(23, &[0xff; 4]), (60, &[0])]), "its record count is below 1"),
        (patched(&one, &[(26, &[1])]), "its record count and offset range disagree"),
        (patched(&one, &[(26, &[1]), (60, &[2])]), "it ends too early"),
        (patched(&two, &[(26, &[0]), (60, &[1])]), "it holds more records than it counts"),
        (with_records(Codec::Gzip, record(12, 0, &[1])), "a record's length disagrees with its fields"),
        (with_records(Codec::None, record(11, 1, &[1])), "its offset deltas do not count up from 0"),
        (with_records(Codec::None, record(11, 0, &[3])), "a length is below -1"),
        (
            with_records(Codec::None, record(15, 0, &[0x81, 0x80, 0x80, 0x80, 0x10])),
            "a varint is too long for its type",
        ),
        (patched(&one, &[(22, &[0x20])]), "it is a control batch"),
        (patched(&one, &[(7, &[1])]), "its base offset is not 0"),
        (
            batch_as(&[&value], Codec::None, Sequence { producer_id: 1, epoch: 0, base: -1 }),
            "it has a producer id and a negative sequence",
        ),
        (patched(&one, &[(22, &[5])]), "its codec is unknown"),
        (repeated(Codec::Gzip), "bytes follow the first gzip member"),
        (repeated(Codec::Lz4), "bytes follow the first lz4 frame"),
        (repeated(Codec::Snappy), "a length is below -1"),
        (repeated(Codec::Zstd), "it holds more records than it counts"),
    ] {
        assert_eq!(
            client.produce(&topic, &batch),
            (INVALID_RECORD, format!("malformed_batch: the batch cannot be read: {complaint}"))
        );
    }

    let mut damaged = one.clone();
    damaged[30] ^= 1;
    assert_eq!(
        client.produce(&topic, &damaged),
        (2, "malformed_batch: the batch cannot be read: its CRC is wrong".into())
    );

    let overruled = [(&b"__value_schema_id"[..], Some(&[0, 0, 0, 0, 9][..])), (b"__value_schema_id", None)];
    let (code, message) =
        client.produce(&topic, &builder().push(None, Some(&value), &overruled).build(Codec::None, Sequence::NONE));
    assert!(code == INVALID_RECORD && message.contains("a header names the schema"), "{message}");

    let mut null = produce(&topic, &[&one]);
    null.topic_data[0].partition_data[0].records = None;
    client.send(&null, NAMED);
    assert_eq!(client.answers(NAMED)[0].error_code, INVALID_RECORD);

    assert_eq!(client.produce(&topic, &one), OK);
    assert_eq!(KAFKA.values(&topic), [value]);
}

#[test]
fn an_unusual_request_is_checked_like_any_other() {
    let shop = Shop::behind(Proxy::start(), 2);
    let (good, bad) = (batch(&[shop.good(1)]), batch(&[shop.bad()]));
    let mut client = shop.proxy.client();
    let mut codes = |frame: Vec<u8>| {
        client.write(&frame).unwrap();
        client.answers(NAMED).iter().map(|answer| answer.error_code).collect::<Vec<_>>()
    };

    let mut topic_twice = produce(&shop.topic, &[&good]);
    topic_twice.topic_data.extend(produce(&shop.topic, &[&bad]).topic_data);
    topic_twice.topic_data[1].partition_data[0].index = 1;
    assert_eq!(codes(frame(&topic_twice, NAMED)), [0, INVALID_RECORD]);

    let mut tagged = produce(&shop.topic, &[&good, &bad]).with_unknown_tagged_field(7, bad.clone().into());
    tagged.topic_data[0].unknown_tagged_fields.insert(7, bad.clone().into());
    tagged.topic_data[0].partition_data[0].unknown_tagged_fields.insert(7, bad.clone().into());
    assert_eq!(codes(frame(&tagged, NAMED)), [0, INVALID_RECORD]);

    let plain = frame(&produce(&shop.topic, &[&bad]), NAMED);
    let as_admin = [&plain[..12], b"\0\x0e__admin_client", &plain[14 + "schemagate".len()..]].concat();
    assert_eq!(codes(resized(as_admin)), [INVALID_RECORD]);

    let registry_log = Topic { name: "_schemagate.schemas".into(), ..shop.topic.clone() };
    assert_eq!(codes(frame(&produce(&registry_log, &[&good]), NAMED)), [29], "TOPIC_AUTHORIZATION_FAILED");
    assert_eq!(shop.stored(), [shop.good(1), shop.good(1)]);
}

#[test]
fn a_request_that_cannot_be_vouched_for_closes_its_connection_after_earlier_replies() {
    let shop = Shop::open();
    let request = produce(&shop.topic, &[&batch(&[shop.good(0)])]);
    let plain = frame(&request, 3);
    let with_header =
        |key: i16, version: i16| [&plain[..4], &key.to_be_bytes(), &version.to_be_bytes(), &plain[8..]].concat();
    let mut partition_twice = request.clone();
    partition_twice.topic_data.extend(request.topic_data.clone());
    let topic_count_at = 14 + "schemagate".len() + 8;

    let cases = [
        (frame(&partition_twice, NAMED), "it names a partition twice"),
        (resized([&plain[..], &[0]].concat()), "bytes follow the request"),
        (resized([&plain[..topic_count_at], &i32::MAX.to_be_bytes()].concat()), "more than 30,000 topics"),
        (with_header(0, 14), "Produce v14 is not supported"),
        (with_header(1, 16), "Fetch v16 is not supported"),
        (with_header(95, 0), "API key 95 is not supported"),
        (
            frame(&EnvelopeRequest::default().with_request_data(plain[4..].to_vec().into()), 0),
            "API key 58 is not supported",
        ),
        (resized(b"....\x60\x82\x02\x00\x06\x09\x2a\x86\x48\x86\xf7\x12".to_vec()), "API key 24706 is not supported"),
    ];
    for (number, (bytes, complaint)) in cases.iter().enumerate() {
        let mut client = shop.proxy.client();
        client
            .write(&[&frame(&produce(&shop.topic, &[&batch(&[shop.good(number)])]), NAMED)[..], bytes, &plain].concat())
            .unwrap();
        assert_eq!(client.answers(NAMED)[0].error_code, 0);
        assert!(client.is_closed(), "{complaint}");
        shop.proxy.log(complaint);
    }
    assert_eq!(shop.stored(), orders::all_good(shop.id, 0..cases.len()));
}

#[test]
fn clients_are_offered_only_what_can_pass() {
    let proxy = Proxy::start();
    let mut client = proxy.client();
    let hello =
        ApiVersionsRequest::default().with_client_software_name("test".into()).with_client_software_version("1".into());
    let mut too_new = frame(&hello, 3);
    too_new[7] = 99;
    // The proxy's own reply must not overtake the broker's.
    client.write(&[frame(&hello, 0), too_new, frame(&hello, 5)].concat()).unwrap();
    let [first, fallback, offer] = [0, 0, 5].map(|version| client.try_receive::<ApiVersionsResponse>(version).unwrap());
    let range = |reply: &ApiVersionsResponse, key| {
        reply.api_keys.iter().find(|api| api.api_key == key).map(|api| (api.min_version, api.max_version))
    };
    assert_eq!([first.error_code, fallback.error_code, offer.error_code], [0, 35, 0]);
    assert_eq!(range(&fallback, 18), Some((0, 5)));
    assert_eq!([0, 1, 58].map(|key| range(&offer, key)), [Some((0, 13)), Some((4, 15)), None]);
    assert_eq!(offer.supported_features, KAFKA.direct(1).call(&hello, 5).supported_features);
}
