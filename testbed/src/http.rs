//! The least HTTP that polling a pod takes.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

pub(crate) fn get(stream: TcpStream, path: &str, timeout: Duration) -> io::Result<HttpResponse> {
    stream.set_read_timeout(Some(timeout))?;
    let host = stream.peer_addr()?;
    exchange(stream, host, &format!("GET {path}"), "")
}

/// `line` is the method and the path. A body is a JSON merge patch.
pub(crate) fn exchange(
    mut stream: impl Read + Write,
    host: SocketAddr,
    line: &str,
    body: &str,
) -> io::Result<HttpResponse> {
    let about = format!("Content-Type: application/merge-patch+json\r\nContent-Length: {}\r\n", body.len());
    let about = if body.is_empty() { "" } else { &about };
    // HTTP/1.0 rules out chunks and keep-alive: the body is whatever comes before the end of the stream.
    stream.write_all(format!("{line} HTTP/1.0\r\nHost: {host}\r\n{about}\r\n{body}").as_bytes())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    let reply = String::from_utf8_lossy(&reply);
    parse(&reply).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, format!("not an HTTP response: {reply:?}")))
}

fn parse(reply: &str) -> Option<HttpResponse> {
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some(HttpResponse { status: head.split_whitespace().nth(1)?.parse().ok()?, body: body.to_owned() })
}
