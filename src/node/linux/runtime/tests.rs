use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet};

use super::*;

const CONTAINERD: &str = "/run/containerd/containerd.sock";
const CRIO: &str = "/run/crio/crio.sock";
const K3S: &str = USUAL_SOCKETS[0];
const K0S: &str = USUAL_SOCKETS[1];

#[derive(Clone, Copy)]
enum Fake {
    /// With one sandbox: its set, and its state.
    Lists(&'static str, i32),
    NoCri,
    Hangs,
}

fn write(root: &Path, path: &str, content: &str) -> PathBuf {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    drop(fs::remove_file(&path));
    fs::write(&path, content).unwrap();
    path
}

fn bind(root: &Path, path: &str) -> UnixListener {
    let path = write(root, path, "");
    fs::remove_file(&path).unwrap();
    UnixListener::bind(path).unwrap()
}

fn serve(root: &Path, path: &str, fake: Fake) -> JoinHandle<()> {
    let listener = bind(root, path);
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(answer(stream, fake));
        }
    })
}

/// Just enough HTTP/2 for a gRPC call, as nothing else here needs a server for it.
async fn answer(mut stream: UnixStream, fake: Fake) -> io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    const STATUS_200: u8 = 0x88;
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap().to_be_bytes();
    let frame = |kind, flags, id: &[u8], body: &[u8]| [&length(body)[1..], &[kind, flags], id, body].concat();
    let (items, status) = match fake {
        Fake::Lists(set, state) => (vec![Sandbox { state, labels: [(labels::SET.into(), set.into())].into() }], b"00"),
        Fake::NoCri => (Vec::new(), b"12"),
        Fake::Hangs => return std::future::pending().await,
    };
    let status = status.strip_prefix(b"0").unwrap_or(status);
    let trailers = [b"\0\x0bgrpc-status", &length(status)[3..], status].concat();
    let message = Sandboxes { items }.encode_to_vec();
    stream.read_exact(&mut [0; 24]).await?;
    stream.write_all(&frame(SETTINGS, 0, &[0; 4], &[])).await?;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await?;
        stream.read_exact(&mut vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))]).await?;
        if head[3] == DATA && head[4] & END_STREAM != 0 {
            let frames = [
                frame(HEADERS, END_HEADERS, &head[5..], &[STATUS_200]),
                frame(DATA, 0, &head[5..], &[&[0][..], &length(&message), &message].concat()),
                frame(HEADERS, END_HEADERS | END_STREAM, &head[5..], &trailers),
            ];
            stream.write_all(&frames.concat()).await?;
        }
    }
}

async fn set_behind(channel: Channel) -> Option<String> {
    let answer: Sandboxes = cri::call(channel, "/a.B/C", cri::ListSandboxes { filter: None }).await.ok()?;
    Some(answer.items[0].labels[labels::SET].clone())
}

async fn chosen(root: &Path, given: Option<&str>, is_in_pod: bool) -> String {
    let channel = timeout(PATIENCE / 2, choose(root, given, "web", is_in_pod)).await.unwrap().unwrap();
    set_behind(channel).await.unwrap()
}

#[tokio::test]
async fn no_other_socket_delays_the_runtime_of_our_pod() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    drop(bind(root, CRIO));
    serve(root, K3S, Fake::Hangs);
    serve(root, K0S, Fake::NoCri);
    serve(root, "/given.sock", Fake::Lists("other", 0));
    serve(root, CONTAINERD, Fake::Lists("web", 0));
    for is_in_pod in [true, false] {
        assert_eq!(chosen(root, Some("/given.sock"), is_in_pod).await, "web");
    }
}

#[tokio::test]
async fn the_kubelet_says_where_an_unusual_socket_is() {
    for (arguments, file) in [
        ("--container-runtime-endpoint=unix:///odd.sock", "/unread"),
        ("--container-runtime-endpoint\0/odd.sock", "/unread"),
        ("--config=/etc/kubelet.yaml", "/etc/kubelet.yaml"),
        ("--config-dir\0/etc/kubelet.d", "/etc/kubelet.d/1.conf"),
        ("", USUAL_CONFIGS[0]),
    ] {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(root, "/proc/7/comm", "kubelet\n");
        write(root, "/proc/7/cmdline", &format!("/bin/kubelet\0{arguments}\0"));
        write(root, file, "containerRuntimeEndpoint: unix:///odd.sock");
        serve(root, CRIO, Fake::Hangs);
        serve(root, "/odd.sock", Fake::Lists("web", 0));
        assert_eq!(chosen(root, None, true).await, "web", "{arguments}");
    }
}

#[tokio::test]
async fn only_a_shell_settles_for_a_runtime_without_our_pod() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    drop(bind(root, CRIO));
    serve(root, K0S, Fake::NoCri);
    serve(root, K3S, Fake::Lists("web", 1));
    assert_eq!(chosen(root, None, false).await, "web");
    serve(root, CONTAINERD, Fake::Lists("other", 0));
    assert_eq!(chosen(root, None, false).await, "other");
    let error = choose(root, Some("/typo.sock"), "web", true).await.unwrap_err();
    for tried in USUAL_SOCKETS.into_iter().chain(["/typo.sock", "does not run this pod", "not implemented"]) {
        assert!(error.contains(tried), "{error}");
    }
}

#[tokio::test]
async fn the_channel_outlives_a_restart_of_the_runtime() {
    let root = tempfile::tempdir().unwrap();
    let server = serve(root.path(), CONTAINERD, Fake::Lists("web", 0));
    let channel = choose(root.path(), None, "web", true).await.unwrap();
    server.abort();
    server.await.unwrap_err();
    assert_eq!(set_behind(channel.clone()).await, None);
    serve(root.path(), CONTAINERD, Fake::Lists("again", 0));
    assert_eq!(set_behind(channel).await.as_deref(), Some("again"));
}
