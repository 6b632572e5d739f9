//! The haproxy and keepalived examples, with the distribution's programs under the images' names.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use static_pod_operator::api::FailureOutcome;
use testbed::{Cluster, Image, Options, find_tool};

use crate::lab::{Lab, Monitor, Set, beside, project};

const VIRTUAL: &str = "10.200.0.10";

fn boot() -> Option<Lab> {
    let lab = Lab::boot(Options::nodes(3))?;
    let accounts = lab.node_path("node-1", "/etc").unwrap();
    for (program, name) in [("haproxy", "library/haproxy:2.8"), ("keepalived", "osixia/keepalived:2.0.20")] {
        let image = Image::busybox().unwrap().program(&find_tool(program).unwrap()).unwrap();
        let image = image.file("/etc/passwd", &accounts.join("passwd")).file("/etc/group", &accounts.join("group"));
        // The real image has this directory, for a file with the process id.
        let image = image.file("/run/.keep", &accounts.join("group"));
        lab.load(&image.tag(&format!("docker.io/{name}"))).unwrap();
    }
    Some(lab)
}

/// With this cluster's addresses, and `change` made to its text. Its one API server is all three backends.
fn apply(lab: &Lab, name: &str, change: (&str, &str)) {
    let mut text = std::fs::read_to_string(project(&format!("examples/{name}/{name}.yaml"))).unwrap();
    for server in ["192.0.2.11:6443", "192.0.2.12:6443", "192.0.2.13:6443"] {
        text = text.replace(server, &Cluster::server_address(443).to_string());
    }
    assert!(text.contains(change.0));
    lab.apply(&text.replace("192.0.2.10", VIRTUAL).replace(change.0, change.1)).unwrap();
}

/// Whether the API server answers there. It does so in plain text when it is not addressed in TLS.
fn reaches_the_api(lab: &Lab, ip: IpAddr) -> bool {
    let answer = lab.http_get(SocketAddr::new(ip, 8443), "/", Duration::from_secs(10));
    answer.is_ok_and(|answer| answer.body.contains("HTTPS server"))
}

fn holders(lab: &Lab) -> Vec<String> {
    let holds = |node: &String| lab.node_shell(node, "ip -4 -o address").unwrap().contains(&format!(" {VIRTUAL}/"));
    lab.node_names().into_iter().filter(holds).collect()
}

fn assert_falls_back(set: &Set, revision: i32, words: &str) {
    let failed = set.halted(revision).installation;
    let message = failed.last_failed_message.unwrap();
    assert!(failed.last_failed_reason == Some(FailureOutcome::FellBack) && message.contains(words), "{message}");
}

#[test]
#[ignore = "long: needs haproxy, and a cluster of its own"]
fn haproxy_rolls_and_a_bad_configuration_falls_back() {
    let Some(lab) = boot() else { return };
    let set = Set::new(&lab, "haproxy", 8443);
    apply(&lab, set.name, ("", ""));
    set.settled(1);
    let monitor = Monitor::during(&set, || {
        apply(&lab, set.name, ("timeout connect 2s", "timeout connect 3s"));
        set.settled(2);
        apply(&lab, set.name, ("default_backend", "default_bakend"));
        assert_falls_back(&set, 3, "unknown keyword 'default_bakend'");
    });
    assert_eq!((monitor.most_down, monitor.downtime.len()), (1, 3));
    assert!(lab.node_names().iter().all(|node| reaches_the_api(&lab, lab.node_ip(node).unwrap())));
}

#[test]
#[ignore = "long: needs keepalived, and a cluster of its own"]
fn a_virtual_address_answers_through_a_rollout_and_its_holder_goes_last() {
    let Some(lab) = boot() else { return };
    let (set, ip) = (Set::new(&lab, "keepalived", 8443), VIRTUAL.parse().unwrap());
    // The first node to have the pod keeps the address, and by its name would also be the first to be updated.
    lab.run("label nodes node-2 node-3 node-role.kubernetes.io/control-plane-");
    apply(&lab, set.name, ("", ""));
    set.settled(1);
    lab.run("label nodes node-2 node-3 node-role.kubernetes.io/control-plane=");
    set.until("three members", |status| status.members().count() == 3);
    set.settled(1);
    assert_eq!(holders(&lab), ["node-1"]);

    let (mut asked, mut failed, mut held) = (0, 0, holders(&lab));
    let round = || {
        (asked, failed) = (asked + 1, failed + usize::from(!reaches_the_api(&lab, ip)));
        held.extend(holders(&lab).into_iter().filter(|node| !held.contains(node)).collect::<Vec<_>>());
    };
    beside(round, || {
        apply(&lab, set.name, ("timeout connect 2s", "timeout connect 3s"));
        let status = set.settled(2);
        let last = status.members().max_by_key(|entry| entry.installation.settled_time).unwrap();
        assert_eq!(last.node_name.as_str(), "node-1");
        apply(&lab, set.name, ("virtual_router_id", "virtual_ruoter_id"));
        assert_falls_back(&set, 3, "virtual_ruoter_id");
    });
    println!("{asked} requests, {failed} failed; held by {held:?}");
    // A connection that is open at the moment when the address moves is lost with it.
    assert!(asked > 1 && failed <= 1, "{failed} of {asked} requests failed");
    assert_eq!((held.len(), holders(&lab).len()), (2, 1), "it moves once: {held:?}");
}
