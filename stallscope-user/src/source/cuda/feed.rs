//! Adds the ranks' calls to each interval. One thread looks for their libraries, which can block,
//! and another has the probes, whose windows must end on time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    sync::{
        Arc, Mutex,
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

pub use super::prober::Parts;
use super::{
    libraries::{self, FileId, Found, Library},
    needs::CUDA,
    prober::{CallSite, Prober},
};
use crate::model::{Interval, OwnerId};
use crate::source::clock::Clock;

/// A job loads NCCL and cuFile some time after CUDA. Its maps are read twice as seldom each time.
const SEARCH_EVERY: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(4)];
/// Without `uprobe_multi`, removing all probes takes seconds.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(20);

/// Each rank, and whether it holds a GPU.
pub type Ranks = BTreeMap<OwnerId, bool>;

enum Message {
    Ranks(Ranks),
    Library(OwnerId, Library),
    CallSite(OwnerId, u16, File, u64),
    Note(String),
    Stop,
}

/// Dropping it removes the probes.
pub struct CudaFeed {
    messages: Sender<Message>,
    found: Arc<Mutex<Interval>>,
    /// It ends as the thread does.
    running: Receiver<()>,
}

/// Where the ranks are named.
#[derive(Clone)]
pub struct RankSender(Sender<Message>);

impl RankSender {
    pub fn send(&self, ranks: Ranks) {
        _ = self.0.send(Message::Ranks(ranks));
    }
}

/// Whether this process can attach the probes at all.
pub fn try_attaching(parts: Parts) -> Result<(), String> {
    Prober::new(parts).map(drop)
}

impl CudaFeed {
    pub fn start(parts: Parts, clock: Clock) -> Self {
        let ((messages, inbox), (alive, running)) = (channel(), channel());
        let (found, replies) = (Arc::<Mutex<Interval>>::default(), messages.clone());
        let shared = found.clone();
        thread::spawn(move || {
            probe(parts, clock, &inbox, replies, &shared);
            drop(alive);
        });
        Self { messages, found, running }
    }

    pub fn rank_sender(&self) -> RankSender {
        RankSender(self.messages.clone())
    }

    pub fn collect(&self, interval: &mut Interval) {
        let found = std::mem::take(&mut *self.found.lock().expect("no holder of the lock panics"));
        let Interval { end_ns, clock_step_ms, .. } = *interval;
        interval.merge(Interval { end_ns, clock_step_ms, ..found });
    }
}

impl Drop for CudaFeed {
    fn drop(&mut self) {
        _ = self.messages.send(Message::Stop);
        _ = self.running.recv_timeout(REMOVAL_PATIENCE);
    }
}

/// Nothing is loaded until a rank turns out to have one of the libraries.
fn probe(
    parts: Parts,
    clock: Clock,
    inbox: &Receiver<Message>,
    replies: Sender<Message>,
    found: &Mutex<Interval>,
) {
    let (ranks, call_sites) = (start_search(replies.clone()), start_locating(replies));
    let (mut parts, mut prober) = (Some(parts), None::<Prober>);
    let (mut wanted, mut noted, mut pause) = (BTreeSet::new(), BTreeSet::new(), Duration::MAX);
    loop {
        let (message, mut notes) = (inbox.recv_timeout(pause), Vec::new());
        let lock = || found.lock().expect("no holder of the lock panics");
        prober.iter_mut().for_each(|prober| prober.read(clock, &call_sites, &mut lock()));
        match message {
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(Message::Ranks(named)) => {
                wanted = named.keys().copied().collect();
                prober.iter_mut().for_each(|prober| prober.keep_only(&wanted));
                _ = ranks.send(named);
            }
            Ok(Message::Library(owner, library)) if wanted.contains(&owner) => {
                match parts.take().map(Prober::new) {
                    Some(Err(reason)) => notes.push(CUDA.note_off(&reason)),
                    loaded => prober = prober.or(loaded.and_then(Result::ok)),
                }
                notes.extend(prober.as_mut().and_then(|prober| prober.add(owner, &library)));
            }
            Ok(Message::CallSite(owner, slot, file, offset)) => {
                if let Some(rank) = prober.as_mut().and_then(|prober| prober.ranks.get_mut(&owner))
                {
                    rank.add_call_site(slot, file, offset);
                }
            }
            Ok(Message::Note(note)) => notes.push(note),
            Ok(Message::Library(..)) | Err(RecvTimeoutError::Timeout) => {}
        }
        pause = Duration::MAX;
        if let Some(prober) = prober.as_mut().filter(|prober| !prober.ranks.is_empty()) {
            let (pause_ns, problem) = prober.adjust();
            notes.extend(
                problem.map(|reason| format!("a rank's CUDA calls are not seen: {reason}")),
            );
            pause = Duration::from_nanos(pause_ns);
        }
        notes.retain(|note| noted.insert(note.clone()));
        lock().notes.append(&mut notes);
    }
}

fn start_locating(replies: Sender<Message>) -> Sender<CallSite> {
    let (sender, call_sites) = channel::<CallSite>();
    thread::spawn(move || {
        for (owner, slot, address) in call_sites {
            if let Some((file, offset)) =
                owner.pid().and_then(|pid| libraries::locate(pid, address))
            {
                _ = replies.send(Message::CallSite(owner, slot, file, offset));
            }
        }
    });
    sender
}

struct Search {
    known: Vec<FileId>,
    due: Instant,
    pause: Duration,
}

fn start_search(replies: Sender<Message>) -> Sender<Ranks> {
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
                    look(owner, holds_gpu, &mut search.known)
                        .into_iter()
                        .for_each(|reply| _ = replies.send(reply));
                }
            }
        }
    });
    sender
}

fn look(owner: OwnerId, holds_gpu: bool, known: &mut Vec<FileId>) -> Vec<Message> {
    let unseen = |reason: &str| {
        Vec::from_iter(
            holds_gpu.then(|| Message::Note(format!("a rank's CUDA calls are not seen: {reason}"))),
        )
    };
    let reply = |(name, library): Found| match library {
        Ok(library) => Message::Library(owner, library),
        Err(error) => Message::Note(format!(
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
