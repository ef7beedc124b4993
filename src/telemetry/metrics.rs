//! The Prometheus series. `docs/metrics.md` lists them for users.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, TextEncoder, histogram_opts,
    opts,
};
use strum::VariantArray;

use super::bounded::{BoundedCounters, Trust};
use crate::gate::{Decision, Guard, Outcome};

const TOPICS_MAX: usize = 10_000;
const SERIES_MAX: usize = 20_000;
const CLIENT_SERIES_MAX: usize = 2000;
const SECONDS_BUCKETS: [f64; 12] = [0.00001, 0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 5.0];

pub struct Metrics {
    registry: Registry,
    records: BoundedCounters<2>,
    violations: BoundedCounters<3>,
    client_violations: BoundedCounters<3>,
    schema_records: BoundedCounters<3>,
    pub(super) hangups: IntCounterVec,
    pub connections: IntGauge,
    pub request_bytes: IntCounter,
    pub reply_bytes: IntCounter,
    pub proxy_seconds: Histogram,
    pub registry_seconds: Histogram,
    pub quarantine_seconds: Histogram,
    pub broker_seconds: Histogram,
    pub(super) quarantine_failures: IntCounterVec,
    pub registry_answers: IntCounter,
    pub registry_errors: IntCounter,
    pub cache_hits: IntCounter,
    pub cache_misses: IntCounter,
    pub unusable_schemas: IntGauge,
    pub unserved_brokers: IntGauge,
    pub reloads: IntCounter,
    pub failed_reloads: IntCounter,
    pub last_reload_failed: IntGauge,
    config: IntGaugeVec,
    certificate_expiry: IntGaugeVec,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the registry is empty");
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts!(name, help), labels))
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));

        let gauges =
            |name: &str, help: &str, labels: &[&str]| register(&registry, IntGaugeVec::new(opts!(name, help), labels));

        let reloads = counters("schemagate_config_reloads_total", "Attempts to reload the config.", &["result"]);
        let records = counters("schemagate_records_total", "Records sent to guarded topics.", &["topic", "outcome"]);
        let violations = counters("schemagate_violations_total", "Bad records.", &["topic", "part", "reason"]);
        let client_violations = counters(
            "schemagate_client_violations_total",
            "Bad records, by sender.",
            &["topic", "client_id", "reason"],
        );
        let schema_records = counters(
            "schemagate_schema_records_total",
            "Accepted records, by schema version.",
            &["topic", "subject", "version"],
        );
        let bytes = counters("schemagate_bytes_total", "Bytes forwarded.", &["direction"]);
        let fetches =
            counters("schemagate_registry_fetches_total", "Schema ids that the registry was asked about.", &["result"]);
        let lookups =
            counters("schemagate_schema_cache_lookups_total", "Look-ups of a batch's schema ids.", &["result"]);
        let seconds = histogram_opts!(
            "schemagate_produce_seconds",
            "Where Produce requests spend their time.",
            SECONDS_BUCKETS.into()
        );
        let seconds = register(&registry, HistogramVec::new(seconds, &["stage"]));
        Self {
            records: BoundedCounters::new(records, 1, TOPICS_MAX * Outcome::VARIANTS.len()),
            violations: BoundedCounters::new(violations, 1, SERIES_MAX),
            client_violations: BoundedCounters::new(client_violations, 2, CLIENT_SERIES_MAX),
            schema_records: BoundedCounters::new(schema_records, 3, SERIES_MAX),
            hangups: counters("schemagate_hangups_total", "Client connections that the proxy ended.", &["cause"]),
            connections: gauge("schemagate_connections", "Open client connections."),
            request_bytes: bytes.with_label_values(&["to_broker"]),
            reply_bytes: bytes.with_label_values(&["to_client"]),
            proxy_seconds: seconds.with_label_values(&["proxy"]),
            registry_seconds: seconds.with_label_values(&["registry"]),
            quarantine_seconds: seconds.with_label_values(&["quarantine"]),
            quarantine_failures: counters(
                "schemagate_quarantine_failures_total",
                "Batches that the quarantine or the ledger failed.",
                &["step"],
            ),
            broker_seconds: seconds.with_label_values(&["broker"]),
            registry_answers: fetches.with_label_values(&["answered"]),
            registry_errors: fetches.with_label_values(&["failed"]),
            cache_hits: lookups.with_label_values(&["hit"]),
            cache_misses: lookups.with_label_values(&["miss"]),
            unusable_schemas: gauge("schemagate_unusable_schemas", "Schemas in the cache that could not be loaded."),
            unserved_brokers: gauge(
                "schemagate_unserved_brokers",
                "Brokers that joined and could not be given a port.",
            ),
            reloads: reloads.with_label_values(&["applied"]),
            failed_reloads: reloads.with_label_values(&["failed"]),
            last_reload_failed: gauge(
                "schemagate_config_reload_failed",
                "1 while the config on disk is not the one in force.",
            ),
            config: gauges("schemagate_config_info", "The SHA-256 of the config file in force.", &["hash"]),
            certificate_expiry: gauges(
                "schemagate_certificate_expiry_timestamp_seconds",
                "When each certificate in force expires.",
                &["setting"],
            ),
            registry,
        }
    }

    /// Shows the config that is now in force, with each of its certificates' setting and expiry.
    pub fn show_config(&self, hash: &str, certificates: &[(String, Duration)]) {
        self.config.reset();
        self.config.with_label_values(&[hash]).set(1);
        self.certificate_expiry.reset();
        for (setting, expires) in certificates {
            self.certificate_expiry.with_label_values(&[setting]).set(expires.as_secs() as i64);
        }
    }

    /// The Prometheus text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub(super) fn count(&self, decision: &Decision, Guard { topic, findings, .. }: &Guard, client_id: &str) {
        // A made-up topic, or one that the client may not write, gets no series of its own.
        let trust = match (decision.broker_agreed(), decision.broker_answered()) {
            (false, _) => Trust::None,
            (true, false) => Trust::Some,
            (true, true) => Trust::Full,
        };
        let count_records = |outcome: Outcome, records| {
            self.records.add((topic, outcome), trust, records, || [topic.to_string(), word(outcome)])
        };
        for (outcome, records) in decision.outcomes() {
            if count_records(outcome, records) {
                // Prometheus sees no increase in a series that starts above zero.
                Outcome::VARIANTS.iter().for_each(|&outcome| _ = count_records(outcome, 0));
            }
        }
        if decision.is_written() {
            for (used, records) in &findings.versions {
                let labels = || [topic.to_string(), used.subject.to_string(), used.version.to_string()];
                self.schema_records.add((topic, &used.subject, used.version), trust, *records, labels);
            }
        }
        if decision.violations_stand() {
            for &(part, reason, records) in &findings.kinds {
                self.violations
                    .add((topic, part, reason), trust, records, || [topic.to_string(), word(part), word(reason)]);
                let labels = || [topic.to_string(), client_id.into(), word(reason)];
                self.client_violations.add((topic, client_id, reason), trust, records, labels);
            }
        }
    }
}

fn word(value: impl Into<&'static str>) -> String {
    value.into().to_owned()
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("the names in this file are valid");
    registry.register(Box::new(collector.clone())).expect("the names in this file are distinct");
    collector
}
