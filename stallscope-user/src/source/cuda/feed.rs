//! Adds the ranks' calls to each interval. One thread looks for their libraries, which can block,
//! and another has the probes, whose windows must end on time.

use std::{
    collections::BTreeSet,
    fs::File,
    sync::{
        Arc, Mutex,
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread,
    time::Duration,
};

pub use super::prober::Parts;
use super::{
    libraries,
    needs::CUDA,
    prober::{CallSite, Prober},
    search::{Finding, Offer, Ranks, start_checking, start_search},
};
use crate::model::{Interval, OwnerId};
use crate::source::clock::Clock;

/// Without `uprobe_multi`, removing all probes takes seconds.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(20);

enum Message {
    Ranks(Ranks),
    Found(Finding),
    Offer(Offer),
    CallSite(OwnerId, u16, File, u64),
    Stop,
}

/// Dropping it removes the probes.
pub struct CudaFeed {
    messages: Sender<Message>,
    found: Arc<Mutex<Interval>>,
    /// It ends as the thread does.
    running: Receiver<()>,
}

/// Whether this process can attach the probes at all.
pub fn try_attaching(parts: Parts) -> Result<(), String> {
    Prober::new(parts).map(drop)
}

impl CudaFeed {
    /// With `client_uid` it looks for no library, and takes that user's offers instead.
    pub fn start(parts: Parts, clock: Clock, client_uid: Option<u32>) -> Self {
        let ((messages, inbox), (alive, running)) = (channel(), channel());
        let (found, replies) = (Arc::<Mutex<Interval>>::default(), messages.clone());
        let shared = found.clone();
        thread::spawn(move || {
            probe(parts, clock, client_uid, &inbox, replies, &shared);
            drop(alive);
        });
        Self { messages, found, running }
    }

    pub fn set_ranks(&self, ranks: Ranks) {
        _ = self.messages.send(Message::Ranks(ranks));
    }

    /// It counts only for one of the latest ranks.
    pub fn offer(&self, offer: Offer) {
        _ = self.messages.send(Message::Offer(offer));
    }

    pub fn collect(&self, interval: &mut Interval) {
        let found = std::mem::take(&mut *self.found.lock().expect("no holder of the lock panics"));
        interval.add_findings(found);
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
    client_uid: Option<u32>,
    inbox: &Receiver<Message>,
    replies: Sender<Message>,
    found: &Mutex<Interval>,
) {
    let sender = replies.clone();
    let report = move |finding| _ = sender.send(Message::Found(finding));
    let (ranks, call_sites, offers) = match client_uid {
        None => (Some(start_search(report)), Some(start_locating(replies)), None),
        // A call site can be in any file, and the agent reads only CUDA libraries for a client.
        Some(uid) => (None, None, Some(start_checking(uid, report))),
    };
    let (mut parts, mut prober) = (Some(parts), None::<Prober>);
    let (mut wanted, mut noted, mut pause) = (BTreeSet::new(), BTreeSet::new(), Duration::MAX);
    loop {
        let (message, mut notes) = (inbox.recv_timeout(pause), Vec::new());
        let lock = || found.lock().expect("no holder of the lock panics");
        prober.iter_mut().for_each(|prober| prober.read(clock, call_sites.as_ref(), &mut lock()));
        match message {
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(Message::Ranks(named)) => {
                wanted = named.keys().copied().collect();
                prober.iter_mut().for_each(|prober| prober.keep_only(&wanted));
                _ = ranks.as_ref().map(|ranks| ranks.send(named));
            }
            Ok(Message::Offer(offer)) if wanted.contains(&offer.rank) => {
                _ = offers.as_ref().map(|offers| offers.send(offer))
            }
            Ok(Message::Found(Finding::Library(owner, library))) if wanted.contains(&owner) => {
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
            Ok(Message::Found(Finding::Note(note))) => notes.push(note),
            Ok(Message::Found(_) | Message::Offer(_)) | Err(RecvTimeoutError::Timeout) => {}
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
                && libraries::is_call_site(&file, offset)
            {
                _ = replies.send(Message::CallSite(owner, slot, file, offset));
            }
        }
    });
    sender
}
