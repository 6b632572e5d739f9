//! The installer's states against the form in which a node's entry stores them.

use fastrand::Rng;
use serde_json::{Value, json};
use static_pod_operator::api::{Installation, Moment, Revision, SetbackReason};
use static_pod_operator::kinds::static_pod_set::state::State;

const REASONS: [&str; 15] = [
    "NotAdmissible",
    "NoPodSlot",
    "PodLost",
    "PodFailed",
    "PeersSilent",
    "EvictionRefused",
    "ForeignManifest",
    "Drifted",
    "DuplicateManifest",
    "HostPathMissing",
    "DiskFull",
    "ImageMissing",
    "WatchdogNotStarted",
    "Superseded",
    "NodeChanged",
];

/// Any attempt and claim that an installer writes, spelt out apart from the types that read them.
fn stored(rng: &mut Rng) -> Value {
    let phase = rng.choice(["Staging", "Pulling", "Staged", "Claimed", "Committing", "Waiting"]).unwrap();
    let time = Moment(rng.i64(0..1 << 41));
    let mut attempt = json!({"id": rng.u32(..).to_string(), "phase": phase, "since": time});
    let revision = if rng.bool() { rng.i32(1..100) } else { 0 };
    if revision > 0 {
        (attempt["revision"], attempt["hash"]) = (json!(revision), json!(format!("{:016x}", rng.u64(..))));
    }
    if ["Staged", "Claimed", "Committing"].contains(&phase) {
        attempt["token"] = json!(rng.u32(..).to_string());
        attempt["finding"] = json!(rng.choice(["Empty", "Serving", "Broken", "Unproven"]));
    }
    let setback = json!({"reason": rng.choice(REASONS), "message": "why", "count": rng.u8(1..), "time": time});
    for (field, value) in [
        ("images", json!(["web:2", "proxy:1"])),
        ("silentPeers", json!(["node-2"])),
        ("silence", json!({"count": rng.u8(1..), "time": time})),
        ("setback", setback),
    ] {
        if rng.bool() {
            attempt[field] = value;
        }
    }
    let is_claimed = ["Claimed", "Committing"].contains(&phase) || rng.bool();
    if is_claimed { json!({"attempt": attempt, "targetRevision": revision}) } else { json!({"attempt": attempt}) }
}

fn decode(stored: &Value) -> State {
    State::decode(&serde_json::from_value(stored.clone()).unwrap())
}

#[test]
fn every_stored_state_is_written_back_as_it_was_read() {
    for stored in (0..2000).map(|seed| stored(&mut Rng::with_seed(seed))).chain([json!({})]) {
        let state = decode(&stored);
        let (attempt, target_revision) = state.encode();
        assert_eq!(json!(Installation { attempt, target_revision, ..Installation::default() }), stored, "{state:?}");
        assert!(
            state.setback().is_none_or(|setback| !matches!(setback.reason, SetbackReason::Unknown(_))),
            "{state:?}"
        );
    }
}

#[test]
fn an_attempt_that_makes_no_sense_is_dropped_and_its_claim_is_kept() {
    let without_token = json!({"id": "a", "revision": 2, "hash": "new", "phase": "Committing", "since": Moment(0)});
    let without_hash = json!({"id": "a", "revision": 2, "phase": "Staging", "since": Moment(0)});
    for attempt in [without_token, without_hash, Value::Null] {
        assert_eq!(decode(&json!({"attempt": attempt})), State::Idle);
        assert_eq!(
            decode(&json!({"attempt": attempt, "targetRevision": 2})),
            State::Unaccounted { target: Revision(2) }
        );
    }
}

#[test]
fn a_later_releases_setback_is_read_and_kept() {
    let reason: SetbackReason = serde_json::from_value(json!("Novel")).unwrap();
    assert_eq!(json!(reason), "Novel");
}
