//! The numbers that `/metrics` shows. Every label comes from a fixed set, or from the token file.

mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrayd_engine::{Engine, Usage};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::connections::Connections;
use crate::log;
use crate::usage::Viewer;

/// The media type of [`Metrics::render`].
pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The upper bounds of the latency buckets, in seconds.
const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

type Reading = fn(&Engine, &Connections) -> usize;

/// Each gauge, with how it is read at a scrape.
const GAUGES: &[(&str, &str, Reading)] = &[
    ("requests_running", "Requests that have begun and not ended", |_, open| open.running()),
    ("requests_queued", "Requests that are waiting for memory", |engine, _| engine.queued()),
    ("connections", "Open connections", |_, open| open.open()),
    ("connections_limit", "The most connections that stay open", |_, open| open.cap()),
    ("memory_used_bytes", "The part of --memory in use", |engine, _| engine.memory().used()),
    ("memory_limit_bytes", "The value of --memory", |engine, _| engine.memory().limit()),
    ("stored_arrays", "Named arrays", |engine, _| engine.store().count()),
    ("stored_bytes", "The part of --max-stored in use", |engine, _| engine.store().bytes()),
    ("gpu_available", "Whether a GPU was found", |engine, _| engine.gpu().is_ok().into()),
];

type Total = fn(&Usage) -> &AtomicUsize;

/// Each counter of what programs have cost. A program is added to them when its last value has been computed.
const TOTALS: &[(&str, &str, Total)] = &[
    ("programs", "Programs that have been run or planned, once for each try", |usage| &usage.programs),
    ("program_stages", "The stages that were planned for them", |usage| &usage.planned),
    ("program_work", "The bytes that passed through their kernels, each times its cost", |usage| &usage.work),
    ("program_estimated_bytes", "The sum of the peaks of memory that were expected", |usage| {
        &usage.estimated_bytes
    }),
    ("program_peak_bytes", "The sum of the peaks of memory that were reached", |usage| &usage.peak_bytes),
];

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// A request that has ended.
pub struct Finished {
    /// `rest`, `grpc` or `flight`.
    pub protocol: &'static str,
    /// The HTTP method.
    pub method: &'static str,
    /// The route or the RPC.
    pub route: &'static str,
    /// How it ended.
    pub code: &'static str,
    /// Where its program ran, if it had one.
    pub device: Option<&'static str>,
    /// From its head's arrival to its last byte's departure.
    pub elapsed: Duration,
    /// The bytes of its body.
    pub bytes_in: u64,
    /// The bytes of its reply's body.
    pub bytes_out: u64,
}

/// The metrics of one server.
pub struct Metrics {
    registry: Registry,
    engine: Engine,
    connections: Arc<Connections>,
    requests: Family<Labels<4>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    devices: Family<Labels<1>, Counter>,
    received: Counter,
    sent: Counter,
    chunks_read: Counter,
    chunks_reused: Counter,
    gauges: Vec<(Gauge, Reading)>,
    totals: Vec<(Counter, Total)>,
}

impl Metrics {
    /// Metrics that start at zero.
    pub fn new(engine: &Engine, connections: &Arc<Connections>) -> Self {
        let mut registry = Registry::with_prefix("arrayd");
        let all = &mut registry;
        let durations: Family<_, _> = Family::new_with_constructor(|| Histogram::new(BUCKETS));
        all.register("log_lines_dropped", "Lines that standard error was too slow for", log::dropped());
        Self {
            engine: engine.clone(),
            connections: connections.clone(),
            requests: add(all, "requests", "Requests that have ended", Family::default()),
            durations: add(all, "request_duration_seconds", "From first byte in to last byte out", durations),
            devices: add(all, "device_requests", "Programs that each device has run", Family::default()),
            received: add(all, "received_bytes", "The bodies of requests", Counter::default()),
            sent: add(all, "sent_bytes", "The bodies of replies", Counter::default()),
            chunks_read: add(
                all,
                "chunks_read",
                "Chunks read from mounts and large files",
                Counter::default(),
            ),
            chunks_reused: add(all, "chunks_reused", "Chunks that the cache had", Counter::default()),
            gauges: GAUGES
                .iter()
                .map(|&(name, help, read)| (add(all, name, help, Gauge::default()), read))
                .collect(),
            totals: TOTALS
                .iter()
                .map(|&(name, help, read)| (add(all, name, help, Counter::default()), read))
                .collect(),
            registry,
        }
    }

    /// Counts a request.
    pub fn count(&self, request: &Finished) {
        let (method, route) = (("method", request.method), ("route", request.route));
        self.requests
            .get_or_create(&[("protocol", request.protocol), method, route, ("code", request.code)])
            .inc();
        self.durations.get_or_create(&[method, route]).observe(request.elapsed.as_secs_f64());
        if let Some(device) = request.device {
            self.devices.get_or_create(&[("device", device)]).inc();
        }
        self.received.inc_by(request.bytes_in);
        self.sent.inc_by(request.bytes_out);
    }

    /// The metrics as they stand, in the text format of OpenMetrics. A confined token gets only its own, since the
    /// server's totals would tell it what others do.
    pub fn render(&self, Viewer { own, tokens }: &Viewer) -> String {
        let (server, tokens) = match own.caller.is_confined() {
            true => (None, std::slice::from_ref(own)),
            false => (Some(self.refreshed()), tokens.all()),
        };
        let (of_tokens, mut text) = (tokens::registry(tokens, &self.engine), String::new());
        let written =
            server.into_iter().chain([&of_tokens]).try_for_each(|part| encode_registry(&mut text, part));
        written.and_then(|()| encode_eof(&mut text)).expect("a string takes any text");
        text
    }

    fn refreshed(&self) -> &Registry {
        for (gauge, read) in &self.gauges {
            gauge.set(read(&self.engine, &self.connections).try_into().unwrap_or(i64::MAX));
        }
        for (counter, read) in &self.totals {
            counter.inner().fetch_max(read(self.engine.usage()).load(Relaxed) as u64, Relaxed);
        }
        let chunks = self.engine.store().chunk_counts();
        self.chunks_read.inner().fetch_max(chunks.read, Relaxed);
        self.chunks_reused.inner().fetch_max(chunks.reused, Relaxed);
        &self.registry
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
