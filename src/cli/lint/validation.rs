//! The commonest rules of the API server's validation of pods. A test holds both to the same answers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::STAND_IN;
use crate::manifest::quantity::amount;
use crate::manifest::typed::is_port_name;
use crate::manifest::{Field, Invalid};

pub(super) const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];
const PATH_TYPES: [&str; 7] =
    ["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"];
const TIMINGS: [&str; 5] =
    ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"];

/// For a pod whose fields all exist and have the right types.
pub(super) fn check(pod: &Value) -> Vec<Invalid> {
    let (spec, mut rules) = (Field::root(pod).get("spec"), Rules::default());
    rules.pod(&spec);
    spec.get("volumes").items().for_each(|volume| rules.volume(&volume));
    let mut host_ports = BTreeSet::new();
    for container in spec.get("containers").items() {
        rules.ports(&container, spec.get("hostNetwork").is_set(), &mut host_ports);
    }
    for container in spec.get("initContainers").items() {
        // Init containers run one at a time, so each may use the same ports.
        rules.ports(&container, false, &mut BTreeSet::new());
        for part in PROBES.iter().chain(&["lifecycle"]).map(|key| container.get(key)) {
            let is_allowed = part.value.is_null() || container.value["restartPolicy"] == "Always";
            rules.require(is_allowed, &part, "an init container can have this only with restartPolicy: Always");
        }
    }
    spec.containers().for_each(|container| rules.container(&container));
    rules.faults
}

#[derive(Default)]
struct Rules {
    faults: Vec<Invalid>,
}

impl Rules {
    fn require(&mut self, holds: bool, field: &Field, problem: &str) {
        if !holds && !field.text().contains(STAND_IN) {
            self.faults.push(field.invalid(problem));
        }
    }

    fn choice(&mut self, field: &Field, choices: &[&str]) {
        let holds = !field.is_set() || choices.contains(&field.text());
        self.require(holds, field, &format!("must be one of {}", choices.join(", ")));
    }

    fn exactly_one(&mut self, field: &Field, choices: &[&str]) {
        let given = field.fields().filter(|(key, _)| choices.contains(key)).count();
        self.require(given == 1, field, &format!("needs exactly one of {}", choices.join(", ")));
    }

    fn unique<'a>(&mut self, field: &Field<'a>, seen: &mut BTreeSet<&'a str>) {
        self.require(!field.is_set() || seen.insert(field.text()), field, &format!("{} is used twice", field.text()));
    }

    fn without_dots(&mut self, path: &Field) {
        self.require(!path.text().split('/').any(|part| part == ".."), path, "must not contain '..'");
    }

    fn port(&mut self, port: &Field) {
        match port.value.as_str() {
            Some(name) => self.require(
                is_port_name(name),
                port,
                "a port's name is at most 15 lower-case letters, digits and inner dashes; a number takes no quotes",
            ),
            None => self.require(matches!(port.value.as_i64(), Some(1..=65535)), port, "must be from 1 to 65535"),
        }
    }

    fn quantity(&mut self, field: &Field) {
        let holds = field.value.is_null() || amount(field.value).is_some_and(|amount| amount >= 0.0);
        self.require(holds, field, "must be a quantity from 0 up, such as 250m, 0.5 or 128Mi");
    }

    fn pod(&mut self, spec: &Field) {
        let dns = spec.get("dnsPolicy");
        self.choice(&dns, &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]);
        let has_server = spec.get("dnsConfig").get("nameservers").is_set();
        self.require(dns.text() != "None" || has_server, &dns, "None needs dnsConfig.nameservers");
        let shared = spec.get("shareProcessNamespace");
        self.require(!(shared.is_set() && spec.get("hostPID").is_set()), &shared, "cannot be used with hostPID");
        for toleration in spec.get("tolerations").items() {
            self.choice(&toleration.get("operator"), &["Equal", "Exists"]);
            self.choice(&toleration.get("effect"), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        }
        self.security(&spec.get("securityContext"));
        self.resources(&spec.get("resources"));
    }

    fn volume(&mut self, volume: &Field) {
        let sources: Vec<&str> = volume.fields().map(|(key, _)| key).filter(|key| *key != "name").collect();
        self.require(sources.len() < 2, volume, &format!("has {}; keep one", sources.join(" and ")));
        let host = volume.get("hostPath");
        self.require(host.value.is_null() || host.get("path").is_set(), &host.get("path"), "is required");
        self.without_dots(&host.get("path"));
        self.choice(&host.get("type"), &PATH_TYPES);
        self.quantity(&volume.get("emptyDir").get("sizeLimit"));
    }

    fn ports(&mut self, container: &Field, is_on_host: bool, taken: &mut BTreeSet<String>) {
        let mut names = BTreeSet::new();
        for port in container.get("ports").items() {
            let [name, inner, outer, protocol] =
                ["name", "containerPort", "hostPort", "protocol"].map(|it| port.get(it));
            if name.is_set() {
                self.port(&name);
            }
            self.unique(&name, &mut names);
            self.port(&inner);
            self.choice(&protocol, &["TCP", "UDP", "SCTP"]);
            let is_given = outer.is_set() && *outer.value != 0;
            if is_given {
                self.port(&outer);
                self.require(
                    !is_on_host || outer.value == inner.value,
                    &outer,
                    "must equal containerPort with hostNetwork",
                );
            }
            // On the host's network, every port is a host port.
            if is_given || is_on_host {
                let (number, protocol) = (if is_given { &outer } else { &inner }, protocol.text());
                let protocol = if protocol.is_empty() { "TCP" } else { protocol };
                let is_free = taken.insert(format!("{protocol} {} {}", port.get("hostIP").text(), number.value));
                self.require(is_free, number, &format!("host port {} is used twice", number.value));
            }
        }
    }

    fn container(&mut self, container: &Field) {
        self.choice(&container.get("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
        self.choice(&container.get("terminationMessagePolicy"), &["File", "FallbackToLogsOnError"]);
        self.choice(&container.get("restartPolicy"), &["Always", "OnFailure", "Never"]);
        self.resources(&container.get("resources"));
        self.security(&container.get("securityContext"));
        self.mounts(container);
        container.get("env").items().for_each(|variable| self.variable(&variable));
        for (kind, probe) in container.fields().filter(|(key, _)| PROBES.contains(key)) {
            self.handler(&probe, &["exec", "httpGet", "tcpSocket", "grpc"]);
            for timing in TIMINGS.map(|key| probe.get(key)) {
                self.require(timing.value.as_i64().is_none_or(|number| number >= 0), &timing, "must not be negative");
            }
            let successes = probe.get("successThreshold");
            let holds = kind == "readinessProbe" || successes.value.as_i64().is_none_or(|number| number <= 1);
            self.require(holds, &successes, "must be 1, except in a readinessProbe");
        }
        for (_, hook) in container.get("lifecycle").fields().filter(|(_, hook)| hook.value.is_object()) {
            self.handler(&hook, &["exec", "httpGet", "tcpSocket", "sleep"]);
        }
    }

    fn handler(&mut self, parent: &Field, kinds: &[&str]) {
        self.exactly_one(parent, kinds);
        for (kind, handler) in parent.fields() {
            match kind {
                "exec" => self.require(handler.get("command").is_set(), &handler.get("command"), "is required"),
                "httpGet" | "tcpSocket" | "grpc" => self.port(&handler.get("port")),
                _ => {}
            }
        }
        self.choice(&parent.get("httpGet").get("scheme"), &["HTTP", "HTTPS"]);
    }

    fn variable(&mut self, variable: &Field) {
        let [name, value, source] = ["name", "value", "valueFrom"].map(|key| variable.get(key));
        self.require(name.is_set() && !name.text().contains('='), &name, "must be a name, without =");
        if !source.value.is_null() {
            self.require(!value.is_set(), &source, "give either value or valueFrom");
            self.exactly_one(
                &source,
                &["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"],
            );
        }
    }

    fn mounts(&mut self, container: &Field) {
        let (mut paths, is_privileged) = (BTreeSet::new(), container.value["securityContext"]["privileged"] == true);
        for mount in container.get("volumeMounts").items() {
            self.unique(&mount.get("mountPath"), &mut paths);
            let inner = ["subPath", "subPathExpr"].map(|key| mount.get(key));
            for path in &inner {
                self.without_dots(path);
                self.require(!path.text().starts_with('/'), path, "must be a relative path");
            }
            self.require(!inner.iter().all(Field::is_set), &mount, "give either subPath or subPathExpr");
            let propagation = mount.get("mountPropagation");
            self.choice(&propagation, &["None", "HostToContainer", "Bidirectional"]);
            let holds = is_privileged || propagation.text() != "Bidirectional";
            self.require(holds, &propagation, "Bidirectional needs securityContext.privileged");
        }
    }

    fn resources(&mut self, resources: &Field) {
        let [requests, limits] = ["requests", "limits"].map(|key| resources.get(key));
        for (name, given) in requests.fields().chain(limits.fields()) {
            self.quantity(&given);
            let is_known = ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
            self.require(is_known || name.contains('/'), &given, "is not a resource; check its spelling");
        }
        for (name, request) in requests.fields() {
            // The server rounds to thousandths, which also hides the error of our arithmetic.
            let is_above = amount(request.value).zip(amount(&limits.value[name])).is_some_and(|(a, b)| a - b > 0.000_5);
            self.require(!is_above, &request, "must not be above its limit");
        }
    }

    fn security(&mut self, context: &Field) {
        for profile in ["seccompProfile", "appArmorProfile"] {
            self.choice(&context.get(profile).get("type"), &["RuntimeDefault", "Localhost", "Unconfined"]);
        }
        let escalation = context.get("allowPrivilegeEscalation");
        let holds = !(*escalation.value == false && context.get("privileged").is_set());
        self.require(holds, &escalation, "cannot be false in a privileged container");
    }
}
