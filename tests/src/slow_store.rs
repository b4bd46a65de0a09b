//! A folder of real files behind a delay: as a mount, or as a bucket of an S3 server.

use std::{
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use crate::{Running, SlowProxy, built, free_port, run, wait_until};

/// `slow-mirror`, mounted.
pub struct SlowMirror {
    server: Running,
    mount: TempDir,
}

impl SlowMirror {
    pub fn of(folder: &Path) -> Self {
        let mount = TempDir::new().unwrap();
        let device = || mount.path().metadata().unwrap().dev();
        let beneath = device();
        let server = Running::start(
            Command::new(built("slow-mirror")).arg(folder).arg(mount.path()).stdin(Stdio::piped()),
        );
        wait_until("slow-mirror is mounted", || device() != beneath);
        Self { server, mount }
    }

    pub fn path(&self) -> &Path {
        self.mount.path()
    }

    /// Of each open, read and write.
    pub fn set_delay(&self, delay: Duration) {
        _ = writeln!(self.server.0.stdin.as_ref().unwrap(), "{}", delay.as_micros());
    }
}

impl Drop for SlowMirror {
    fn drop(&mut self) {
        self.server.0.stdin = None;
        _ = self.server.wait();
    }
}

/// rclone's S3 server behind a proxy. It takes any key, or none.
pub struct SlowS3 {
    pub endpoint: String,
    /// What clients have to trust, with TLS.
    pub certificate: Option<PathBuf>,
    proxy: SlowProxy,
    _server: Running,
    _home: TempDir,
}

impl SlowS3 {
    /// Each folder in `buckets` is one. Their files have to be there before the first request.
    pub fn start(rclone: &Path, buckets: &Path, has_tls: bool) -> Self {
        let home = TempDir::new().unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut command = Command::new(rclone);
        command.env_clear().env("HOME", home.path()).stdin(Stdio::null());
        command.stderr(fs::File::create(home.path().join("log")).unwrap());
        command.args(["serve", "s3", "--addr", &address.to_string()]).arg(buckets);
        let certificate = has_tls.then(|| {
            let (certificate, key) = self_signed(home.path());
            command.arg("--cert").arg(&certificate).arg("--key").arg(key);
            certificate
        });
        let server = Running::start(&mut command);
        wait_until("rclone listens", || TcpStream::connect(address).is_ok());
        let proxy = SlowProxy::start(address);
        let endpoint = format!("{}://{}", if has_tls { "https" } else { "http" }, proxy.address);
        Self { endpoint, certificate, proxy, _server: server, _home: home }
    }

    /// Of each round trip.
    pub fn set_delay(&self, delay: Duration) {
        self.proxy.delay.set(delay);
    }
}

fn self_signed(folder: &Path) -> (PathBuf, PathBuf) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
        -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1 -out certificate -keyout key";
    run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder));
    (folder.join("certificate"), folder.join("key"))
}
