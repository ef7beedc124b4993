//! A certificate authority in a temporary directory.

use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::{ClientConnection, StreamOwned};
use schemagate::kafka::tls::{self, Identity};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Its certificate is `ca.pem`.
pub struct Pki {
    directory: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".into(), "*.kafka.test".into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "lab");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Pki {
    pub fn new() -> Self {
        let mut authority = params("authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let pki = Self { directory: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), issuer };
        std::fs::write(pki.path("ca.pem"), pki.issuer.pem()).unwrap();
        pki
    }

    pub fn path(&self, file: &str) -> String {
        self.directory.path().join(file).display().to_string()
    }

    /// Writes `NAME.pem`, with the key and the certificate of `CN=NAME,O=lab`, and `NAME.key`.
    pub fn issue(&self, name: &str) {
        self.issue_as(name, name);
    }

    pub fn issue_as(&self, file: &str, name: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name).signed_by(&key, &self.issuer).unwrap();
        std::fs::write(self.path(&format!("{file}.key")), key.serialize_pem()).unwrap();
        std::fs::write(self.path(&format!("{file}.new")), key.serialize_pem() + &certificate.pem()).unwrap();
        std::fs::rename(self.path(&format!("{file}.new")), self.path(&format!("{file}.pem"))).unwrap();
    }

    /// The settings that name a certificate.
    pub fn pair(&self, name: &str) -> Value {
        let both = self.path(&format!("{name}.pem"));
        json!({"cert": both, "key": both})
    }

    /// What a Java client needs to trust it.
    pub fn java_trust(&self) -> [String; 2] {
        ["ssl.truststore.type=PEM".into(), format!("ssl.truststore.location={}", self.path("ca.pem"))]
    }

    /// Starts TLS, with the certificate of `identity` if there is one.
    pub fn secure(
        &self,
        socket: TcpStream,
        server_name: &str,
        identity: Option<&str>,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        let pem = identity.map(|name| std::fs::read_to_string(self.path(&format!("{name}.pem"))).unwrap());
        let identity = pem.map(|pem| Identity::from_pem(&pem, &pem).unwrap());
        let config = tls::client(tls::authorities(Some(&self.issuer.pem())).unwrap(), identity).unwrap();
        StreamOwned::new(ClientConnection::new(config, server_name.to_owned().try_into().unwrap()).unwrap(), socket)
    }
}
