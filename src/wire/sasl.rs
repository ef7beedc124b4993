//! Follows a client's SASL login as it passes. The broker decides; the proxy only learns when it has
//! said yes, and to whom. Tokens are secrets, so nothing is kept of them but the name.

use base64::Engine;
use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeResponse};
use strum::VariantNames;

use super::cursor::{Malformed, require};
use super::frame::{self, Reply, RequestStart, SIZE_BYTES};

const NAME_CHARS_MAX: usize = 256;

/// Those whose end can be seen. The others, such as GSSAPI, tie a login to the broker's host name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum Mechanism {
    #[strum(serialize = "PLAIN")]
    Plain,
    #[strum(serialize = "SCRAM-SHA-256")]
    ScramSha256,
    #[strum(serialize = "SCRAM-SHA-512")]
    ScramSha512,
    #[strum(serialize = "OAUTHBEARER")]
    OAuthBearer,
}

#[derive(Debug, Default)]
pub struct Login {
    exchange: Option<Exchange>,
    /// Set by the first login that succeeds. The broker lets no later one change the principal.
    name: Option<String>,
}

#[derive(Debug)]
struct Exchange {
    mechanism: Mechanism,
    /// After handshake v0, tokens travel as frames with no header.
    is_bare: bool,
    is_agreed: bool,
    claimed_name: Option<String>,
}

pub enum Handshake {
    /// Send this to the broker.
    Forward(Vec<u8>),
    /// Send this to the client, whose mechanism is not supported.
    Refuse { reply: Vec<u8>, mechanism: String },
}

/// The correlation id and version of a bare token once it is wrapped.
pub const WRAPPED: (i32, i16) = (0, 0);

impl Login {
    pub fn is_complete(&self) -> bool {
        self.name.is_some()
    }

    /// Whether only tokens may come now.
    pub fn is_under_way(&self) -> bool {
        self.exchange.is_some()
    }

    pub fn expects_bare_token(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.is_bare)
    }

    /// The name that the client logged in with, if it could be seen. A broker may map it to another
    /// principal, so it is no basis for access decisions.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    /// The broker always gets v1. After v0 it would take frames for tokens until it is satisfied and
    /// for requests from then on, and a Produce could pass as a token.
    pub fn handshake(&mut self, frame: &[u8], start: RequestStart) -> anyhow::Result<Handshake> {
        let name = frame::open_request(frame, ApiKey::SaslHandshake, start.version)?.1.string()?.unwrap_or_default();
        let name = String::from_utf8_lossy(&name[..name.len().min(NAME_CHARS_MAX)]);
        let Ok(mechanism) = name.parse() else {
            let refusal = SaslHandshakeResponse::default()
                .with_error_code(ResponseError::UnsupportedSaslMechanism.code())
                .with_mechanisms(Mechanism::VARIANTS.iter().map(|&name| name.into()).collect());
            return Ok(Handshake::Refuse {
                reply: Reply::new(start.correlation_id, 0, refusal).encode()?,
                mechanism: name.into(),
            });
        };
        self.exchange = Some(Exchange { mechanism, is_bare: start.version == 0, is_agreed: false, claimed_name: None });
        let mut as_v1 = frame.to_vec();
        (&mut as_v1[SIZE_BYTES + 2..]).put_i16(1);
        Ok(Handshake::Forward(as_v1))
    }

    /// Takes a SaslAuthenticate request.
    pub fn token(&mut self, frame: &[u8], version: i16) -> Result<(), Malformed> {
        let (_, mut body) = frame::open_request(frame, ApiKey::SaslAuthenticate, version)?;
        let token = body.bytes()?.unwrap_or_default();
        body.skip_tags()?;
        require(body.rest().is_empty(), "bytes follow the request")?;
        if let Some(exchange @ Exchange { claimed_name: None, .. }) = &mut self.exchange {
            let name = claimed_name(exchange.mechanism, &String::from_utf8_lossy(token)).unwrap_or_default();
            exchange.claimed_name = Some(name.chars().take(NAME_CHARS_MAX).collect());
        }
        Ok(())
    }

    /// Takes a bare token, and returns it as a SaslAuthenticate request.
    pub fn bare_token(&mut self, frame: &[u8]) -> anyhow::Result<Vec<u8>> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(frame[SIZE_BYTES..].to_vec().into());
        let wrapped = frame::encode_request(&request, WRAPPED.1, WRAPPED.0)?;
        self.token(&wrapped, WRAPPED.1)?;
        Ok(wrapped)
    }

    /// Takes the broker's reply to the last step. Returns what the client gets, if not that reply.
    pub fn reply(&mut self, frame: &[u8], version: i16) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(mut exchange) = self.exchange.take() else { return Ok(None) };
        if !exchange.is_agreed {
            exchange.is_agreed = Reply::<SaslHandshakeResponse>::decode(frame, version)?.body.error_code == 0;
            self.exchange = exchange.is_agreed.then_some(exchange);
            return Ok(None);
        }
        let reply = Reply::<SaslAuthenticateResponse>::decode(frame, version)?.body;
        if reply.error_code != 0 {
            // With bare tokens a failure has no frame. The broker closes the connection.
            return Ok(exchange.is_bare.then(Vec::new));
        }
        let bare =
            exchange.is_bare.then(|| [&(reply.auth_bytes.len() as i32).to_be_bytes()[..], &reply.auth_bytes].concat());
        if exchange.mechanism.is_complete(&reply.auth_bytes) {
            self.name.get_or_insert(exchange.claimed_name.unwrap_or_default());
        } else {
            self.exchange = Some(exchange);
        }
        Ok(bare)
    }
}

impl Mechanism {
    /// Whether a reply without an error is the last. A refused OAUTHBEARER token gets one too, with
    /// the complaint as its content.
    pub fn is_complete(self, challenge: &[u8]) -> bool {
        match self {
            Self::Plain => true,
            Self::ScramSha256 | Self::ScramSha512 => challenge.starts_with(b"v="),
            Self::OAuthBearer => challenge.is_empty(),
        }
    }
}

fn claimed_name(mechanism: Mechanism, first_token: &str) -> Option<String> {
    match mechanism {
        // Without all three parts, the second could be the password.
        Mechanism::Plain => {
            <[&str; 3]>::try_from(first_token.splitn(4, '\0').collect::<Vec<_>>()).ok().map(|parts| parts[1].to_owned())
        }
        Mechanism::ScramSha256 | Mechanism::ScramSha512 => {
            let name = first_token.split(',').skip(2).find_map(|attribute| attribute.strip_prefix("n="))?;
            Some(name.replace("=2C", ",").replace("=3D", "="))
        }
        Mechanism::OAuthBearer => {
            let jwt = first_token.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
            let claims =
                base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?.trim_end_matches('=')).ok()?;
            Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["sub"].as_str()?.to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::SaslHandshakeRequest;

    use super::*;

    fn shake_hands(login: &mut Login, mechanism: &'static str, version: i16, error_code: i16) {
        let request =
            frame::encode_request(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()), version, 1)
                .unwrap();
        let Handshake::Forward(sent) = login.handshake(&request, RequestStart::read(&request).unwrap()).unwrap() else {
            panic!("refused")
        };
        assert_eq!(RequestStart::read(&sent).unwrap().version, 1);
        let reply = Reply::new(1, 1, SaslHandshakeResponse::default().with_error_code(error_code)).encode().unwrap();
        assert_eq!(login.reply(&reply, version).unwrap(), None);
    }

    fn step(login: &mut Login, token: &str, error_code: i16, challenge: &'static str) -> Option<Vec<u8>> {
        login.bare_token(&[&[0; 4], token.as_bytes()].concat()).unwrap();
        let reply = SaslAuthenticateResponse::default().with_error_code(error_code).with_auth_bytes(challenge.into());
        login.reply(&Reply::new(0, 0, reply).encode().unwrap(), 0).unwrap()
    }

    #[test]
    fn a_login_is_complete_only_when_the_broker_has_said_yes() {
        let bearer = "n,,\x01auth=Bearer e30.eyJzdWIiOiJhbGljZSJ9.\x01\x01";
        let cases: [(_, &[_], _); 6] = [
            ("PLAIN", &[("\0alice\0pw", 0, "")], Some("alice")),
            ("PLAIN", &[("\0alice\0pw", 58, "")], None),
            ("SCRAM-SHA-512", &[("n,,n=a=2Cb=3D,r=x", 0, "r=xy,s=s,i=1"), ("c=biws,n=eve", 0, "v=z")], Some("a,b=")),
            ("SCRAM-SHA-256", &[("n,,n=alice,r=x", 0, "r=xy,s=s,i=1"), ("c=biws", 58, "")], None),
            ("OAUTHBEARER", &[(bearer, 0, "")], Some("alice")),
            ("OAUTHBEARER", &[(bearer, 0, r#"{"status":"invalid_token"}"#), ("\x01", 58, "")], None),
        ];
        for (mechanism, steps, name) in cases {
            let mut login = Login::default();
            shake_hands(&mut login, mechanism, 1, 0);
            for &(token, error_code, challenge) in steps {
                assert!(login.is_under_way() && !login.is_complete());
                assert_eq!(step(&mut login, token, error_code, challenge), None);
            }
            assert_eq!((login.is_under_way(), login.is_complete(), login.name()), (false, name.is_some(), name));
        }
    }

    #[test]
    fn bare_tokens_start_with_the_brokers_consent_and_end_with_the_login() {
        let mut login = Login::default();
        shake_hands(&mut login, "PLAIN", 0, 34);
        assert!(!login.expects_bare_token());
        shake_hands(&mut login, "SCRAM-SHA-256", 0, 0);
        assert_eq!(step(&mut login, "n,,n=alice,r=x", 0, "r=y").unwrap(), b"\0\0\0\x03r=y");
        assert!(login.expects_bare_token());
        assert_eq!(step(&mut login, "c=biws", 0, "v=z").unwrap(), b"\0\0\0\x03v=z");
        assert!(!login.expects_bare_token());
    }
}
