//! The metrics of named tokens, which are made afresh for each scrape so that they follow the token file.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrayd_engine::Engine;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::add;
use crate::access::Token;

type Series<M> = Family<Vec<(&'static str, String)>, M>;

/// The metrics of those `tokens` that have names. For several of one name, a gauge has the highest value.
pub fn registry(tokens: &[Arc<Token>], engine: &Engine) -> Registry {
    let mut registry = Registry::with_prefix("arrayd_token");
    let mut counter = |name, help| add(&mut registry, name, help, Series::<Counter>::default());
    let requests = counter("requests", "A token's requests that have ended");
    let received = counter("received_bytes", "The bodies of its requests");
    let sent = counter("sent_bytes", "The bodies of its replies");
    let mut gauge = |name, help| add(&mut registry, name, help, Series::<Gauge>::default());
    let arrays = gauge("stored_arrays", "The arrays under its prefixes, and its temporary ones");
    let bytes = gauge("stored_bytes", "The bytes that count against its quota");
    let quota = gauge("quota_bytes", "Its quota");

    for token in tokens {
        let Some(name) = &token.name else { continue };
        let labels = vec![("token", name.clone())];
        let traffic = token.traffic.lock().clone();
        for (code, count) in traffic.requests {
            let labels = [&labels[..], &[("code", code.to_owned())]].concat();
            requests.get_or_create(&labels).inner().store(count, Relaxed);
        }
        received.get_or_create(&labels).inner().store(traffic.received, Relaxed);
        sent.get_or_create(&labels).inner().store(traffic.sent, Relaxed);

        let raise = |series: &Series<Gauge>, value: usize| {
            series.get_or_create(&labels).inner().fetch_max(value.try_into().unwrap_or(i64::MAX), Relaxed);
        };
        let stored = engine.store().stored_by(&token.caller);
        raise(&arrays, stored.arrays);
        raise(&bytes, stored.bytes);
        token.caller.quota().into_iter().for_each(|limit| raise(&quota, limit));
    }
    registry
}
