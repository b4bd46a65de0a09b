//! Kubernetes' control plane, on the host's loopback. Under emulation it would take a guest's whole CPU.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use stallscope_tests::*;
use tempfile::TempDir;

pub fn programs() -> PathBuf {
    env::var_os("KUBERNETES_BIN")
        .expect("KUBERNETES_BIN is set by `cargo xtask test --long`")
        .into()
}

/// The fields drop in this order.
pub struct ControlPlane {
    servers: Vec<Running>,
    pub port: u16,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start() -> Self {
        let (folder, [port, clients, peers]) =
            (TempDir::new().unwrap(), [(); 3].map(|()| free_port()));
        let mut cluster = Self { servers: Vec::new(), port, folder };
        let token = cluster.sh("openssl rand -hex 16");
        cluster.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -keyout key -out client.crt
            echo {token},admin,admin,system:masters > tokens"
        ));
        let config = format!(
            "{{apiVersion: v1, kind: Config, current-context: test,
              clusters: [{{name: test, cluster: {{server: 'https://127.0.0.1:{port}', insecure-skip-tls-verify: true}}}}],
              users: [{{name: test, user: {{token: '{token}'}}}}],
              contexts: [{{name: test, context: {{cluster: test, user: test}}}}]}}"
        );
        fs::write(cluster.folder().join("kubeconfig"), format!("# YAML\n{config}")).unwrap();
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        cluster.serve("etcd", &format!(
            "--data-dir=data --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        ));
        cluster.serve("kube-apiserver", &format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --cert-dir=.
            --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 --token-auth-file=tokens
            --service-account-issuer=test --service-account-key-file=key --service-account-signing-key-file=key
            --kubelet-client-certificate=client.crt --kubelet-client-key=key --kubelet-preferred-address-types=Hostname"
        ));
        wait_until("the API server is ready", || {
            cluster.shell("kubectl get --raw /readyz").output().unwrap().stdout == b"ok"
        });
        let client = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        cluster.serve("kube-scheduler", client);
        let controllers = "daemonset,job,serviceaccount,root-ca-cert-publisher,nodelifecycle";
        cluster.serve(
            "kube-controller-manager",
            &format!("{client} --controllers={controllers} --node-monitor-grace-period=10m"),
        );
        cluster
    }

    fn serve(&mut self, name: &str, arguments: &str) {
        let log = File::create(self.folder().join(name).with_extension("log")).unwrap();
        let mut command = Command::new(programs().join(name));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            .env_clear()
            .stderr(log);
        self.servers.push(Running::start(&mut command));
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// In the folder, with this cluster's kubectl, and with what the folder's `bin` has.
    pub fn shell(&self, script: &str) -> Command {
        let (mut command, folder) = (shell(script), self.folder().display());
        command.current_dir(&self.folder).env_clear().env("HOME", self.folder());
        command
            .env("PATH", format!("{folder}/bin:{}:/usr/sbin:/usr/bin:/bin", programs().display()));
        command.env("KUBECONFIG", format!("{folder}/kubeconfig"));
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(&mut self.shell(script))
    }
}
