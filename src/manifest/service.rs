//! The containers that make up a running pod, and how the kubelet probes them.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::Value;

use super::container::items;
use super::pod::text;

/// A container or a sidecar.
#[derive(Clone, Debug, PartialEq)]
pub struct Service<'a> {
    pub name: &'a str,
    pub restart: Restart,
    /// In the order of [`ProbeKind`].
    pub probes: Vec<Probe>,
}

/// After which exits the kubelet starts a container again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

/// The kubelet kills a container that fails either of the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    Startup,
    Liveness,
    Readiness,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub kind: ProbeKind,
    pub action: ProbeAction,
    /// Unset for the pod's own address.
    pub host: Option<String>,
    pub timeout: Duration,
    /// For how long it can fail, at the most, before the kubelet acts on that.
    pub tolerance: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeAction {
    Http { port: u16, path: String, tls: bool, headers: Vec<(String, String)> },
    Tcp { port: u16 },
    Grpc { port: u16, service: String },
    Exec { command: Vec<String> },
}

impl Display for ProbeKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Startup => "startupProbe",
            Self::Liveness => "livenessProbe",
            Self::Readiness => "readinessProbe",
        })
    }
}

impl<'a> Service<'a> {
    pub(super) fn of(container: &'a Value) -> Self {
        let restart = match text(&container["restartPolicy"]) {
            "Never" if items(&container["restartPolicyRules"]).next().is_none() => Restart::Never,
            "Never" | "OnFailure" => Restart::OnFailure,
            _ => Restart::Always,
        };
        let kinds = [ProbeKind::Startup, ProbeKind::Liveness, ProbeKind::Readiness];
        let probes = kinds.into_iter().filter_map(|kind| Probe::of(container, kind)).collect();
        Self { name: text(&container["name"]), restart, probes }
    }

    /// The probe that best tells whether it serves.
    pub fn telling_probe(&self) -> Option<&Probe> {
        self.probes.last()
    }
}

impl Probe {
    fn of(container: &Value, kind: ProbeKind) -> Option<Self> {
        let probe = &container[kind.to_string()];
        let (way, handler) = ["httpGet", "tcpSocket", "grpc", "exec"]
            .into_iter()
            .map(|way| (way, &probe[way]))
            .find(|(_, handler)| handler.is_object())?;
        let named = items(&container["ports"]).find(|port| port["name"] == handler["port"]);
        let port = named.map_or(&handler["port"], |port| &port["containerPort"]).as_u64();
        // A probe that the kubelet cannot make has no result: it never passes, and never kills.
        let port = match port.and_then(|port| port.try_into().ok()) {
            None if way != "exec" && kind == ProbeKind::Liveness => return None,
            port => port.unwrap_or(0),
        };
        let header = |header: &Value| (text(&header["name"]).into(), text(&header["value"]).into());
        let action = match way {
            "httpGet" => ProbeAction::Http {
                port,
                path: format!("/{}", text(&handler["path"]).trim_start_matches('/')),
                tls: handler["scheme"] == "HTTPS",
                headers: items(&handler["httpHeaders"]).map(header).collect(),
            },
            "tcpSocket" => ProbeAction::Tcp { port },
            "grpc" => ProbeAction::Grpc { port, service: text(&handler["service"]).into() },
            _ => ProbeAction::Exec {
                command: items(&handler["command"]).map(|word| with_variables(text(word), container)).collect(),
            },
        };
        let number = |key: &str, default: u64| probe[key].as_u64().filter(|given| *given > 0).unwrap_or(default);
        let timeout = number("timeoutSeconds", 1);
        let failures = number("failureThreshold", 3).saturating_mul(number("periodSeconds", 10).max(timeout));
        Some(Self {
            kind,
            action,
            host: handler["host"].as_str().filter(|host| !host.is_empty()).map(String::from),
            timeout: Duration::from_secs(timeout),
            tolerance: Duration::from_secs(
                number("initialDelaySeconds", 0).saturating_add(failures).saturating_add(timeout),
            ),
        })
    }

    pub(super) fn port(&self) -> Option<u16> {
        match self.action {
            ProbeAction::Http { port, .. } | ProbeAction::Tcp { port } | ProbeAction::Grpc { port, .. } => Some(port),
            ProbeAction::Exec { .. } => None,
        }
    }
}

/// The kubelet replaces `$(NAME)` in a command or an exec probe with the container's literal variables, in one pass.
pub(crate) fn with_variables(mut word: &str, container: &Value) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = word.split_once('$') {
        expanded.push_str(before);
        let (piece, rest) = match after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            Some((name, rest)) => {
                let variable = items(&container["env"]).filter(|variable| variable["name"] == name).last();
                (variable.map_or(format!("$({name})"), |variable| text(&variable["value"]).into()), rest)
            }
            None => ("$".into(), after.strip_prefix('$').unwrap_or(after)),
        };
        expanded.push_str(&piece);
        word = rest;
    }
    expanded + word
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_expanded_once_and_the_last_of_a_name_wins() {
        let env =
            [("A", "first"), ("A", "$(B)"), ("B", "b")].map(|(name, value)| json!({"name": name, "value": value}));
        for (word, expected) in [("$(A)/$(B)", "$(B)/b"), ("$$(B) $B $(C) $(B $", "$(B) $B $(C) $(B $")] {
            assert_eq!(with_variables(word, &json!({"env": env})), expected);
        }
    }

    #[test]
    fn the_tolerance_covers_the_delay_and_every_allowed_failure() {
        let tolerance = |mut probe: Value| {
            probe["tcpSocket"] = json!({"port": 1});
            Service::of(&json!({"livenessProbe": probe})).probes[0].tolerance.as_secs()
        };
        assert_eq!(tolerance(json!({"initialDelaySeconds": 15})), 46);
        assert_eq!(tolerance(json!({"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2})), 15);
    }
}
