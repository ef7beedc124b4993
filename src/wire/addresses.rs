//! The reply fields that give a client a broker's address. One missed field sends the client past
//! the proxy for good.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{
    ApiKey, BrokerId, DescribeClusterResponse, FindCoordinatorResponse, ProduceResponse, ShareAcknowledgeResponse,
    ShareFetchResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

use super::cursor::{self, Cursor};
use super::frame::{self, REPLY_START_BYTES, Reply};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .trim()
            .rsplit_once(':')
            .and_then(|(host, port)| Some(Self { host: parse_host(host).ok()?, port: port.parse().ok()? }));
        parsed.ok_or_else(|| format!("{text:?} is not a host and a port, such as \"127.0.0.1:9092\""))
    }
}

/// A host name or an IP address, without the brackets of IPv6.
pub fn parse_host(text: &str) -> Result<String, String> {
    let host = text.trim_start_matches('[').trim_end_matches(']');
    let is_name =
        !host.is_empty() && host.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
    let is_host = is_name || host.parse::<Ipv6Addr>().is_ok();
    is_host.then(|| host.to_owned()).ok_or_else(|| format!("{text:?} is not a host name; leave out any port or scheme"))
}

pub trait AddressBook {
    /// Notes where broker `node` is, and returns the address that clients use in its place.
    fn substitute(&self, node: i32, actual: Address) -> Address;
}

/// Returns a reply with its addresses replaced.
pub type Rewrite = fn(frame: &[u8], version: i16, book: &dyn AddressBook) -> anyhow::Result<Vec<u8>>;

/// How to rewrite the replies of an API, if they hold addresses. Produce has more done to it, and
/// takes [`Addressed`] directly.
pub fn rewriter(key: ApiKey) -> Option<Rewrite> {
    match key {
        ApiKey::Metadata => Some(rewrite_metadata),
        ApiKey::FindCoordinator => Some(rewrite::<FindCoordinatorResponse>),
        ApiKey::DescribeCluster => Some(rewrite::<DescribeClusterResponse>),
        ApiKey::ShareFetch => Some(rewrite::<ShareFetchResponse>),
        ApiKey::ShareAcknowledge => Some(rewrite::<ShareAcknowledgeResponse>),
        _ => None,
    }
}

pub trait Addressed {
    fn readdress(&mut self, book: &dyn AddressBook);
}

fn rewrite<M>(frame: &[u8], version: i16, book: &dyn AddressBook) -> anyhow::Result<Vec<u8>>
where
    M: Addressed + Decodable + Encodable + HeaderVersion,
{
    let mut reply = Reply::<M>::decode(frame, version)?;
    reply.body.readdress(book);
    reply.encode()
}

/// The brokers come first, so the topics behind them, which can be megabytes, are copied undecoded.
fn rewrite_metadata(frame: &[u8], version: i16, book: &dyn AddressBook) -> anyhow::Result<Vec<u8>> {
    let (brokers, mut rest) = seek_metadata_brokers(frame, version)?;
    let mut out = Vec::with_capacity(frame.len());
    out.extend_from_slice(&frame[..frame.len() - rest.len()]);
    for _ in 0..brokers {
        let mut broker = MetadataResponseBroker::decode(&mut rest, version)?;
        replace(book, broker.node_id, &mut broker.host, &mut broker.port);
        broker.encode(&mut out, version)?;
    }
    out.extend_from_slice(rest);
    let frame_bytes = out.len();
    frame::set_size(&mut out, frame_bytes);
    Ok(out)
}

fn seek_metadata_brokers(frame: &[u8], version: i16) -> cursor::Result<(usize, &[u8])> {
    let mut cursor = Cursor::new(frame).flexible(version >= 9);
    cursor.take(REPLY_START_BYTES)?;
    cursor.skip_tags()?;
    if version >= 3 {
        let _throttle_time = cursor.i32()?;
    }
    Ok((cursor.count()?, cursor.rest()))
}

fn replace(book: &dyn AddressBook, BrokerId(node): BrokerId, host: &mut StrBytes, port: &mut i32) {
    // A failed look-up, or a field that this version does not have.
    if host.is_empty() {
        return;
    }
    let actual = Address { host: host.to_string(), port: u16::try_from(*port).unwrap_or(0) };
    let substitute = book.substitute(node, actual);
    (*host, *port) = (StrBytes::from_string(substitute.host), substitute.port.into());
}

macro_rules! addresses_in {
    ($($message:ident . $list:ident [$id:ident]),*) => {$(
        impl Addressed for $message {
            fn readdress(&mut self, book: &dyn AddressBook) {
                for node in &mut self.$list {
                    replace(book, node.$id, &mut node.host, &mut node.port);
                }
            }
        }
    )*};
}

addresses_in!(
    DescribeClusterResponse.brokers[broker_id],
    ProduceResponse.node_endpoints[node_id],
    ShareFetchResponse.node_endpoints[node_id],
    ShareAcknowledgeResponse.node_endpoints[node_id]
);

impl Addressed for FindCoordinatorResponse {
    fn readdress(&mut self, book: &dyn AddressBook) {
        replace(book, self.node_id, &mut self.host, &mut self.port);
        for node in &mut self.coordinators {
            replace(book, node.node_id, &mut node.host, &mut node.port);
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;

    use super::*;

    struct Proxy;

    impl AddressBook for Proxy {
        fn substitute(&self, node: i32, actual: Address) -> Address {
            assert_eq!(actual, Address { host: "broker".into(), port: 9092 });
            Address { host: "proxy.example.com".into(), port: 19093 + node as u16 }
        }
    }

    /// Rewriting `message(broker's address)` must give exactly `message(proxy's address)`.
    fn assert_rewritten<M: Decodable + Encodable + HeaderVersion>(
        key: ApiKey,
        message: impl Fn(StrBytes, i32, i16) -> M,
    ) {
        for version in key.valid_versions().min..=key.valid_versions().max {
            let frame = |host: &'static str, port| {
                Reply::new(7, version, message(host.into(), port, version)).encode().unwrap()
            };
            let rewritten = rewriter(key).unwrap()(&frame("broker", 9092), version, &Proxy).unwrap();
            assert_eq!(rewritten, frame("proxy.example.com", 19095), "{key:?} v{version}");
        }
    }

    macro_rules! node {
        ($type:path, $host:expr, $port:expr) => {
            <$type>::default().with_node_id(BrokerId(2)).with_host($host).with_port($port)
        };
    }

    #[test]
    fn metadata_keeps_its_topics_and_unknown_tags() {
        assert_rewritten(ApiKey::Metadata, |host, port, _| {
            let topic = metadata_response::MetadataResponseTopic::default().with_name(Some(TopicName("orders".into())));
            let broker = node!(MetadataResponseBroker, host, port).with_unknown_tagged_field(9, "new".into());
            MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![topic])
        });
    }

    #[test]
    fn a_failed_coordinator_look_up_is_left_alone() {
        assert_rewritten(ApiKey::FindCoordinator, |host, port, version| {
            use find_coordinator_response::Coordinator;
            if version < 4 {
                return node!(FindCoordinatorResponse, host, port);
            }
            let failed = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1).with_error_code(15);
            FindCoordinatorResponse::default().with_coordinators(vec![node!(Coordinator, host, port), failed])
        });
    }

    #[test]
    fn cluster_descriptions_and_share_replies_are_rewritten() {
        assert_rewritten(ApiKey::DescribeCluster, |host, port, _| {
            let broker = describe_cluster_response::DescribeClusterBroker::default().with_broker_id(BrokerId(2));
            DescribeClusterResponse::default().with_brokers(vec![broker.with_host(host).with_port(port)])
        });
        assert_rewritten(ApiKey::ShareFetch, |host, port, _| {
            ShareFetchResponse::default().with_node_endpoints(vec![node!(
                share_fetch_response::NodeEndpoint,
                host,
                port
            )])
        });
        assert_rewritten(ApiKey::ShareAcknowledge, |host, port, _| {
            let endpoint = node!(share_acknowledge_response::NodeEndpoint, host, port);
            ShareAcknowledgeResponse::default().with_node_endpoints(vec![endpoint])
        });
    }
}
