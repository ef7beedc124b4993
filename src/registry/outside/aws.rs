//! Signature Version 4, with credentials from the environment, a profile, a web identity or the host's role.

use axum::http;
use bytes::Bytes;
use reqsign::aws::{self, PayloadHash};
use reqsign::{Context, Error, FileRead, HttpSend, OsEnv, RustCryptoProvider};
use sha2::{Digest, Sha256};

pub struct Signer(aws::DefaultSigner);

/// What the search for credentials reads with.
#[derive(Debug, Clone)]
struct Io(reqwest::Client);

impl Signer {
    pub fn new(region: &str, client: reqwest::Client) -> Self {
        let io = Io(client);
        let context = Context::new().with_env(OsEnv).with_crypto(RustCryptoProvider::new());
        Self(aws::default_signer(context.with_file_read(io.clone()).with_http_send(io), "glue", region))
    }

    pub async fn sign(&self, request: &mut reqwest::Request) -> anyhow::Result<()> {
        let (mut head, ()) =
            http::Request::builder().method(request.method()).uri(request.url().as_str()).body(())?.into_parts();
        head.headers = std::mem::take(request.headers_mut());
        // Without this the body is left unsigned, which only S3 accepts.
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        head.extensions.insert(PayloadHash::new(hex::encode(Sha256::digest(body)))?);
        self.0.sign(&mut head, None).await?;
        *request.headers_mut() = head.headers;
        Ok(())
    }
}

impl FileRead for Io {
    async fn file_read(&self, path: &str) -> reqsign::Result<Vec<u8>> {
        Ok(tokio::task::block_in_place(|| std::fs::read(path))?)
    }
}

impl HttpSend for Io {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign::Result<http::Response<Bytes>> {
        let exchange = async {
            let reply = self.0.execute(request.try_into()?).await?;
            let (status, headers) = (reply.status(), reply.headers().clone());
            let mut response = http::Response::new(reply.bytes().await?);
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        };
        // The URL can hold a token.
        exchange.await.map_err(|error: reqwest::Error| Error::unexpected(error.without_url().to_string()))
    }
}
