//! Reads in S3's replies what object_store leaves out, and turns its failures into errors for clients.

use std::sync::Arc;

use arrayd_tensor::{Error, error};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;

use super::version_token::nanoseconds;

/// An extension of a reply: when S3 sent it, by S3's clock.
#[derive(Clone)]
pub struct Sent(pub i128);

/// An extension of a page of a listing which says that more keys follow.
#[derive(Clone)]
pub struct Truncated;

/// Makes HTTP clients that add those extensions, and note the region to which S3 redirects a request.
#[derive(Clone, Debug, Default)]
pub struct Connector {
    region: Arc<Mutex<Option<String>>>,
}

impl Connector {
    pub fn named_region(&self) -> Option<String> {
        self.region.lock().clone()
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let http = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { http, region: self.region.clone() }))
    }
}

#[derive(Debug)]
struct Service {
    http: HttpClient,
    region: Arc<Mutex<Option<String>>>,
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let (mut head, mut body) = self.http.execute(request).await?.into_parts();
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        // A signature for the wrong region gets 400, and the wrong region's endpoint gives a redirect.
        if matches!(head.status.as_u16(), 301 | 307 | 400)
            && let Some(region) = header("x-amz-bucket-region").filter(|region| is_region(region))
        {
            *self.region.lock() = Some(region.into());
        }
        if let Some(date) = header("date").and_then(|date| httpdate::parse_http_date(date).ok()) {
            head.extensions.insert(Sent(nanoseconds(date)));
        }
        if is_listing && head.status.is_success() {
            // A key cannot imitate the element, since its `<` is escaped.
            let page = body.bytes().await?;
            if String::from_utf8_lossy(&page).contains("<IsTruncated>true<") {
                head.extensions.insert(Truncated);
            }
            body = page.into();
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

/// A region becomes part of a host's name, so it must not be able to name another domain.
pub fn is_region(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The HTTP status and S3's code, either of which may be empty. object_store has them only in its text.
fn status_and_code(text: &str) -> [&str; 2] {
    ["status code: ", "<Code>"].map(|mark| {
        let rest = text.split_once(mark).map_or("", |(_, rest)| rest);
        rest.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default()
    })
}

/// Whether the bucket is there, and the key is not.
pub fn is_absent(cause: &object_store::Error) -> bool {
    matches!(cause, object_store::Error::NotFound { source, .. } if !source.to_string().contains("<Code>NoSuchBucket<"))
}

/// Whether S3 asks for fewer requests.
pub fn is_throttled(cause: &object_store::Error) -> bool {
    matches!(status_and_code(&cause.to_string()), ["503" | "429", _])
}

/// Keeps only the status and S3's code, since the rest holds addresses and may hold keys.
pub fn failure(cause: object_store::Error) -> Error {
    let text = cause.to_string();
    let [status, code] = status_and_code(&text);
    let answer = format!("S3 answered {status} {code}");
    let answer = answer.trim_end();
    match (status, code) {
        ("", _) if text.contains("redirect without LOCATION") => {
            error!(
                Unavailable,
                "the bucket is in another region; set the mount's region or AWS_REGION, and its endpoint if it has one"
            )
        }
        ("", _) => error!(Unavailable, "S3 cannot be reached, or its reply stalled or was cut short"),
        ("403", "RequestTimeTooSkewed") => error!(PermissionDenied, "{answer}; set the clock of the server"),
        ("401" | "403", _) | ("400", "ExpiredToken" | "InvalidToken") => error!(
            PermissionDenied,
            "{answer}; check the server's AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or \
             --s3-instance-credentials, or give the mount of a public bucket anonymous=true. Reading needs s3:GetObject and s3:ListBucket, and writing also needs \
             s3:PutObject and s3:DeleteObject"
        ),
        ("416", _) => error!(InvalidArgument, "the file is cut short"),
        ("507", _) => error!(StorageFull, "the mount has no room: {answer}"),
        _ => error!(Unavailable, "{answer}"),
    }
}
