//! From the last release to this build. `released-commit` names the release, and `scripts/build-released` builds it.

use std::path::Path;

use serde_json::json;
use static_pod_operator::api::{Phase, Revision, StaticPodSetStatus};
use testbed::{Image, OPERATOR_IMAGE, Options};

use crate::lab::desk::{admit, admit_on, gate, starts, starts_on};
use crate::lab::{GUARDS, Lab, MANIFESTS, Monitor, OPERATORS, Set, entry, project};

const RELEASED_COMMIT: &str = include_str!("released-commit");
const RELEASED_IMAGE: &str = "localhost/static-pod-operator:released";

#[test]
#[ignore = "long: needs a build of the last release"]
fn at_rest_it_restarts_nothing_and_an_old_revision_can_come_back() {
    let Some(lab) = Lab::without_operator(Options::nodes(3)) else { return };
    let set = two_revisions_under_the_release(&lab);
    let manifests = || -> Vec<String> {
        lab.node_names().iter().map(|node| lab.read(node, &format!("{MANIFESTS}/web.yaml"))).collect()
    };
    let (containers, before) = (set.containers(), (manifests(), revisions(&set, 2)));

    let monitor = Monitor::during(&set, || {
        upgrade(&set);
        await_new_guards(&lab);
        set.settled(2);
    });
    assert_eq!(monitor.most_down, 0);
    set.assert_not_restarted(&containers);
    assert_eq!((manifests(), revisions(&set, 2)), before);

    roll_back_as(&set, 3);
    assert_eq!(starts(&lab), ["one two one "; 3]);
}

#[test]
#[ignore = "long: needs a build of the last release"]
fn in_mid_rollout_it_restarts_nothing_twice_and_an_old_revision_can_come_back() {
    let Some(lab) = Lab::without_operator(Options::nodes(3)) else { return };
    let set = two_revisions_under_the_release(&lab);

    // One node finishes, the next is held in its swap, and the last has yet to be touched.
    set.serve("three");
    let started = || -> Vec<String> {
        lab.node_names().into_iter().filter(|node| starts_on(&lab, node).contains("three")).collect()
    };
    lab.eventually("a node to start the new pod", || !started().is_empty());
    let first = started().remove(0);
    admit_on(&lab, &first, "three");
    lab.eventually("the next node to start it", || started().len() > 1);
    let held = started().into_iter().find(|node| *node != first).unwrap();
    let swap = |status: &StaticPodSetStatus| {
        entry(status, &held).installation.attempt.clone().filter(|attempt| attempt.phase == Phase::Committing)
    };
    let in_flight = swap(&set.until("the swap to show", |status| swap(status).is_some()));
    let before = revisions(&set, 3);

    let monitor = Monitor::during(&set, || {
        assert_eq!(swap(&upgrade(&set)), in_flight);
        assert_eq!(starts(&lab), ["one two ", "one two three ", "one two three "]);
        admit(&lab, "three");
        await_new_guards(&lab);
        set.settled(3);
    });
    assert_eq!((monitor.most_down, set.pages()), (1, vec!["three".to_owned(); 3]));
    assert_eq!(starts(&lab), ["one two three "; 3]);
    assert_eq!(revisions(&set, 3), before);

    roll_back_as(&set, 4);
    assert_eq!(starts(&lab), ["one two three one "; 3]);
}

fn two_revisions_under_the_release(lab: &Lab) -> Set<'_> {
    let released = |path: &str| project(&format!("target/released/{}/{path}", RELEASED_COMMIT.trim()));
    let image = Image::operator(Path::new(&released("static-pod-operator")));
    lab.load(&image.expect("scripts/build-released has run").tag(RELEASED_IMAGE)).unwrap();
    lab.kubectl(["create", "-f", &released("crds/clusteroperator.yaml")]).unwrap();
    let objects = lab.kubectl(["kustomize", &released("manifests")]).unwrap();
    lab.apply(&objects.replace(OPERATOR_IMAGE, RELEASED_IMAGE)).unwrap();
    lab.await_operator();

    admit(lab, "one");
    admit(lab, "two");
    let set = Set::web(lab, "web", 8080, |spec| {
        gate(spec);
        // A held swap must outlast the upgrade, however slow the machine is.
        spec["rollout"]["deadlineSeconds"] = json!(3600);
    });
    set.settled(1);
    set.serve("two");
    set.settled(2);
    assert_eq!([lab.images(OPERATORS), lab.images(GUARDS)].concat(), [RELEASED_IMAGE; 5]);
    assert_eq!(starts(lab), ["one two "; 3]);
    set
}

/// Returns a status that this build has written.
fn upgrade(set: &Set) -> StaticPodSetStatus {
    let lab = set.lab;
    lab.kubectl(["replace", "-f", &project("crds/clusteroperator.yaml")]).unwrap();
    lab.kubectl(["apply", "-k", &project("manifests")]).unwrap();
    lab.eventually("the released operator to go", || lab.images(OPERATORS) == [OPERATOR_IMAGE; 2]);
    // The edit is no part of a revision.
    set.patch(&json!({"revisionHistoryLimit": 6}));
    set.until("this build to answer an edit", |_| true)
}

fn await_new_guards(lab: &Lab) {
    lab.eventually("the guards of this build", || lab.images(GUARDS) == [OPERATOR_IMAGE; 3]);
}

/// The uid and content of each revision, which must be those from 1 to `latest`.
fn revisions(set: &Set, latest: i32) -> String {
    assert_eq!(set.until("a status", |_| true).publication.latest_available_revision, Some(Revision(latest)));
    let names: Vec<String> = (1..=latest).map(|number| format!("secret/web-revision-{number}")).collect();
    assert_eq!(set.objects("secrets", ""), names);
    set.lab.run(&format!("-n kube-system get {} -o jsonpath={{..metadata.uid}}{{..data}}", names.join(" ")))
}

/// Goes back to the content of revision 1, which becomes `revision`.
fn roll_back_as(set: &Set, revision: i32) {
    let monitor = Monitor::during(set, || {
        set.patch(&json!({"rollout": {"pinnedRevision": 1}}));
        assert_eq!(set.settled(revision).publication.latest_available_revision, Some(Revision(revision)));
    });
    assert_eq!((monitor.most_down, set.pages()), (1, vec!["one".to_owned(); 3]));
}
