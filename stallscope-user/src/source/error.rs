//! Why tracing cannot start. Each message names the cause and the fix.

use std::{io, path::PathBuf};

pub const NEWER_KERNEL: &str = "Use Linux 5.15 or later, or a kernel with those backports such as \
    RHEL 9's, built with CONFIG_BPF_EVENTS and CONFIG_CGROUPS";

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no privileges to trace: this process lacks {0}. Run it with sudo, or give it CAP_BPF and \
         CAP_PERFMON, or ask the node's operator to run `stallscope serve --user-socket`, through \
         which you can trace your own processes"
    )]
    Privileges(&'static str),

    #[error(
        "running in a PID namespace, where PIDs differ from the kernel's and the GPU driver's. Run \
         it on the host, or in a container with the host's PIDs (`docker run --pid=host`, \
         `hostPID: true`)"
    )]
    PidNamespace,

    #[error(
        "the kernel is in lockdown (confidentiality), which forbids BPF programs to read kernel \
         memory. Boot with `lockdown=integrity`, which allows tracing"
    )]
    Lockdown,

    #[error(
        "no BTF: cannot read {path} ({error}). Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as \
         those of current distributions are; in a container, mount the host's /sys"
    )]
    NoBtf { path: PathBuf, error: io::Error },

    #[error("{0} is not BTF that this release can read. Check that /sys is the kernel's own sysfs")]
    BadBtf(PathBuf),

    #[error("this kernel lacks a feature that tracing needs: {0}. {NEWER_KERNEL}")]
    MissingFeature(String),

    #[error(
        "STALLSCOPE_DISABLE names {name:?}, which is no source, probe or kernel field. The sources are {known}"
    )]
    NoSource { name: String, known: String },

    #[error(
        "the kernel denied the BPF call to {action}. A seccomp filter, a security module or a user \
         namespace is in the way: run on the host as root, or in a privileged container"
    )]
    Denied { action: String },

    #[error(
        "cannot {action}. Run with -v for the kernel's full answer, and report it with `uname -r`: {reason}"
    )]
    Bpf { action: String, reason: String },

    #[error(
        "no such process: PID {0}. Look for the job's PID with `nvidia-smi` or `ps`, on the host"
    )]
    NoProcess(u32),

    #[error("PID {0} is a kernel thread. Leave out --pid to see the kernel's own I/O")]
    KernelThread(u32),

    #[error(
        "{0:?} is not a cgroup. Give a directory under /sys/fs/cgroup, or a path from /proc/PID/cgroup"
    )]
    NoCgroup(PathBuf),

    #[error("no such block device: {name:?}. Give a name that lsblk shows; this node has {known}")]
    NoDevice { name: String, known: String },

    #[error(
        "no such GPU: {name:?}. Give an index or UUID from `nvidia-smi -L`; this node has {known}"
    )]
    NoGpu { name: String, known: String },

    #[error("no such {kind}: {name:?}. Give {hint}; this node runs {known}")]
    NoWorkload { kind: &'static str, name: String, hint: &'static str, known: String },
    #[error("--container {0} fits more than one container. Give more of its id")]
    AmbiguousContainer(String),
    #[error(
        "--pod needs the kubelet's {0}, which cannot be read ({1}). Run it on the pod's node; in a container, mount that directory"
    )]
    NoPods(&'static str, io::Error),
    #[error("--gpu needs NVIDIA's driver: {0}")]
    NoGpuDriver(String),

    #[error("cannot read /proc ({0}). Check that procfs is mounted there")]
    Proc(#[from] procfs::ProcError),
}

impl Error {
    /// For `map_err`, on a BPF call that was meant to do `action`.
    pub(super) fn bpf<E: Into<Cause>>(action: &str) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = anyhow::Error::from_boxed(error.into());
            log::error!("cannot {action}: {error:#}");
            let os_error = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
            if os_error.and_then(io::Error::raw_os_error) == Some(libc::EPERM) {
                return Self::Denied { action: action.into() };
            }
            // A verifier's log is long, and its last lines give the reason.
            let text = format!("{error:#}");
            let statistics = ["subprog ", "stack depth", "processed ", "verification time"];
            let is_statistic = |line: &str| statistics.iter().any(|start| line.starts_with(start));
            let lines: Vec<&str> = text.lines().filter(|line| !is_statistic(line)).collect();
            let reason = lines[lines.len().saturating_sub(3)..].join(" / ");
            Self::Bpf { action: action.into(), reason }
        }
    }
}
