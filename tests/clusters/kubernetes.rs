//! The DaemonSet of deploy/ and the manual's kubectl lines, under a real kubelet, containerd and runc.

use std::fs;

use stallscope_tests::*;

use crate::{
    control_plane::{ControlPlane, programs},
    guest::Guest,
};

/// It only waits. The test has it read.
const JOB: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: ml}
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsUser: 61001}
      containers: [{name: loader, image: 'localhost/base:1', volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, hostPath: {path: /run/data}}]
";
/// CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE, CAP_PERFMON and CAP_BPF.
const CAPABILITIES: u64 = 1 << 2 | 1 << 19 | 1 << 38 | 1 << 39;

/// A base of the host's C library and busybox, and on it the image of the Dockerfile.
fn build_images(cluster: &ControlPlane) {
    let (program, dockerfile) =
        (stallscope("").get_program().to_owned(), in_repository("deploy/kubernetes/Dockerfile"));
    let script = r#"mkdir -p bin base/bin built/bin context; ln -s "$0" bin/stallscope; strip -o built/bin/stallscope "$0"
        cp --parents --dereference $(ldd "$0" | grep -o '/[^ ]*') /bin/busybox base
        for name in sh dd sleep; do ln -s busybox base/bin/$name; done
        printf 'FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/bin\nCMD ["sleep", "86400"]\n' > Dockerfile
        buildah="buildah --root $PWD/storage --runroot $PWD/state --storage-driver vfs"
        $buildah build --quiet --pull-never --isolation chroot -t base:1 -f Dockerfile base
        $buildah build --quiet --pull-never --isolation chroot -t stallscope:1 -f "$1" \
            --build-arg BASE=localhost/base:1 --build-context built="$PWD/built" context
        for name in base stallscope; do $buildah push --quiet $name:1 docker-archive:$name.tar:localhost/$name:1; done"#;
    // buildah keeps a cache under /var/lib, whatever it is told.
    let privately = r#"exec unshare --mount sh -ec "mount -t tmpfs none /var/lib; $0" "$@""#;
    run(cluster.shell(privately).arg(script).arg(program).arg(dockerfile));
}

/// The pod's name and address, once it is ready.
fn ready_pod(cluster: &ControlPlane, node: &mut Guest, namespace: &str) -> (String, String) {
    node.wait_until(&format!("a pod in {namespace}"), |_| {
        let pods = Report::parse(&cluster.sh(&format!("kubectl -n {namespace} get pods -o json")));
        let pod = pods.rows("items").pop()?;
        let is_ready = pod.0.pointer("/status/containerStatuses/0/ready")? == true;
        is_ready.then(|| (pod.text("metadata/name").into(), pod.text("status/podIP").into()))
    })
}

#[test]
#[ignore = "needs guests: run `cargo xtask test --long`"]
fn the_daemon_set_runs_with_its_own_privileges_and_names_another_pods_reads() {
    let cluster = ControlPlane::start();
    build_images(&cluster);
    let port = free_port();
    let forwards = format!(
        "hostfwd=tcp:127.0.0.1:{port}-:{port},guestfwd=tcp:10.0.2.100:6443-cmd:busybox nc 127.0.0.1 {}",
        cluster.port
    );
    let mut node = Guest::boot(1, &format!("user,restrict=on,{forwards}"));
    node.logs = "tail -n 30 /var/log/containerd.log /var/log/kubelet.log /var/log/containers/*";
    node.sh(&format!(
        "truncate -s 32M /run/disk; mkfs.ext4 -q /run/disk; mkdir /run/data; mount -o loop /run/disk /run/data
        head -c 4M /dev/zero > /run/data/shard; sync
        '{}' '{}' '{}' {port}",
        in_repository("tests/clusters/start-kubelet").display(),
        programs().display(),
        cluster.folder().display()
    ));
    let manifest = fs::read_to_string(in_repository("deploy/kubernetes/daemonset.yaml")).unwrap();
    let with_image = manifest.replace("image: stallscope:0.1.0", "image: localhost/stallscope:1");
    fs::write(cluster.folder().join("all.yaml"), format!("{with_image}---{JOB}")).unwrap();
    cluster.sh("kubectl create namespace ml; kubectl apply --validate=strict -f all.yaml");
    let [(agent, address), (reader, _)] =
        ["stallscope", "ml"].map(|namespace| ready_pod(&cluster, &mut node, namespace));

    let status = node.sh("cat /proc/$(pgrep -ofx 'stallscope serve.*')/status");
    for line in [&format!("CapEff:\t{CAPABILITIES:016x}"), "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{line} in {status}");
    }
    let dd = "dd if=/data/shard of=/dev/null bs=4k count=200 iflag=direct";
    cluster.sh(&format!("kubectl -n ml exec {reader} -- {dd}"));
    let reads =
        format!("busybox wget -qO- http://{address}:9843/metrics | grep ^stallscope_ios_total");
    node.wait_for(&reads, |series| {
        let parts = ["namespace=\"ml\"", &format!("pod=\"{reader}\""), "op=\"read\""];
        series
            .lines()
            .any(|line| parts.iter().all(|part| line.contains(part)) && line.ends_with(" 200"))
    });

    let _reading = Running::start(&mut cluster.shell(&format!(
        "exec kubectl -n ml exec {reader} -- sh -c 'while {dd} 2>/dev/null; do sleep 1; done'"
    )));
    let manual = fs::read_to_string(in_repository("docs/cluster.md")).unwrap();
    let lines = manual.split("```bash\n").nth(1).unwrap().split("```").next().unwrap();
    let text = run(cluster.shell("exec bash -ec \"$0\"").arg(lines));
    println!("{text}");
    let report = Report::parse(&cluster.sh("stallscope report run --format json"));
    assert!(text.contains(&reader) && report["hosts/0/name"] == "localhost", "{text}");
    for process in report.nonempty_rows("processes") {
        assert!(
            process["pod"] == format!("ml/{reader}") && process["container"] == "loader",
            "{process:?}"
        );
    }
    assert!(report.count("total/read/requests") >= 1000, "{report:?}");

    let recorded = cluster.sh(&format!("kubectl -n stallscope exec {agent} -- stallscope report /var/lib/stallscope --pod ml/{reader}"));
    assert!(recorded.contains("/data/shard"), "{recorded}");
    let patch = in_repository("deploy/kubernetes/gpu-operator.yaml");
    let patched = cluster.sh(&format!("kubectl -n stallscope patch daemonset stallscope --dry-run=server -o json --patch-file '{}'", patch.display()));
    assert_eq!(Report::parse(&patched)["spec/template/spec/runtimeClassName"], "nvidia");
}
