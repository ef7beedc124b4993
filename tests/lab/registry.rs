//! A scripted registry, for servers that cannot be run here and for what a real one cannot be made to
//! do: fail, hang, count its requests, or hold a schema that it would not accept today.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

pub struct Scripted {
    pub url: String,
    script: Arc<Mutex<Script>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct Script {
    /// Each id is one more than its place among its context's, and each version among its subject's.
    pub schemas: Vec<Held>,
    pub flavour: Flavour,
    pub fault: Option<Fault>,
    /// The `Authorization` header that it demands.
    pub authorization: Option<&'static str>,
    /// What it grants at `token`, as an OAuth server.
    pub token: Option<String>,
    pub requests: Vec<String>,
    pub last_headers: HeaderMap,
}

pub struct Held {
    pub subject: String,
    pub document: Value,
    pub deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flavour {
    /// An id's GUID is that number.
    #[default]
    Confluent,
    /// It has no GUIDs and no contexts, and lists no versions for an id that it does not know.
    Karapace,
    /// It has no GUIDs.
    Redpanda,
    /// Apicurio's own API, at `v3`. A global id is 100 more than its content id.
    Apicurio3,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16),
    /// A status and a body.
    Reply(u16, &'static str),
    /// One 429, which asks for a pause of so many seconds.
    Throttle(u32),
    /// A 200 that is a web page, as from a login portal.
    Portal,
    Hang,
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl Scripted {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    pub fn start_with(tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http{}://{}/api/", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let script = Arc::new(Mutex::new(Script::default()));
        let shared = script.clone();
        let router = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
            let answer = shared.lock().unwrap().answer(&uri, headers);
            if let Some(answer) = answer { answer } else { std::future::pending().await }
        });
        match tls {
            Some(tls) => runtime.spawn(async { axum::serve(TlsListener(listener, tls.into()), router).await }),
            None => runtime.spawn(async { axum::serve(listener, router).await }),
        };
        Self { url, script, _runtime: runtime }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Returns the new id.
    pub fn hold(&self, subject: &str, document: Value) -> i32 {
        let mut script = self.script();
        script.schemas.push(Held { subject: subject.into(), document, deleted: false });
        script.in_context(context_of(subject)).count() as i32
    }
}

/// As in `:.eu:`, or empty.
fn context_of(subject: &str) -> &str {
    &subject[..subject.rfind(':').map_or(0, |colon| colon + 1)]
}

impl Script {
    fn answer(&mut self, uri: &Uri, headers: HeaderMap) -> Option<Response> {
        self.requests.push(uri.to_string());
        self.last_headers = headers;
        let status = |code| StatusCode::from_u16(code).unwrap();
        match self.fault {
            Some(Fault::Hang) => return None,
            Some(Fault::Portal) => return Some("<html>Please log in</html>".into_response()),
            Some(Fault::Status(code)) => return Some(status(code).into_response()),
            Some(Fault::Reply(code, body)) => return Some((status(code), body).into_response()),
            Some(Fault::Throttle(seconds)) => {
                self.fault = None;
                return Some((status(429), [("retry-after", seconds.to_string())]).into_response());
            }
            None if self.last_headers.get("authorization").map(|value| value.to_str().unwrap())
                != self.authorization =>
            {
                return Some(StatusCode::UNAUTHORIZED.into_response());
            }
            None => {}
        }
        let path: Vec<_> = uri.path().split('/').skip(1).map(|segment| segment.replace("%2F", "/")).collect();
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let Query(query) = Query::try_from_uri(uri).unwrap();
        let (found, failure) = match path[..] {
            ["api", "token"] => {
                (Some(Json(json!({"access_token": self.token, "expires_in": "3600"})).into_response()), json!({}))
            }
            ["api", "v3", ref rest @ ..] if self.flavour == Flavour::Apicurio3 => {
                (self.as_apicurio(rest, &query), json!({"status": 404, "name": "ArtifactNotFoundException"}))
            }
            ["api", "schemas", "guids", ..] if self.flavour != Flavour::Confluent => (None, json!({"error_code": 404})),
            _ => (
                self.as_confluent(&path, &query).map(|found| Json(found).into_response()),
                json!({"error_code": 40403}),
            ),
        };
        Some(found.unwrap_or_else(|| (StatusCode::NOT_FOUND, Json(failure)).into_response()))
    }

    fn as_confluent(&self, path: &[&str], query: &HashMap<String, String>) -> Option<Value> {
        let is_listed = |held: &Held| !held.deleted || query.contains_key("deleted");
        let context = query
            .get("subject")
            .filter(|_| self.flavour != Flavour::Karapace)
            .map_or("", |subject| context_of(subject));
        let by_id = |id: &str| self.in_context(context).nth(id.parse::<usize>().ok()?.checked_sub(1)?);
        match *path {
            ["api", "schemas", "types"] => Some(json!(["JSON", "PROTOBUF", "AVRO"])),
            ["api", "schemas", "guids", guid, "ids"] => {
                let id = Uuid::parse_str(guid).ok()?.as_u128();
                by_id(&id.to_string()).map(|_| json!([{"context": ".other", "id": 999}, {"context": ".", "id": id}]))
            }
            ["api", "schemas", "ids", id] => by_id(id).map(|held| held.document.clone()),
            ["api", "schemas", "ids", id, "versions"] => {
                let Some(held) = by_id(id) else { return (self.flavour == Flavour::Karapace).then(|| json!([])) };
                let listed =
                    self.versions(&held.subject).filter(|(_, other)| std::ptr::eq(*other, held) && is_listed(held));
                Some(listed.map(|(version, _)| json!({"subject": held.subject, "version": version})).collect())
            }
            ["api", "subjects", subject, "versions"] => {
                let listed: Vec<_> =
                    self.versions(subject).filter(|(_, held)| is_listed(held)).map(|(number, _)| number).collect();
                (!listed.is_empty()).then(|| json!(listed))
            }
            ["api", "subjects", subject, "versions", number] => {
                let (_, held) =
                    self.versions(subject).find(|(version, held)| version.to_string() == number && is_listed(held))?;
                Some(held.document.clone())
            }
            _ => None,
        }
    }

    /// Only the default group, and one version to a page.
    fn as_apicurio(&self, path: &[&str], query: &HashMap<String, String>) -> Option<Response> {
        let described = |artifact: &str| -> Vec<_> {
            let held = (1..).zip(&self.schemas).filter(|(_, held)| held.subject == artifact);
            let describe = |(version, (id, held)): (i32, (i32, &Held))| {
                let state = if held.deleted { "DISABLED" } else { "ENABLED" };
                json!({"version": version.to_string(), "contentId": id, "globalId": id + 100, "artifactType": "AVRO", "state": state})
            };
            (1..).zip(held).map(describe).collect()
        };
        let found = match *path {
            ["ids", kind, id, ref rest @ ..] => {
                let first = if kind == "globalIds" { 101 } else { 1 };
                let document = &self.schemas.get(id.parse::<usize>().ok()?.checked_sub(first)?)?.document;
                if rest.is_empty() {
                    return Some(document["schema"].as_str()?.to_owned().into_response());
                }
                document.get("references").cloned().unwrap_or(json!([]))
            }
            ["groups", "default", "artifacts", artifact, "versions"] => {
                let all = described(artifact);
                json!({"count": all.len(), "versions": [all.get(query["offset"].parse::<usize>().ok()?)?]})
            }
            ["groups", "default", "artifacts", artifact, "versions", version] => {
                described(artifact).into_iter().find(|described| described["version"] == version)?
            }
            _ => return None,
        };
        Some(Json(found).into_response())
    }

    fn in_context(&self, context: &str) -> impl Iterator<Item = &Held> {
        self.schemas.iter().filter(move |held| context_of(&held.subject) == context)
    }

    fn versions(&self, subject: &str) -> impl Iterator<Item = (i32, &Held)> {
        (1..).zip(self.schemas.iter().filter(move |held| held.subject == subject))
    }
}
