//! The fault proxy against a real API server. Each test has its own proxy and namespace.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
    sync::OnceLock,
    time::{Duration, Instant},
};

use testbed::{Cluster, Fault, FaultProxy, Options, Rule};

use crate::{BRIEFLY, SOON, boot, eventually};

struct Scene {
    cluster: &'static Cluster,
    proxy: FaultProxy,
    namespace: &'static str,
}

impl Scene {
    fn new(namespace: &'static str) -> Option<Self> {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        let options = Options::api_only();
        let cluster = Cluster::can_boot(&options).then(|| CLUSTER.get_or_init(|| boot(options).unwrap()))?;
        cluster.kubectl(["create", "namespace", namespace]).unwrap();
        Some(Self { cluster, proxy: FaultProxy::start_as_admin(cluster, namespace).unwrap(), namespace })
    }

    fn connect(&self) -> Client {
        let path = format!("/api/v1/namespaces/{}/configmaps", self.namespace);
        Client { stream: TcpStream::connect(self.proxy.address()).unwrap(), path, received: String::new() }
    }

    fn watch(&self) -> Client {
        // Version 0 starts from whatever the API server's cache has, which an older etcd cannot vouch for.
        let mut client = self.connect().send("GET", "?watch=true&resourceVersion=0", "");
        client.expect("200 OK");
        client
    }

    fn post(&self, name: &str) -> Client {
        self.connect().send("POST", "", &format!(r#"{{"metadata":{{"name":"{name}"}}}}"#))
    }

    fn create(&self, name: &str) {
        self.post(name).expect("201 Created");
    }

    fn exists(&self, name: &str) -> bool {
        let get = ["get", "configmap", name, "--namespace", self.namespace, "--ignore-not-found"];
        !self.cluster.kubectl(get).unwrap().is_empty()
    }
}

/// A bare connection, because HTTP libraries hide the difference between silence, a close and a reset.
struct Client {
    stream: TcpStream,
    path: String,
    received: String,
}

impl Client {
    fn send(mut self, method: &str, query: &str, body: &str) -> Self {
        let headers = format!("Host: proxy\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        let request = format!("{method} {}{query} HTTP/1.1\r\n{headers}\r\n\r\n{body}", self.path);
        self.stream.write_all(request.as_bytes()).unwrap();
        self
    }

    fn read_until(&mut self, text: &str, timeout: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(timeout))?;
        while !self.received.contains(text) {
            let mut buffer = [0; 4096];
            match self.stream.read(&mut buffer)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => self.received += &String::from_utf8_lossy(&buffer[..length]),
            }
        }
        Ok(())
    }

    #[track_caller]
    fn expect(&mut self, text: &str) {
        let result = self.read_until(text, SOON);
        assert!(result.is_ok(), "{result:?} before {text:?} in {}", self.received);
    }

    #[track_caller]
    fn expect_open_without(&mut self, text: &str) {
        assert_eq!(self.read_until(text, BRIEFLY).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }

    #[track_caller]
    fn expect_reset(&mut self) {
        assert_eq!(self.read_until("\0", SOON).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn clients_act_as_the_service_account() {
    let Some(Scene { cluster, namespace, .. }) = Scene::new("identity") else { return };
    cluster.kubectl(["create", "serviceaccount", "operator", "--namespace", namespace]).unwrap();
    let proxy = FaultProxy::start(cluster, namespace, "operator").unwrap();
    let kubeconfig = format!("--kubeconfig={}", proxy.kubeconfig().display());

    let refusal = cluster.kubectl([&kubeconfig, "get", "pods"]).unwrap_err().to_string();
    assert!(refusal.contains("system:serviceaccount:identity:operator"), "{refusal}");
    let last = proxy.requests().pop().unwrap();
    assert_eq!((&*last.method, &*last.resource(), &*last.query, last.status), ("GET", "pods", "limit=500", Some(403)));
}

#[test]
fn an_error_replaces_only_the_matching_requests() {
    let Some(scene) = Scene::new("errors") else { return };
    let misses = [
        Rule::new(Fault::Reset).resource("configmaps/status"),
        Rule::new(Fault::Reset).resource("namespaces"),
        Rule::new(Fault::Reset).path("elsewhere"),
        Rule::new(Fault::Reset).method("DELETE"),
        Rule::new(Fault::Reset).watch(true),
    ]
    .map(|rule| scene.proxy.add(rule));
    for (code, reason) in [(429, "TooManyRequests"), (500, "InternalError"), (504, "Timeout")] {
        let rule = scene.proxy.add(Rule::new(Fault::Status(code)).method("post").resource("configmaps").times(2));
        for _ in 0..2 {
            let mut client = scene.post("refused");
            client.expect(&format!("HTTP/1.1 {code}"));
            client.expect(&format!(r#""reason":"{reason}""#));
        }
        scene.create(&format!("after-{code}"));
        assert_eq!(scene.proxy.fired(rule), 2);
    }
    assert!(!scene.exists("refused"));
    assert_eq!(misses.map(|rule| scene.proxy.fired(rule)), [0; 5]);
}

#[test]
fn a_lost_reply_leaves_the_write_done() {
    let Some(scene) = Scene::new("lost") else { return };
    scene.proxy.add(Rule::new(Fault::LoseReply).times(1));
    scene.post("once").expect_reset();
    scene.post("once").expect("AlreadyExists");
    assert_eq!(scene.proxy.requests()[0].status, Some(201));
}

#[test]
fn a_held_write_lands_after_its_client_has_left() {
    let Some(scene) = Scene::new("held") else { return };
    let hold = scene.proxy.add(Rule::new(Fault::Hold).times(1));
    scene.post("late").expect_open_without("HTTP");
    eventually("the rule to fire", || scene.proxy.fired(hold) == 1);
    scene.create("overtaking");
    assert!(!scene.exists("late"));
    scene.proxy.remove(hold);
    eventually("the held write", || scene.exists("late"));

    scene.proxy.add(Rule::new(Fault::Delay(BRIEFLY)));
    let started = Instant::now();
    scene.create("delayed");
    assert!(started.elapsed() >= BRIEFLY);
}

#[test]
fn an_open_watch_lags_freezes_and_expires() {
    let Some(scene) = Scene::new("watch") else { return };
    let mut watch = scene.watch();
    scene.proxy.add(Rule::new(Fault::Lag(BRIEFLY)));
    let started = Instant::now();
    scene.create("lagged");
    watch.expect("lagged");
    assert!(started.elapsed() >= BRIEFLY);
    scene.proxy.clear();

    let freeze = scene.proxy.add(Rule::new(Fault::Freeze));
    scene.create("frozen");
    watch.expect_open_without("frozen");
    scene.proxy.remove(freeze);
    watch.expect("frozen");

    let expire = scene.proxy.add(Rule::new(Fault::Expire).times(1));
    watch.expect(r#""code":410"#);
    watch.expect("\r\n0\r\n\r\n");
    scene.watch().expect("frozen");
    assert_eq!([freeze, expire].map(|rule| scene.proxy.fired(rule)), [1, 1]);
}

#[test]
fn silence_kills_only_what_is_open() {
    let Some(scene) = Scene::new("silence") else { return };
    let (idle, mut watch) = (scene.connect(), scene.watch());
    scene.proxy.add(Rule::new(Fault::SilenceWatches));
    scene.proxy.clear();
    scene.create("unheard");
    scene.watch().expect("unheard");
    watch.expect_open_without("unheard");

    scene.proxy.add(Rule::new(Fault::SilenceConnections));
    idle.send("GET", "", "").expect_open_without("HTTP");
    scene.create("fresh");
}

#[test]
fn everything_can_be_cut_and_restored() {
    let Some(scene) = Scene::new("cut") else { return };
    let mut watch = scene.watch();
    scene.proxy.add(Rule::new(Fault::Reset));
    watch.expect_reset();
    scene.post("reset").expect_reset();
    scene.proxy.clear();

    let mut watch = scene.watch();
    let hole = scene.proxy.add(Rule::new(Fault::BlackHole));
    let mut post = scene.post("swallowed");
    eventually("the rule to fire", || scene.proxy.fired(hole) == 2);
    post.expect_open_without("HTTP");
    scene.proxy.remove(hole);
    post.expect_reset();
    watch.expect_reset();
    scene.create("restored");
    assert!(!scene.exists("reset") && !scene.exists("swallowed"));
}
