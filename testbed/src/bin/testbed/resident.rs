//! A cluster that stays, and the way to end it from another process.
//!
//! Its owner listens on a socket. Unlike a file with a process id, a stale socket cannot point at a stranger.

use std::{
    fs,
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        fs::{MetadataExt, OpenOptionsExt, chown},
        net::{UnixListener, UnixStream},
    },
    path::Path,
};

use testbed::{Cluster, During};
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};

use crate::error::{Error, Result};

const DIR: &str = "target/testbed";
const SOCKET: &str = "target/testbed/down.sock";
const LOCK: &str = "target/testbed/lock";
const KUBECONFIG: &str = "target/testbed/kubeconfig";

/// The right to keep this folder's one cluster.
pub struct Resident {
    listener: UnixListener,
    _lock: fs::File,
}

impl Resident {
    pub fn claim() -> Result<Self> {
        fs::create_dir_all(DIR).and_then(|()| give_to_user(DIR)).during(format_args!("create {DIR}"))?;
        let lock = fs::File::create(LOCK).during(format_args!("create {LOCK}"))?;
        lock.try_lock().map_err(|_| Error::AlreadyUp)?;
        remove_files();
        let listener = UnixListener::bind(SOCKET).during(format_args!("listen on {SOCKET}"))?;
        give_to_user(SOCKET).during(format_args!("change the owner of {SOCKET}"))?;
        Ok(Self { listener, _lock: lock })
    }

    /// Returns after `down` or a signal, with the cluster gone. `announce` runs once no signal can be lost: a process
    /// that a script started in the background ignores Ctrl-C until it listens for it.
    pub fn keep<C>(self, cluster: C, announce: impl FnOnce(&C) -> Result<()>) -> Result<()> {
        let runtime = Builder::new_current_thread().enable_io().build().during("start a runtime")?;
        let listen = async { io::Result::Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]) };
        let signals = runtime.block_on(listen).during("listen for signals")?;
        announce(&cluster)?;
        let caller = runtime.block_on(self.dismissal(signals)).during("wait for `down`")?;
        drop(cluster);
        drop(self);
        // Hanging up is what tells `down` that all is gone.
        drop(caller);
        Ok(())
    }

    async fn dismissal(
        &self,
        [mut interrupt, mut terminate]: [Signal; 2],
    ) -> io::Result<Option<tokio::net::UnixStream>> {
        self.listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        tokio::select! {
            accepted = listener.accept() => Ok(Some(accepted?.0)),
            _ = interrupt.recv() => Ok(None),
            _ = terminate.recv() => Ok(None),
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        remove_files();
    }
}

/// Puts the kubeconfig where the user can read it, and says how to use it.
pub fn publish(cluster: &Cluster) -> Result<()> {
    let copy = || {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(KUBECONFIG)?;
        file.write_all(&fs::read(cluster.kubeconfig())?)?;
        give_to_user(KUBECONFIG)?;
        std::path::absolute(KUBECONFIG)
    };
    let kubeconfig = copy().during(format_args!("write {KUBECONFIG}"))?;
    println!("\nThe cluster is running, with its logs in {}. To use it:\n", cluster.logs_dir().display());
    println!("  export KUBECONFIG={}", kubeconfig.display());
    println!("  {} get nodes", testbed::find_tool("kubectl")?.display());
    println!("\nTo remove it:\n\n  make down");
    Ok(())
}

pub fn down() -> Result<()> {
    match UnixStream::connect(SOCKET) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            println!("No cluster is running.");
        }
        connection => {
            // The owner says nothing. It hangs up or dies, and either way the cluster has ended.
            let _ = connection.during(format_args!("connect to {SOCKET}"))?.read(&mut [0]);
            println!("The cluster is gone.");
        }
    }
    Ok(())
}

fn remove_files() {
    for path in [SOCKET, KUBECONFIG] {
        let _ = fs::remove_file(path);
    }
}

/// Under sudo, the user is whoever owns the checkout.
fn give_to_user(path: &str) -> io::Result<()> {
    let checkout = Path::new(".").metadata()?;
    chown(path, Some(checkout.uid()), Some(checkout.gid()))
}
