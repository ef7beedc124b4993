//! TLS for both legs, from certificates that were already read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode};
use x509_cert::name::Name;
use x509_cert::{Certificate, Version};

/// A certificate with its chain and its key.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    pub about: About,
}

pub struct About {
    /// As in RFC 2253, which is how Kafka makes a principal of it.
    pub subject: String,
    /// Since 1970.
    pub expires: Duration,
}

/// How to reach brokers. Each identity has a session cache of its own, or one could resume another's session.
pub struct BrokerTls {
    pub anonymous: Arc<ClientConfig>,
    /// For the proxy's own connections only.
    pub account: Option<Arc<ClientConfig>>,
    /// By the subject of the client's certificate. If there are any, every client needs one.
    pub identities: HashMap<String, Arc<ClientConfig>>,
}

impl Identity {
    pub fn from_pem(certificate: &str, key: &str) -> anyhow::Result<Self> {
        let chain = certificates(certificate)?;
        let key =
            PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("the key file holds no unencrypted PEM key")?;
        Ok(Self { about: About::read(&chain[0])?, chain, key })
    }
}

impl About {
    pub fn read(certificate: &CertificateDer) -> anyhow::Result<Self> {
        let certificate = Certificate::from_der(certificate)
            .map_err(|error| anyhow::anyhow!("a certificate cannot be read: {error}"))?;
        let fields = certificate.tbs_certificate();
        ensure!(
            fields.version() != Version::V1,
            "the certificate is of X.509 version 1; issue it with extensions, such as a subject alternative name"
        );
        Ok(Self { subject: principal(fields.subject()), expires: fields.validity().not_after.to_unix_duration() })
    }
}

/// A subject as Java spells it by RFC 2253: only nine attributes have names, and the rest are in hex.
fn principal(subject: &Name) -> String {
    const NAMED: [(&str, &str); 9] = [
        ("2.5.4.3", "CN"),
        ("2.5.4.6", "C"),
        ("2.5.4.7", "L"),
        ("2.5.4.8", "ST"),
        ("2.5.4.9", "STREET"),
        ("2.5.4.10", "O"),
        ("2.5.4.11", "OU"),
        ("0.9.2342.19200300.100.1.1", "UID"),
        ("0.9.2342.19200300.100.1.25", "DC"),
    ];
    let attribute = |attribute: &AttributeTypeAndValue| {
        let oid = attribute.oid.to_string();
        match (NAMED.iter().find(|(named, _)| *named == oid), str::from_utf8(attribute.value.value())) {
            (Some((_, name)), Ok(text)) => format!("{name}={}", escape(text)),
            (name, _) => format!(
                "{}=#{}",
                name.map_or(&*oid, |named| named.1),
                hex::encode(attribute.value.to_der().unwrap_or_default())
            ),
        }
    };
    let mut parts: Vec<_> =
        subject.iter_rdn().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

fn escape(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let is_special = |(at, letter): (usize, char)| ",=+<>#;\"\\".contains(letter) || !inner.contains(&at);
    text.char_indices().flat_map(|indexed| is_special(indexed).then_some('\\').into_iter().chain([indexed.1])).collect()
}

/// The authorities in a PEM file, or else the system's.
pub fn authorities(pem: Option<&str>) -> anyhow::Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(
        pem.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
    );
    ensure!(!store.is_empty(), "no certificate authority was found");
    Ok(Arc::new(store))
}

pub fn client(authorities: Arc<RootCertStore>, identity: Option<Identity>) -> anyhow::Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities);
    Ok(Arc::new(match identity {
        Some(Identity { chain, key, .. }) => builder.with_client_auth_cert(chain, key).context(MISMATCH)?,
        None => builder.with_no_client_auth(),
    }))
}

/// With `client_authorities`, every client must show a certificate.
pub fn server(identity: Identity, client_authorities: Option<Arc<RootCertStore>>) -> anyhow::Result<Arc<ServerConfig>> {
    let verifier = match client_authorities {
        Some(authorities) => WebPkiClientVerifier::builder_with_provider(authorities, provider()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(identity.chain, identity.key)
        .context(MISMATCH)?;
    // Kafka's connections last for hours, and a client that never reads, as with acks=0, would close
    // with a ticket unread and so reset the connection on its own records.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

const MISMATCH: &str = "the key and the certificate cannot be used together";

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).context("the certificate file holds no PEM certificate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_spelled_as_kafka_spells_it() {
        let subject = r"EMAIL=b@acme.com,SERIALNUMBER=42,CN=a=b,O=Acme\, Inc,C=DE".parse().unwrap();
        let expected = r"1.2.840.113549.1.9.1=#160a624061636d652e636f6d,2.5.4.5=#13023432,CN=a\=b,O=Acme\, Inc,C=DE";
        assert_eq!(principal(&subject), expected);
    }
}
