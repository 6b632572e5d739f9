//! What `/metrics` serves. No label names a node or a revision, so the series do not grow with either.
//!
//! Reconcilers and watches count into the process's own tables. What is said of sets is read from the cache.

mod conditions;
mod reconcilers;
mod sets;
mod watches;

use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

pub use self::conditions::Conditions;
pub use self::reconcilers::Meter;
pub use self::sets::Sets;
pub use self::watches::{WatchMeter, heard_from};
use crate::api::Moment;

/// Prometheus's text format, which every scraper and `promtool check metrics` can read.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];

/// `led` is `None` on a standby, so that a sum over the replicas counts each set once.
pub fn render(led: Option<(&Sets, Conditions)>) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("staticpod");
    let build = Family::<_, Gauge>::default();
    build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
    registry.register("build_info", "The operator's version", build);
    registry.register("leader", "Whether this replica is the one that acts", ConstGauge::new(i64::from(led.is_some())));
    reconcilers::register(&mut registry);
    watches::register(&mut registry);
    if let Some((sets, conditions)) = led {
        conditions.register(&mut registry);
        sets.register(&mut registry, Moment::now());
    }
    let mut encoded = String::new();
    text::encode_registry(&mut encoded, &registry)?;
    Ok(from_open_metrics(&encoded))
}

/// The library writes `OpenMetrics`, which differs in describing a counter under its name without `_total`.
fn from_open_metrics(encoded: &str) -> String {
    let counters: Vec<&str> =
        encoded.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
    let mut converted = String::with_capacity(encoded.len());
    for line in encoded.split_inclusive('\n') {
        match line.strip_prefix("# ").and_then(|comment| comment.split(' ').nth(1)) {
            Some(name) if counters.contains(&name) => converted += &line.replacen(name, &format!("{name}_total"), 1),
            _ => converted += line,
        }
    }
    converted
}
