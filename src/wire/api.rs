//! Which APIs and versions pass, and the ApiVersions replies that say so.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use super::batch;
use super::frame::{self, REPLY_START_BYTES, Reply};

/// What stands behind the proxy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Upstream {
    #[default]
    Kafka,
    /// librdkafka's in-process cluster, which the demo runs on.
    Mock,
}

impl Upstream {
    /// The newest version of an API that may pass, or `None` if none may.
    pub fn newest_version(self, key: ApiKey) -> Option<i16> {
        Some(match (key, self) {
            // It wraps a request that the proxy would not see.
            (ApiKey::Envelope, _) => return None,
            // From v16 a reply can end in broker addresses, and rewriting those would change a size
            // that was streamed out long before. Consumers ask for metadata instead.
            (ApiKey::Fetch, _) => 15,
            // The mock's replies to later versions are malformed.
            (ApiKey::ApiVersions | ApiKey::LeaveGroup, Self::Mock) => 2,
            (ApiKey::SyncGroup, Self::Mock) => 3,
            (ApiKey::JoinGroup, Self::Mock) => 5,
            (ApiKey::Metadata, Self::Mock) => 8,
            _ => key.valid_versions().max,
        })
    }

    /// What stands in for a partition's records when they are withheld. A broker never answers null,
    /// and the mock crashes on zero bytes.
    pub fn stand_in(self, records: Option<&[u8]>) -> &'static [u8] {
        match self {
            Self::Mock => &[0],
            Self::Kafka if records.is_some_and(batch::claims_transaction) => batch::VOID_TRANSACTIONAL.as_flattened(),
            Self::Kafka => &[],
        }
    }

    /// Unlike a real broker, the mock answers a Produce with acks=0.
    pub fn answers_acks_0(self) -> bool {
        self == Self::Mock
    }

    /// The API of a request that may pass. A client can ignore what it was offered, so every request
    /// is held to the same table.
    pub fn admit(self, key: i16, version: i16) -> Result<ApiKey, Unsupported> {
        let known = ApiKey::try_from(key).ok().and_then(|key| Some((key, self.newest_version(key)?)));
        match known {
            None => Err(Unsupported::Api(key)),
            Some((key, newest)) if (0..=newest).contains(&version) => Ok(key),
            Some((key, _)) => Err(Unsupported::Version(key, version)),
        }
    }

    /// Narrows a broker's ApiVersions reply to what may pass. Minimums stay as they are: librdkafka
    /// turns off compression when an old version that it never sends is missing.
    pub fn clamp_offer(self, frame: &[u8], version: i16) -> anyhow::Result<Vec<u8>> {
        let too_new = ResponseError::UnsupportedVersion.code().to_be_bytes();
        let is_fallback = frame.get(REPLY_START_BYTES..).is_some_and(|body| body.starts_with(&too_new));
        let mut reply = Reply::<ApiVersionsResponse>::decode(frame, if is_fallback { 0 } else { version })?;
        reply.body.api_keys.retain_mut(|api| {
            let newest = ApiKey::try_from(api.api_key).ok().and_then(|key| self.newest_version(key));
            api.max_version = api.max_version.min(newest.unwrap_or(-1));
            api.min_version <= api.max_version
        });
        reply.encode()
    }

    /// The reply to an ApiVersions request that is too new. It tells the client which one to send.
    pub fn fallback_offer(self, correlation_id: i32) -> anyhow::Result<Vec<u8>> {
        let own_range = ApiVersion::default()
            .with_api_key(ApiKey::ApiVersions as i16)
            .with_max_version(self.newest_version(ApiKey::ApiVersions).unwrap_or_default());
        let body = ApiVersionsResponse::default()
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(vec![own_range]);
        Reply::new(correlation_id, 0, body).encode()
    }
}

/// The name that a client library gives itself in ApiVersions v3 and later.
pub fn software_name(frame: &[u8], version: i16) -> Option<&[u8]> {
    frame::open_request(frame, ApiKey::ApiVersions, version).ok().filter(|_| version >= 3)?.1.string().ok()?
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("API key {0} is not supported")]
    Api(i16),
    #[error("{0:?} v{1} is not supported")]
    Version(ApiKey, i16),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clamped(error_code: i16, sent_as: i16, asked_as: i16, offer: &[(i16, i16, i16)]) -> Vec<(i16, i16, i16)> {
        let api =
            |&(key, min, max)| ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
        let body =
            ApiVersionsResponse::default().with_error_code(error_code).with_api_keys(offer.iter().map(api).collect());
        let frame = Upstream::Kafka.clamp_offer(&Reply::new(1, sent_as, body).encode().unwrap(), asked_as).unwrap();
        let apis = Reply::<ApiVersionsResponse>::decode(&frame, sent_as).unwrap().body.api_keys;
        apis.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect()
    }

    #[test]
    fn an_offer_keeps_its_minimums_and_loses_what_cannot_be_read() {
        let offer = [(0, 0, 99), (1, 4, 18), (3, 0, 99), (10, 0, 2), (58, 0, 0), (60, 50, 99), (999, 0, 1)];
        assert_eq!(clamped(0, 3, 3, &offer), [(0, 0, 13), (1, 4, 15), (3, 0, 13), (10, 0, 2)]);
    }

    #[test]
    fn a_brokers_fallback_is_read_as_v0() {
        assert_eq!(clamped(35, 0, 5, &[(18, 0, 4)]), [(18, 0, 4)]);
    }

    /// Fails when `kafka-protocol` is updated: review what is new for records and broker addresses.
    #[test]
    fn only_reviewed_apis_pass() {
        assert_eq!(ApiKey::iter().map(|key| key as i16).max(), Some(94));
        for (key, newest) in [(0, 13), (1, 15), (3, 13), (10, 6), (18, 5), (60, 2), (78, 2), (79, 2)] {
            assert!(Upstream::Kafka.admit(key, newest).is_ok());
            assert!(Upstream::Kafka.admit(key, newest + 1).is_err());
            assert!(Upstream::Kafka.admit(key, -1).is_err());
        }
    }
}
