//! A scripted Confluent registry, for what a real one cannot be made to do: fail, hang, count its
//! requests, or hold a schema that it would not accept today.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub struct Scripted {
    pub url: String,
    script: Arc<Mutex<Script>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct Script {
    /// Each id is one more than its place here, and is version 1 of its subject.
    pub schemas: Vec<Held>,
    pub fault: Option<Fault>,
    /// The `Authorization` header that it demands.
    pub authorization: Option<&'static str>,
    /// What it grants at `token`, as an OAuth server.
    pub token: Option<String>,
    pub requests: Vec<String>,
}

pub struct Held {
    pub subject: String,
    pub document: Value,
    pub deleted: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16),
    /// A 200 that is a web page, as from a login portal.
    Portal,
    Hang,
}

impl Scripted {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, script) =
            (format!("http://{}/api/", listener.local_addr().unwrap()), Arc::new(Mutex::new(Script::default())));
        let shared = script.clone();
        let router = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
            let answer = shared.lock().unwrap().answer(&uri, &headers);
            if let Some(answer) = answer { answer } else { std::future::pending().await }
        });
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { url, script, _runtime: runtime }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Returns the new id.
    pub fn hold(&self, subject: &str, document: Value) -> i32 {
        let schemas = &mut self.script().schemas;
        schemas.push(Held { subject: subject.into(), document, deleted: false });
        schemas.len() as i32
    }
}

impl Script {
    fn answer(&mut self, uri: &Uri, headers: &HeaderMap) -> Option<Response> {
        self.requests.push(uri.to_string());
        match self.fault {
            Some(Fault::Hang) => return None,
            Some(Fault::Portal) => return Some("<html>Please log in</html>".into_response()),
            Some(Fault::Status(status)) => return Some(StatusCode::from_u16(status).unwrap().into_response()),
            None if headers.get("authorization").map(|value| value.to_str().unwrap()) != self.authorization => {
                return Some(StatusCode::UNAUTHORIZED.into_response());
            }
            None => {}
        }
        let is_listed = |held: &&Held| !held.deleted || uri.query() == Some("deleted=true");
        let by_id = |id: &str| self.schemas.get(id.parse::<usize>().ok()?.checked_sub(1)?);
        let found = match uri.path().split('/').collect::<Vec<_>>()[1..] {
            ["api", "token"] => Some(json!({"access_token": self.token, "expires_in": "3600"})),
            ["api", "schemas", "ids", id] => by_id(id).map(|held| held.document.clone()),
            ["api", "schemas", "ids", id, "versions"] => by_id(id).map(|held| {
                Some(held)
                    .into_iter()
                    .filter(is_listed)
                    .map(|held| json!({"subject": held.subject, "version": 1}))
                    .collect()
            }),
            ["api", "subjects", subject, "versions", "1"] => self
                .schemas
                .iter()
                .filter(is_listed)
                .find(|held| held.subject.replace('/', "%2F") == subject)
                .map(|held| held.document.clone()),
            _ => None,
        };
        Some(
            found
                .map(Json)
                .ok_or((StatusCode::NOT_FOUND, Json(json!({"error_code": 40403, "message": "Schema not found"}))))
                .into_response(),
        )
    }
}
