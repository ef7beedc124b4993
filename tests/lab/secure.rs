//! A real broker with logins, certificates and ACLs.
//!
//! `alice` may do anything with `orders-*`. `bob` may only see that they exist. `schemagate` has
//! what the docs ask for. Each has the password `NAME-secret`, and a certificate.

use std::sync::LazyLock;

use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use serde_json::{Value, json};

use super::free_ports;
use super::kafka::{Cluster, Setup};
use super::pki::Pki;
use super::proxy::Proxy;

pub static SECURE: LazyLock<Secure> = LazyLock::new(Secure::start);

const USERS: [&str; 3] = ["schemagate", "alice", "bob"];
/// The session lifetime of SCRAM-SHA-256 logins.
pub const SESSION_MS: u64 = 3000;

pub struct Secure {
    pub cluster: Cluster,
    pub pki: Pki,
}

#[derive(Clone, Copy)]
pub enum Listener {
    SaslSsl = 2,
    MutualTls = 3,
    SaslPlaintext = 4,
}

impl Secure {
    fn start() -> Self {
        let (pki, first_port) = (Pki::new(), free_ports());
        ["broker", "proxy", "stranger"].iter().chain(&USERS).for_each(|name| pki.issue(name));
        let names = ["CONTROLLER", "PLAINTEXT", "SASL_SSL", "SSL", "SASL_PLAINTEXT"];
        let listeners: Vec<_> =
            names.iter().zip(first_port..).map(|(name, port)| format!("{name}://127.0.0.1:{port}")).collect();
        let passwords = USERS.map(|user| format!(r#"user_{user}="{user}-secret""#)).join(" ");
        let logins = ["sasl_ssl", "sasl_plaintext"].map(|listener| {
            let (prefix, modules) = (format!("listener.name.{listener}"), "org.apache.kafka.common.security");
            format!(
                r#"{prefix}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required {passwords};
                {prefix}.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
                {prefix}.scram-sha-256.connections.max.reauth.ms={SESSION_MS}
                {prefix}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
                {prefix}.oauthbearer.sasl.jaas.config={modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";"#
            )
        });
        let settings = format!(
            "listeners={}
            advertised.listeners={}
            {}
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
            ssl.keystore.type=PEM
            ssl.keystore.location={}
            ssl.truststore.type=PEM
            ssl.truststore.location={}
            listener.name.ssl.ssl.client.auth=required
            ssl.principal.mapping.rules=RULE:^CN=(.*?),.*$/$1/
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS",
            listeners.join(","),
            listeners[1..].join(","),
            logins.join("\n"),
            pki.path("broker.pem"),
            pki.path("ca.pem"),
        );
        let scram = |user| {
            [256, 512]
                .map(|bits| ["--add-scram".into(), format!("SCRAM-SHA-{bits}=[name={user},password={user}-secret]")])
        };
        let format_args = USERS.into_iter().flat_map(scram).flatten().collect();
        let cluster = Cluster::start(Setup { first_port, settings, format_args, ..Setup::default() });

        let (topic, group) = (2, 3);
        let (all, read, write, create, describe, describe_configs) = (2, 3, 4, 5, 8, 10);
        let own =
            [read, write, create, describe_configs].map(|operation| ("schemagate", topic, "_schemagate.", operation));
        let others =
            [("alice", topic, "orders-", all), ("alice", group, "orders-", all), ("bob", topic, "orders-", describe)];
        let guarded = [read, write, describe_configs].map(|operation| ("schemagate", topic, "orders-", operation));
        let acls = own.into_iter().chain(guarded).chain(others).map(|(user, resource, prefix, operation)| {
            let (prefixed, allow) = (4, 3);
            AclCreation::default()
                .with_principal(format!("User:{user}").into())
                .with_host("*".into())
                .with_resource_type(resource)
                .with_resource_name(prefix.into())
                .with_resource_pattern_type(prefixed)
                .with_operation(operation)
                .with_permission_type(allow)
        });
        let created = cluster.direct(1).call(&CreateAclsRequest::default().with_creations(acls.collect()), 2);
        assert!(created.results.iter().all(|result| result.error_code == 0));
        // The broker applies changes in order, so once it knows this topic it knows the ACLs.
        cluster.topic(1);
        Self { cluster, pki }
    }

    /// The changes to the config of a proxy that offers its clients what `listener` offers it.
    pub fn config(&self, listener: Listener) -> Value {
        let password =
            json!({"sasl": {"mechanism": "SCRAM-SHA-256", "username": "schemagate", "password": "schemagate-secret"}});
        let (bootstrap, trust) =
            (format!("127.0.0.1:{}", self.cluster.port(listener as i32)), json!({"ca": self.pki.path("ca.pem")}));
        let mut tls = self.pki.pair("proxy");
        match listener {
            Listener::SaslPlaintext => json!({"kafka": {"bootstrap": bootstrap, "account": password}}),
            Listener::SaslSsl => {
                json!({"kafka": {"bootstrap": bootstrap, "tls": trust, "account": password}, "listen": {"tls": tls}})
            }
            Listener::MutualTls => {
                tls["client_ca"] = self.pki.path("ca.pem").into();
                let identities = ["alice", "bob"].map(|user| {
                    let mut mapping = self.pki.pair(user);
                    mapping["client"] = format!("CN={user}, O=lab").into();
                    mapping
                });
                let account = json!({"tls": self.pki.pair("schemagate")});
                json!({"kafka": {"bootstrap": bootstrap, "tls": trust, "account": account, "identities": identities}, "listen": {"tls": tls}})
            }
        }
    }

    pub fn launch(&self, changes: Value) -> Proxy {
        Proxy::launch(&self.cluster, free_ports(), changes)
    }
}
