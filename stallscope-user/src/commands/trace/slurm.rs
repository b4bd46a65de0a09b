//! Slurm's own commands, which find a job's nodes and start a program on each.

use std::{env, ffi::OsString, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::{process::Command, time::timeout};

/// Slurm's commands retry for a minute when its controller is down.
const PATIENCE: Duration = Duration::from_secs(30);
/// These say how to reach the cluster. Slurm's other variables would change what its commands do.
const KEPT_VARIABLES: [&str; 4] =
    ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"];
/// A virtual environment is mostly shared with the nodes, and a package is mostly on their PATH.
const FIND_PROGRAM: &str = r#"[ -x "$0" ] && exec "$0" "$@"; exec stallscope "$@""#;

pub struct Job {
    /// As in its cgroup. A task of an array has one of its own.
    pub id: String,
    pub nodes: Vec<String>,
}

impl Job {
    pub async fn running(name: &str) -> Result<Self> {
        let found =
            ask("squeue", &["--noheader", &format!("--jobs={name}"), "--format=%A %T %N"]).await?;
        let jobs =
            Vec::from_iter(found.lines().map(|line| Vec::from_iter(line.split_whitespace())));
        let (id, list) = match &jobs.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [[id, "RUNNING", list]] => (id.to_string(), *list),
            [[_, state, ..]] => bail!("the job {name} is not running: Slurm says {state}"),
            [] => bail!("the job {name} is not running. `squeue --me` lists yours"),
            _ => {
                bail!("{name} is several jobs. Give one id from `squeue --jobs={name} --format=%A`")
            }
        };
        let nodes = ask("scontrol", &["show", "hostnames", list]).await?;
        Ok(Self { id, nodes: nodes.split_whitespace().map(str::to_owned).collect() })
    }

    /// A step that runs stallscope on `node`, beside the job's own. SIGINT reaches it at once.
    pub fn step(&self, node: &str, arguments: &[OsString]) -> Result<Command> {
        let mut srun = slurm("srun");
        srun.args([format!("--jobid={}", self.id), format!("--nodelist={node}")])
            .args(["--overlap", "--nodes=1", "--ntasks=1", "--whole", "--cpu-bind=none"])
            .args(["--gres=none", "--mpi=none", "--chdir=/", "--input=none"])
            .args(["--job-name=stallscope", "--quiet", "--disable-status"])
            .args(["/bin/sh", "-c", FIND_PROGRAM])
            .arg(env::current_exe()?)
            .args(arguments)
            .env("STALLSCOPE_HOST", node)
            .env_remove("SUDO_UID")
            .process_group(0);
        Ok(srun)
    }
}

fn slurm(program: &str) -> Command {
    let mut command = Command::new(program);
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_slurms = ["SLURM_", "SRUN_", "SQUEUE_"].iter().any(|start| name.starts_with(start));
        if is_slurms && !KEPT_VARIABLES.contains(&name.as_str()) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = timeout(PATIENCE, slurm(program).args(arguments).output())
        .await
        .with_context(|| format!("Slurm's {program} does not answer"))?
        .with_context(|| format!("--all-nodes needs Slurm's {program}. Run it on a login node"))?;
    let problem = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "Slurm's {program} failed: {}", problem.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
