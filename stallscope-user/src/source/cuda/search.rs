//! The threads that find the ranks' libraries, which can block.

use std::{
    collections::BTreeMap,
    fs::File,
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    thread,
    time::{Duration, Instant},
};

use super::{
    elf::Entry,
    libraries::{self, FileId, Found, Library},
};
use crate::model::OwnerId;

/// A job loads NCCL and cuFile some time after CUDA. Its maps are read twice as seldom each time.
const SEARCH_EVERY: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(4)];

/// Each rank, and whether it holds a GPU.
pub type Ranks = BTreeMap<OwnerId, bool>;

pub enum Finding {
    Library(OwnerId, Library),
    Note(String),
}

/// A library that a client of the agent has read.
pub struct Offer {
    pub rank: OwnerId,
    pub file: File,
    pub entries: Vec<Entry>,
}

/// For the offers of the user `uid`.
pub fn start_checking(uid: u32, report: impl Fn(Finding) + Send + 'static) -> Sender<Offer> {
    let (sender, offers) = channel();
    thread::spawn(move || {
        for Offer { rank, file, entries } in offers {
            report(
                match libraries::check_offer(rank.pid().unwrap_or_default(), uid, &file, entries) {
                    Ok(library) => Finding::Library(rank, library),
                    Err(error) => {
                        Finding::Note(format!("the agent does not probe a library: {error}"))
                    }
                },
            );
        }
    });
    sender
}

struct Search {
    known: Vec<FileId>,
    due: Instant,
    pause: Duration,
}

pub fn start_search(report: impl Fn(Finding) + Send + 'static) -> Sender<Ranks> {
    let (sender, named) = channel::<Ranks>();
    thread::spawn(move || {
        let (mut ranks, mut searches) = (Ranks::new(), BTreeMap::<OwnerId, Search>::new());
        loop {
            let due = searches.values().map(|search| search.due).min();
            match named.recv_timeout(due.map_or(Duration::MAX, |due| due - Instant::now())) {
                Ok(latest) => ranks = named.try_iter().last().unwrap_or(latest),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            searches.retain(|owner, _| ranks.contains_key(owner));
            for (&owner, &holds_gpu) in &ranks {
                let new = Search { known: Vec::new(), due: Instant::now(), pause: SEARCH_EVERY[0] };
                let search = searches.entry(owner).or_insert(new);
                if search.due <= Instant::now() {
                    (search.due, search.pause) =
                        (Instant::now() + search.pause, SEARCH_EVERY[1].min(2 * search.pause));
                    look(owner, holds_gpu, &mut search.known).into_iter().for_each(&report);
                }
            }
        }
    });
    sender
}

fn look(owner: OwnerId, holds_gpu: bool, known: &mut Vec<FileId>) -> Vec<Finding> {
    let unseen = |reason: &str| {
        Vec::from_iter(
            holds_gpu.then(|| Finding::Note(format!("a rank's CUDA calls are not seen: {reason}"))),
        )
    };
    let reply = |(name, library): Found| match library {
        Ok(library) => Finding::Library(owner, library),
        Err(error) => Finding::Note(format!(
            "the calls of {name} are not seen, since it cannot be read: {error}"
        )),
    };
    match libraries::find(owner.pid().unwrap_or_default(), known) {
        // It has exited.
        Ok(None) => Vec::new(),
        Ok(Some(_)) if known.is_empty() => unseen("it has not loaded libcuda"),
        Ok(Some(found)) => found.into_iter().map(reply).collect(),
        Err(_) => unseen("its maps cannot be read. Run it as root, or add CAP_SYS_PTRACE"),
    }
}
