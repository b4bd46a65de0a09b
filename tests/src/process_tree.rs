//! Ends a job whose processes need not stay in one group, as torchrun's ranks do not.

use std::{fs, path::Path};

use procfs::process::{MMapPath, Process, all_processes};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{job::remove_openmp_mark, wait_until};

/// The leader of a process group. Its group and its children's groups are killed when it is dropped.
pub struct ProcessTree(pub u32);

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let living = || {
            let all = all_processes().unwrap().flatten().flat_map(|process| process.stat());
            // A leader is a zombie while its other threads still hold its files.
            all.filter(|stat| stat.state != 'Z' || stat.num_threads > 1)
        };
        let root = self.0 as i32;
        let leaders = living().filter(|stat| stat.ppid == root && stat.pgrp == stat.pid);
        let groups: Vec<i32> = leaders.map(|stat| stat.pid).chain([root]).collect();
        let members = || living().filter(|stat| groups.contains(&stat.pgrp)).map(|stat| stat.pid);
        let pids: Vec<i32> = members().collect();
        pids.iter().for_each(|&pid| remove_shared_memory(pid));
        for &group in &groups {
            _ = kill_process_group(Pid::from_raw(group).unwrap(), Signal::KILL);
        }
        wait_until("the job has ended", || members().next().is_none());
        pids.into_iter().for_each(|pid| remove_openmp_mark(pid as u32));
    }
}

/// A killed process leaves its segments behind.
fn remove_shared_memory(pid: i32) {
    for map in Process::new(pid).and_then(|process| process.maps()).into_iter().flatten() {
        if let MMapPath::Path(path) = map.pathname
            && path.parent() == Some(Path::new("/dev/shm"))
        {
            _ = fs::remove_file(path);
        }
    }
}
