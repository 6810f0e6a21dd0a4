//! Sends requests to one bucket, and sends them again if S3 is busy, slow, or names another region.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_tensor::{Result, bail, error};
use futures_util::future::select;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{BackoffConfig, ClientOptions, RetryConfig, StaticCredentialProvider};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::replies::{Connector, is_throttled};
use super::settings::Settings;

const CONNECT: Duration = Duration::from_secs(5);

/// How long object_store retries a request that gets no connection, a broken one, or a server error.
const RETRYING: Duration = Duration::from_secs(3);

/// How long a request is retried while S3 asks for fewer requests.
const THROTTLING: Duration = Duration::from_secs(20);

/// A read that has had no byte for this long is sent a second time, since its connection may be dead.
pub const SLOW: Duration = Duration::from_secs(3);

/// How long a reply may stall, and how long the upload of a chunk may take.
const STALL: Duration = Duration::from_secs(20);
const UPLOAD: Duration = Duration::from_secs(60);

/// The client of a bucket. Its callers stop waiting for it at their own deadlines.
pub struct Client {
    setup: Setup,
    current: Mutex<Arc<Regional>>,
}

struct Setup {
    bucket: String,
    settings: Settings,
    instance_credentials: bool,
    connector: Connector,
}

/// object_store's clients, each of which signs for one region.
pub struct Regional {
    /// The region that S3 named, in place of the mount's own or `AWS_REGION`.
    region: Option<String>,
    pub store: AmazonS3,
    /// The same, with a longer wait for the reply.
    pub uploader: AmazonS3,
}

impl Regional {
    fn new(setup: &Setup, region: Option<String>) -> Result<Arc<Self>> {
        let store = connect(setup, region.as_deref(), STALL)?;
        let uploader = connect(setup, region.as_deref(), UPLOAD)?;
        Ok(Arc::new(Self { region, store, uploader }))
    }
}

impl Client {
    pub fn new(bucket: &str, settings: Settings, instance_credentials: bool) -> Result<Self> {
        // A mount that says where its keys come from, or that it has none, gets no others.
        let instance_credentials =
            instance_credentials && !settings.anonymous && settings.env_prefix.is_none();
        let setup =
            Setup { bucket: bucket.into(), settings, instance_credentials, connector: Connector::default() };
        Ok(Self { current: Regional::new(&setup, None)?.into(), setup })
    }

    /// Sends a request until it succeeds, or fails in a way that waiting does not mend.
    pub async fn send<T>(
        &self,
        request: impl AsyncFn(&Regional) -> object_store::Result<T>,
    ) -> object_store::Result<T> {
        let start = Instant::now();
        let mut was_redirected = false;
        loop {
            let used = self.current.lock().clone();
            match request(&used).await {
                Err(_) if !was_redirected && self.follow_region(&used) => was_redirected = true,
                Err(cause) if is_throttled(&cause) && start.elapsed() < THROTTLING => {
                    sleep(Duration::from_millis(fastrand::u64(250..1000))).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Sends a request that changes nothing. If it is [`SLOW`], a second one races it.
    pub async fn read<T>(
        &self,
        request: impl AsyncFn(&Regional) -> object_store::Result<T>,
    ) -> object_store::Result<T> {
        self.send(async |regional| {
            let mut first = pin!(request(regional));
            match timeout(SLOW, &mut first).await {
                Ok(outcome) => outcome,
                Err(_) => select(first, pin!(request(regional))).await.factor_first().0,
            }
        })
        .await
    }

    /// Changes to the region that S3 has named, and says whether that is another than the one of `used`.
    fn follow_region(&self, used: &Regional) -> bool {
        let (named, mut current) = (self.setup.connector.named_region(), self.current.lock());
        if named != current.region
            && let Ok(regional) = Regional::new(&self.setup, named)
        {
            *current = regional;
        }
        current.region != used.region
    }
}

/// Whether a variable says how to reach S3, and nothing of who is asking.
fn is_about_the_way(key: &Key) -> bool {
    matches!(
        key,
        Key::Region
            | Key::DefaultRegion
            | Key::Endpoint
            | Key::S3Endpoint
            | Key::VirtualHostedStyleRequest
            | Key::Client(_)
    )
}

/// A client by the mount's settings and the `AWS_*` variables, which gives a request up after `patience` without a byte in reply.
fn connect(setup: &Setup, region: Option<&str>, patience: Duration) -> Result<AmazonS3> {
    let (settings, instance_credentials) = (&setup.settings, setup.instance_credentials);
    let options = ClientOptions::new()
        .with_timeout_disabled()
        .with_connect_timeout(CONNECT)
        .with_read_timeout(patience);
    let mut builder =
        AmazonS3Builder::new().with_client_options(options).with_http_connector(setup.connector.clone());
    for (name, value) in settings.variables() {
        if let Ok(key) = name.parse()
            && (!settings.anonymous || is_about_the_way(&key))
        {
            builder = builder.with_config(key, value);
        }
    }
    if let Some(region) = region.or(settings.region.as_deref()) {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = &settings.endpoint {
        // This key goes before the other for an endpoint.
        builder = builder.with_config(Key::S3Endpoint, endpoint).with_virtual_hosted_style_request(false);
    }
    if let Some(requester_pays) = settings.requester_pays {
        builder = builder.with_request_payer(requester_pays);
    }
    if let Some(endpoint) =
        builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint))
    {
        match reqwest::Url::parse(&endpoint).as_ref().map(reqwest::Url::scheme) {
            Ok("https") => {}
            Ok("http") => {
                // A system without certificates could not build the client otherwise.
                let no_certificates = Key::Client(object_store::ClientConfigKey::NoSystemCertificates);
                builder = builder
                    .with_allow_http(true)
                    .with_config(no_certificates, (!instance_credentials).to_string());
            }
            _ => {
                bail!(InvalidArgument, "the S3 endpoint (AWS_ENDPOINT_URL) is not an http:// or https:// URL")
            }
        }
    }
    let has_keys =
        [Key::AccessKeyId, Key::SecretAccessKey].iter().any(|key| builder.get_config_value(key).is_some());
    if !has_keys && !instance_credentials {
        // With a provider given, object_store sets up none that would ask the network.
        let nobody = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        builder = builder
            .with_skip_signature(true)
            .with_credentials(Arc::new(StaticCredentialProvider::new(nobody)));
    }
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_millis(500),
        base: 3.0,
    };
    let builder = builder.with_bucket_name(&setup.bucket).with_retry(RetryConfig {
        backoff,
        max_retries: 60,
        retry_timeout: RETRYING,
    });
    builder.build().map_err(|cause| error!(InvalidArgument, "the AWS_* variables are not usable: {cause}"))
}
