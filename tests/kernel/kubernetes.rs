//! The DaemonSet of deploy/, on a real API server. Every test that needs one, or etcd, goes here,
//! so that the filter `kubernetes::` selects them all.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use stallscope_tests::*;
use tempfile::TempDir;

/// etcd and an API server, on loopback.
struct Kubernetes {
    _servers: [Running; 2],
    port: u16,
    folder: TempDir,
}

impl Kubernetes {
    fn start() -> Self {
        let (folder, [port, clients, peers]) =
            (TempDir::new().unwrap(), [(); 3].map(|()| free_port()));
        run(shell("openssl genrsa -out key 2048; echo test,admin,admin,system:masters > tokens")
            .current_dir(&folder));
        let start = |name: &str, arguments: String| {
            let program = Path::new(
                &env::var_os("KUBERNETES_BIN")
                    .expect("KUBERNETES_BIN is set by `cargo xtask test`"),
            )
            .join(name);
            Running::start(
                Command::new(program)
                    .args(arguments.split_whitespace())
                    .current_dir(&folder)
                    .env_clear()
                    .stderr(Stdio::null()),
            )
        };
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "--data-dir=data --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let api = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --cert-dir=.
            --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 --token-auth-file=tokens
            --service-account-issuer=test --service-account-key-file=key --service-account-signing-key-file=key"
        );
        let cluster =
            Self { _servers: [start("kube-apiserver", api), start("etcd", etcd)], port, folder };
        wait_until("the API server is ready", || cluster.call("/readyz", None) == "ok");
        cluster
    }

    fn call(&self, path: &str, yaml: Option<&str>) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "--cacert",
            "apiserver.crt",
            "-H",
            "Authorization: Bearer test",
            "-H",
            "Content-Type: application/yaml",
        ]);
        curl.args(yaml.into_iter().flat_map(|yaml| ["--data-binary", yaml]))
            .arg(format!("https://127.0.0.1:{}{path}", self.port));
        String::from_utf8(curl.current_dir(&self.folder).output().unwrap().stdout).unwrap()
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn kubernetes_accepts_the_daemon_set() {
    let (cluster, manifest) = (
        Kubernetes::start(),
        fs::read_to_string(in_repository("deploy/kubernetes/daemonset.yaml")).unwrap(),
    );
    let (namespace, daemon_set) = manifest.split_once("\n---\n").unwrap();
    let create = |path: &str, yaml: &str| {
        Report::parse(&cluster.call(&format!("{path}?fieldValidation=Strict"), Some(yaml)))
    };
    let path = "/apis/apps/v1/namespaces/stallscope/daemonsets";
    assert_eq!(create("/api/v1/namespaces", namespace)["kind"], "Namespace");
    let misspelt = create(path, &daemon_set.replace("hostPID", "hostPid"));
    assert!(
        misspelt["status"] == "Failure" && misspelt.text("message").contains("hostPid"),
        "{misspelt:?}"
    );
    let created = create(path, daemon_set);
    assert_eq!(created["kind"], "DaemonSet", "{created:?}");
    // Its arguments have to be ones that `serve` takes.
    let arguments = created.rows("spec/template/spec/containers/0/args");
    assert_eq!(arguments[0].0, "serve");
    run(stallscope("")
        .args(arguments.iter().map(|argument| argument.0.as_str().unwrap()))
        .arg("--help"));
}
