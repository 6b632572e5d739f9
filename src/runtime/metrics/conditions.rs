//! The four summary conditions, of sets and of every other kind.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::conditions::{AVAILABLE, DEGRADED, PROGRESSING, UPGRADEABLE};
use crate::api::{ConditionStatus, Subject, SubjectKind};
use crate::engine::World;

const STATUSES: [(ConditionStatus, &str); 3] =
    [(ConditionStatus::True, "true"), (ConditionStatus::False, "false"), (ConditionStatus::Unknown, "unknown")];

type Series = Family<Vec<(&'static str, String)>, Gauge>;

/// A copy, so that the cache is not locked while it is encoded.
#[derive(Default)]
pub struct Conditions {
    sets: Series,
    others: Series,
}

impl Conditions {
    pub fn of(world: &World) -> Self {
        let conditions = Self::default();
        for (_, subject) in world.subjects() {
            match subject.subject_kind() {
                SubjectKind::StaticPodSet => add(&conditions.sets, subject, &[("set", subject.name())]),
                kind => add(&conditions.others, subject, &[("kind", kind.as_str()), ("name", subject.name())]),
            }
        }
        conditions
    }

    pub(super) fn register(self, registry: &mut Registry) {
        registry.register("set_condition", "1 for the status that a set's condition has", self.sets);
        registry.register("object_condition", "1 for the status that another kind's condition has", self.others);
    }
}

fn add(series: &Series, subject: &dyn Subject, identity: &[(&'static str, &str)]) {
    for kind in [AVAILABLE, PROGRESSING, DEGRADED, UPGRADEABLE] {
        let actual = subject.condition(kind).map_or(ConditionStatus::Unknown, |condition| condition.status);
        for (possible, word) in STATUSES {
            let labels = identity.iter().copied().chain([("condition", kind), ("status", word)]);
            let labels = labels.map(|(key, value)| (key, value.to_owned())).collect();
            series.get_or_create(&labels).set((actual == possible).into());
        }
    }
}
