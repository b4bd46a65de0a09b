//! Finds Slurm jobs, pods and containers from the node's own files, with no cluster credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::Duration,
};

use serde::Deserialize;

use super::cgroups::Cgroups;
use crate::model::{Interval, SECOND_NS, Selectors, Workload, some_of};
use crate::source::{
    error::Error,
    sysfs::{children, file_name},
};

/// Each pod has a directory `NAMESPACE_NAME_UID` here, whatever the runtime.
const POD_LOGS: &str = "/var/log/pods";
/// Each of their containers has a link `POD_NAMESPACE_NAME-ID.log` here.
const CONTAINER_LOGS: &str = "/var/log/containers";
const DOCKER_STATE: &str = "/var/lib/docker/containers";
/// The kubelet makes the link after the container has started.
const SOUGHT_FOR_NS: u64 = 10 * SECOND_NS;
/// A name that takes longer goes with a later interval.
const PATIENCE: Duration = Duration::from_millis(250);

/// By UID or id, for the pods and their containers.
fn kubelets_names() -> BTreeMap<String, String> {
    let pod = |entry: &str| {
        let (namespace, rest) = entry.split_once('_')?;
        let (name, uid) = rest.split_once('_')?;
        Some((uid.to_owned(), format!("{namespace}/{name}")))
    };
    let container = |entry: &str| {
        let (name, id) = entry.strip_suffix(".log")?.rsplit_once('_')?.1.rsplit_once('-')?;
        Some((id.to_owned(), name.to_owned()))
    };
    let entries = |directory| children(directory).map(|path| file_name(&path));
    let pods = entries(POD_LOGS).filter_map(|entry| pod(&entry));
    pods.chain(entries(CONTAINER_LOGS).filter_map(|entry| container(&entry))).collect()
}

fn name_of(id: &str, kubelets: &BTreeMap<String, String>) -> Option<String> {
    /// The file also has the container's environment, which is not kept.
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Docker {
        name: String,
    }
    kubelets.get(id).cloned().or_else(|| {
        let state = fs::read(Path::new(DOCKER_STATE).join(id).join("config.v2.json")).ok()?;
        Some(serde_json::from_slice::<Docker>(&state).ok()?.name.trim_start_matches('/').to_owned())
    })
}

/// Names the pods and containers of the processes that intervals describe. It reads the node's
/// disk, which can hang, so it does that on a thread of its own.
pub struct Namer {
    /// Each with the time at which to give up.
    sought: BTreeMap<String, u64>,
    questions: Sender<Vec<String>>,
    answers: Receiver<Vec<(String, String)>>,
    is_answer_due: bool,
}

impl Namer {
    pub fn start() -> Self {
        let ((questions, asked), (found, answers)) = (channel::<Vec<String>>(), channel());
        thread::spawn(move || {
            for ids in asked {
                let kubelets = kubelets_names();
                let named = |id: String| name_of(&id, &kubelets).map(|name| (id, name));
                _ = found.send(ids.into_iter().filter_map(named).collect());
            }
        });
        Self { sought: BTreeMap::new(), questions, answers, is_answer_due: false }
    }

    pub fn describe(&mut self, interval: &mut Interval) {
        let cgroups =
            interval.owners.values().filter_map(|owner| owner.process()?.cgroup.as_deref());
        for Workload { pod_uid, container_id, .. } in cgroups.map(Workload::of) {
            let ids = pod_uid.into_iter().chain(container_id.map(str::to_owned));
            self.sought.extend(ids.map(|id| (id, interval.end_ns + SOUGHT_FOR_NS)));
        }
        let mut patience = Duration::ZERO;
        if !self.is_answer_due && !self.sought.is_empty() {
            _ = self.questions.send(self.sought.keys().cloned().collect());
            (self.is_answer_due, patience) = (true, PATIENCE);
        }
        if let Ok(names) = self.answers.recv_timeout(patience) {
            self.is_answer_due = false;
            names.iter().for_each(|(id, _)| _ = self.sought.remove(id));
            interval.workload_names.extend(names);
        }
        self.sought.retain(|_, until_ns| interval.end_ns < *until_ns);
    }
}

/// The cgroups that `--job`, `--container` and `--pod` stand for now. A pod may have none yet.
/// Also gives the numbers of jobs that may be behind a SLUID, which only their ranks can tell.
pub fn cgroups_of(
    selectors: &Selectors,
    cgroups: &Cgroups,
) -> Result<(Vec<PathBuf>, Vec<String>), Error> {
    let Selectors { jobs, pods, containers, .. } = selectors;
    if jobs.is_empty() && pods.is_empty() && containers.is_empty() {
        return Ok(Default::default());
    }
    if !pods.is_empty() {
        fs::read_dir(POD_LOGS).map_err(|error| Error::NoPods(POD_LOGS, error))?;
    }
    let (all, kubelets) = (BTreeSet::from_iter(cgroups.all()), kubelets_names());
    // The topmost cgroups of each job, pod or container.
    let by = |key: fn(Workload) -> Option<String>| {
        let mut found: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for path in &all {
            let Some(id) = key(Workload::of(path)) else { continue };
            let (tops, path) = (found.entry(id).or_default(), Path::new(path));
            if !tops.iter().any(|top| path.starts_with(top)) {
                tops.push(path.to_owned());
            }
        }
        found
    };
    let mut chosen = Vec::new();

    let running = by(|workload| workload.job());
    let has_sluids = running.keys().any(|id| id.starts_with('s'));
    let may_have_sluid =
        |name: &String| has_sluids && name.parse::<u32>().is_ok() && !running.contains_key(name);
    let (unresolved, jobs): (Vec<_>, Vec<_>) = jobs.iter().cloned().partition(may_have_sluid);
    for name in &jobs {
        chosen.extend_from_slice(running.get(name).ok_or_else(|| Error::NoWorkload {
            kind: "job",
            name: name.clone(),
            hint: "Slurm's id as `squeue -o %A` prints it, or a pod's UID; any other job takes --pid",
            known: some_of(running.keys()),
        })?);
    }

    let mut running = by(|workload| workload.pod_uid);
    running.retain(|uid, _| kubelets.get(uid).is_some_and(|name| pods.contains(name)));
    chosen.extend(running.into_values().flatten());

    let running = by(|workload| workload.container_id.map(str::to_owned));
    for name in containers {
        let fits =
            |id: &&String| id.starts_with(name) || name_of(id, &kubelets).as_ref() == Some(name);
        match Vec::from_iter(running.keys().filter(fits))[..] {
            [id] => chosen.extend_from_slice(&running[id]),
            [] => {
                let (name, known) = (name.clone(), some_of(running.keys().map(|id| &id[..12])));
                let hint = "an id or a name from `crictl ps` or `docker ps`";
                return Err(Error::NoWorkload { kind: "container", name, hint, known });
            }
            _ => return Err(Error::AmbiguousContainer(name.clone())),
        }
    }
    Ok((chosen, unresolved))
}
