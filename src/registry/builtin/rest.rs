//! The part of Confluent's REST API that serializers and deserializers call.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use axum_extra::headers::authorization::Basic;
use axum_extra::headers::{Authorization, HeaderMapExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::entry::Content;
use super::state::{LATEST, StoredSchema, Version};
use super::{Builtin, Refusal};
use crate::registry::{Credentials, Document, Outage, Reference};
use crate::schema::framing::SchemaId;
use crate::schema::{Definition, Format, SCHEMA_BYTES_MAX, SchemaError, protobuf};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const LEVEL: &str = "NONE";
/// For `metadata`, and for `ruleSet`.
const EXTRA_BYTES_MAX: usize = 64 << 10;
/// Requests with more than this take turns, so that their bodies do not add up.
const ORDINARY_BODY_BYTES_MAX: u64 = 256 << 10;
const LARGE_BODIES_MAX: usize = 2;
const LARGE_REQUEST_TIME_MAX: Duration = Duration::from_secs(30);

type Registry = State<Arc<Builtin>>;
type Reply<T> = Result<Json<T>, Refusal>;
type Sent<T> = Result<Json<T>, JsonRejection>;

/// With `writer`, only those credentials may write.
pub fn router(registry: Arc<Builtin>, writer: Option<Credentials>) -> Router {
    let writes = Router::new()
        .route("/subjects/{subject}/versions", post(register))
        .route("/config", put(set_level))
        .route("/config/{subject}", put(set_level))
        .route_layer(middleware::from_fn_with_state(Arc::new(writer), authorize));
    let constant = |value: Value| get(async || Json(value));
    Router::new()
        .route("/", constant(json!({})))
        .route("/schemas/types", constant(json!([Format::Json, Format::Protobuf, Format::Avro])))
        .route("/contexts", constant(json!(["."])))
        .route("/mode", constant(json!({"mode": "READWRITE"})))
        .route("/associations/resources/{namespace}/{topic}", constant(json!([])))
        .route("/config", constant(json!({"compatibilityLevel": LEVEL})))
        .route("/config/{subject}", get(subject_level))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(find))
        .route("/subjects/{subject}/versions", get(version_numbers))
        .route("/subjects/{subject}/versions/{version}", get(version))
        .route("/subjects/{subject}/versions/{version}/schema", get(version_text))
        .route("/schemas/ids/{id}", get(schema))
        .route("/schemas/ids/{id}/schema", get(schema_text))
        .route("/schemas/ids/{id}/versions", get(schema_versions))
        .route("/schemas/ids/{id}/subjects", get(schema_subjects))
        .route("/schemas/guids/{guid}", get(schema_by_guid))
        .route("/schemas/guids/{guid}/ids", get(ids_of_guid))
        .merge(writes)
        .fallback(async || failure(404, "No such route."))
        .method_not_allowed_fallback(async || failure(405, "This registry does not support that method here."))
        .layer(DefaultBodyLimit::max(2 * SCHEMA_BYTES_MAX))
        .layer(middleware::from_fn_with_state(Arc::new(Semaphore::new(LARGE_BODIES_MAX)), take_turns))
        .layer(middleware::map_response(label))
        .with_state(registry)
}

/// The query parameters that have an effect. Clients send others.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    format: String,
    subject_prefix: String,
    default_to_global: String,
}

/// A [`Content`] whose free-form parts are not parsed yet, since that takes forty times their size.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Submitted {
    schema: String,
    schema_type: Option<Format>,
    references: Option<Vec<Reference>>,
    metadata: Option<Box<RawValue>>,
    rule_set: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Level {
    compatibility: Option<String>,
}

impl Submitted {
    fn into_content(self) -> Result<Content, Refusal> {
        let parse = |raw: Option<Box<RawValue>>| match raw {
            Some(raw) if raw.get().len() > EXTRA_BYTES_MAX => Err(Refusal::TooLarge),
            Some(raw) => serde_json::from_str(raw.get()).map_err(|_| Refusal::TooLarge),
            None => Ok(Value::Null),
        };
        let Self { schema, schema_type, references, metadata, rule_set } = self;
        let document = Document {
            schema,
            schema_type: schema_type.unwrap_or_default(),
            references: references.unwrap_or_default(),
        };
        Ok(Content { document, metadata: parse(metadata)?, rule_set: parse(rule_set)? })
    }
}

async fn register(State(registry): Registry, Path(subject): Path<String>, sent: Sent<Submitted>) -> Reply<Version> {
    registry.register(&subject, sent?.0.into_content()?).await.map(Json)
}

async fn find(State(registry): Registry, Path(subject): Path<String>, sent: Sent<Submitted>) -> Reply<Version> {
    registry.find(&subject, sent?.0.into_content()?).await.map(Json)
}

async fn subjects(State(registry): Registry, Query(options): Query<Options>) -> Reply<Vec<Arc<str>>> {
    registry.log.catch_up().await?;
    let prefix = options.subject_prefix.trim_start_matches(":*:");
    Ok(Json(registry.log.state().subjects().filter(|subject| subject.starts_with(prefix)).cloned().collect()))
}

async fn version_numbers(State(registry): Registry, Path(subject): Path<String>) -> Reply<Vec<i32>> {
    registry.log.catch_up().await?;
    Ok(Json(registry.log.state().versions(&subject)?.iter().map(|version| version.version).collect()))
}

async fn version(
    State(registry): Registry,
    Path((subject, version)): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Reply<Version> {
    let number = if version == "latest" { Some(LATEST) } else { version.parse().ok() };
    let number = number.filter(|&number| number >= 1 || number == LATEST).ok_or(Refusal::InvalidVersion(version))?;
    if number == LATEST || registry.log.state().version(&subject, number).is_err() {
        registry.log.catch_up().await?;
    }
    let found = registry.log.state().version(&subject, number)?;
    Ok(Json(Version { schema: formatted(&registry, found.schema, &options).await?, ..found }))
}

async fn version_text(
    registry: Registry,
    path: Path<(String, String)>,
    options: Query<Options>,
) -> Result<String, Refusal> {
    Ok(version(registry, path, options).await?.schema.content.document.schema.clone())
}

async fn schema(
    State(registry): Registry,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Reply<StoredSchema> {
    let id = schema_id(&id)?;
    let found = registry.log.stored(|state| state.schema(id)).await?.ok_or(Refusal::NoSchema)?;
    formatted(&registry, found, &options).await.map(Json)
}

async fn schema_text(registry: Registry, id: Path<String>, options: Query<Options>) -> Result<String, Refusal> {
    Ok(schema(registry, id, options).await?.content.document.schema.clone())
}

async fn schema_by_guid(
    State(registry): Registry,
    Path(guid): Path<String>,
    Query(options): Query<Options>,
) -> Reply<StoredSchema> {
    let guid = guid.parse().map_err(|_| Refusal::NoSchema)?;
    let found = registry.log.stored(|state| state.schema_by_guid(guid)).await?.ok_or(Refusal::NoSchema)?;
    formatted(&registry, found, &options).await.map(Json)
}

async fn ids_of_guid(registry: Registry, guid: Path<String>) -> Reply<Value> {
    let found = schema_by_guid(registry, guid, Query(Options::default())).await?;
    Ok(Json(json!([{"context": ".", "id": found.id}])))
}

async fn schema_versions(State(registry): Registry, Path(id): Path<String>) -> Reply<Vec<Value>> {
    let uses = registry.uses(schema_id(&id)?.into()).await?.ok_or(Refusal::NoSchema)?;
    Ok(Json(uses.iter().map(|(subject, version)| json!({"subject": subject, "version": version})).collect()))
}

async fn schema_subjects(State(registry): Registry, Path(id): Path<String>) -> Reply<Vec<Arc<str>>> {
    let uses = registry.uses(schema_id(&id)?.into()).await?.ok_or(Refusal::NoSchema)?;
    Ok(Json(uses.into_iter().map(|(subject, _)| subject).collect()))
}

async fn subject_level(Path(subject): Path<String>, Query(options): Query<Options>) -> Reply<Value> {
    let inherits = options.default_to_global.eq_ignore_ascii_case("true");
    inherits.then(|| Json(json!({"compatibilityLevel": LEVEL}))).ok_or(Refusal::NoSubjectConfig(subject))
}

/// Agreeing to another level would promise a check that is not made.
async fn set_level(sent: Sent<Level>) -> Reply<Value> {
    let is_kept = sent?.0.compatibility.is_some_and(|level| level.eq_ignore_ascii_case(LEVEL));
    is_kept.then(|| Json(json!({"compatibility": LEVEL}))).ok_or(Refusal::InvalidLevel)
}

fn schema_id(text: &str) -> Result<SchemaId, Refusal> {
    text.parse().map(SchemaId).map_err(|_| Refusal::NoSchema)
}

async fn formatted(registry: &Builtin, mut schema: StoredSchema, options: &Options) -> Result<StoredSchema, Refusal> {
    let print: fn(&Definition) -> _ = match (&*options.format, schema.content.document.schema_type) {
        ("resolved", Format::Avro) => Definition::inlined_text,
        ("serialized", Format::Protobuf) => |own| protobuf::serialized(&own.text, &own.imports),
        _ => return Ok(schema),
    };
    let text = registry.print(&schema.content.document, print).await?;
    Arc::make_mut(&mut schema.content).document.schema = text;
    Ok(schema)
}

async fn authorize(
    State(writer): State<Arc<Option<Credentials>>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if let Some(Credentials { username, password }) = &*writer {
        let given = request.headers().typed_get::<Authorization<Basic>>().ok_or(Refusal::Unauthorized)?;
        let equal = |given: &str, expected: &str| given.as_bytes().ct_eq(expected.as_bytes());
        if !bool::from(equal(given.username(), username) & equal(given.password(), password)) {
            return Err(Refusal::Unauthorized);
        }
    }
    Ok(next.run(request).await)
}

async fn take_turns(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    if request.body().size_hint().upper().is_some_and(|bytes| bytes <= ORDINARY_BODY_BYTES_MAX) {
        return next.run(request).await;
    }
    let _turn = turns.acquire().await;
    tokio::time::timeout(LARGE_REQUEST_TIME_MAX, next.run(request))
        .await
        .unwrap_or_else(|_| failure(408, "The request took too long."))
}

async fn label(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    if response.status() == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="schemagate""#));
    }
    response
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            _ => Self::InvalidSchema(SchemaError(rejection.body_text())),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self {
            Self::Unauthorized => 40101,
            Self::NoSubject(_) => 40401,
            Self::NoVersion(_) => 40402,
            Self::NoSchema => 40403,
            Self::NoSubjectConfig(_) => 40408,
            Self::InvalidSchema(_) => 42201,
            Self::InvalidVersion(_) => 42202,
            Self::InvalidLevel => 42203,
            Self::Full => 42205,
            Self::InvalidSubject => 42208,
            Self::TooLarge => 42209,
            Self::Store(Outage(ref error)) => {
                tracing::warn!(error, "the built-in registry cannot answer");
                50001
            }
        };
        failure(code, &self.to_string())
    }
}

/// The HTTP status is the first three digits of Confluent's code.
fn failure(code: u16, message: &str) -> Response {
    let status =
        StatusCode::from_u16(if code < 1000 { code } else { code / 100 }).expect("every code starts with a status");
    (status, Json(json!({"error_code": code, "message": message}))).into_response()
}
