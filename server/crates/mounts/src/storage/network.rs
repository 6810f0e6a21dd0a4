//! The runtime under the S3 clients, their settings, and what is told of their failures.

use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{Cancel, Error, Result, bail, error};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{BackoffConfig, ClientOptions, RetryConfig, StaticCredentialProvider};
use tokio::runtime::{Builder, Handle, Runtime};

/// How often a wait looks whether its request has been stopped.
const POLL: Duration = Duration::from_millis(25);

const CONNECT: Duration = Duration::from_secs(2);

/// No retry begins later than this.
const RETRYING: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct Network {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Network {
    pub fn start() -> Result<Self> {
        // It fails only if the process has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but aws-lc takes minutes to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 4).clamp(2, 8));
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build();
        let runtime =
            runtime.map_err(|cause| error!(Unavailable, "cannot start the threads for S3: {cause}"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Runs `work` on this thread until it ends or `cancel` says to stop.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>, cancel: &Cancel) -> Result<T> {
        self.handle.block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                cancel.check()?;
                if let Ok(outcome) = tokio::time::timeout(POLL, &mut work).await {
                    return outcome;
                }
            }
        })
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop would panic in async code.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A client by the `AWS_*` variables, which gives a request up after `patience` without a byte in reply.
pub fn client(bucket: &str, instance_credentials: bool, patience: Duration) -> Result<AmazonS3> {
    let options = ClientOptions::new()
        .with_timeout_disabled()
        .with_connect_timeout(CONNECT)
        .with_read_timeout(patience);
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && name.starts_with("AWS_")
            && !value.is_empty()
            && let Ok(key) = name.to_ascii_lowercase().parse()
        {
            builder = builder.with_config(key, value);
        }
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
    let builder = builder.with_bucket_name(bucket).with_retry(RetryConfig {
        backoff,
        max_retries: 3,
        retry_timeout: RETRYING,
    });
    builder.build().map_err(|cause| error!(InvalidArgument, "the AWS_* variables are not usable: {cause}"))
}

/// Whether the bucket is there, and the key is not.
pub fn is_absent(cause: &object_store::Error) -> bool {
    matches!(cause, object_store::Error::NotFound { source, .. } if !source.to_string().contains("<Code>NoSuchBucket<"))
}

/// Keeps only the status and S3's code, since the rest holds addresses and may hold keys.
pub fn outage(cause: object_store::Error) -> Error {
    let text = cause.to_string();
    let word_after = |mark: &str| {
        let rest = text.split_once(mark).map_or("", |(_, rest)| rest);
        rest.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default()
    };
    let (status, code) = (word_after("status code: "), word_after("<Code>"));
    let answer = format!("{status} {code}");
    match status {
        "" if text.contains("redirect without LOCATION") => {
            error!(Unavailable, "the bucket is in another region (AWS_REGION)")
        }
        "" => error!(Unavailable, "S3 cannot be reached, or its reply stalled or was cut short"),
        "416" => error!(InvalidArgument, "the file is cut short"),
        "507" => error!(StorageFull, "the mount has no room: S3 answered {}", answer.trim()),
        _ => error!(Unavailable, "S3 answered {}", answer.trim()),
    }
}
