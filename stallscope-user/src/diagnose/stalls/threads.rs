//! Tells trainers and loaders from other threads by what they do, and sums up each rank.

use std::collections::BTreeMap;

use super::slice::{RankTime, Spent};
use crate::diagnose::{
    replay::threads::WAIT_FOR_WORK,
    sums::{Delays, seconds},
};
use crate::model::{CpuPool, Interval, OwnerId, SECOND_NS, SleepEnd, ThreadId};
use crate::store::Catalog;

/// How fast a thread's past fades.
const MEMORY_S: f64 = 10.0;
/// A main thread that has not stirred for this long has left the training to another.
const DORMANT_NS: u64 = 6 * SECOND_NS;
const FORGOTTEN_NS: u64 = 30 * SECOND_NS;
/// A thread that is this busy only stops to hand its batches over.
const SATURATED: f64 = 0.95;
/// A thread with more brief waits than this has slack, in a job whose steps are brief too.
const MOST_CONTENDING: f64 = 0.25;
/// A thread that works less only passes messages on. That takes under 3% of its time, but Python's
/// garbage collector can stop in any thread for a second.
const RELAYING: f64 = 0.25;
/// Each second, at the least.
pub const DELIVERS: f64 = 0.05;
/// How sharply the floors follow the slowest thread. The plain maximum would chase every burst.
const SHARPNESS: i32 = 8;

/// A thread's recent past.
#[derive(Default)]
pub struct ThreadHistory {
    faded: Spent,
    faded_length: f64,
    active_ns: u64,
    now: Spent,
    has_exited: bool,
    /// It neither reads nor is linked to a trainer, so it would work no harder for a faster job.
    is_bystander: bool,
    /// As the threads of an all-reduce over gloo do. No queue of a worker is fed that way.
    sends_over_tcp: bool,
}

impl ThreadHistory {
    /// As shares of its time.
    pub fn usual(&self) -> Spent {
        self.faded * (1.0 / self.faded_length)
    }
}

#[derive(Default)]
pub struct ThreadHistories(BTreeMap<ThreadId, ThreadHistory>);

impl ThreadHistories {
    pub fn absorb(&mut self, interval: &Interval, matters: impl Fn(OwnerId) -> bool) {
        let length = seconds(interval.end_ns - interval.start_ns).max(1e-9);
        self.0.retain(|_, history| {
            history.now = Spent::default();
            !history.has_exited
                && interval.start_ns.saturating_sub(history.active_ns) < FORGOTTEN_NS
        });
        for (id, activity) in interval.threads.iter().filter(|(id, _)| matters(id.owner)) {
            let history = self.0.entry(*id).or_default();
            (history.now, history.active_ns) = (Spent::of(activity), interval.end_ns);
            history.has_exited = activity.exits != 0;
        }
        for stretch in &interval.stretches {
            let sender = stretch.waker.filter(|_| stretch.ending == SleepEnd::Tcp);
            if let Some(history) = sender.and_then(|id| self.0.get_mut(&id)) {
                history.sends_over_tcp = true;
            }
            let length = seconds(stretch.sleep_ns);
            let is_brief = stretch.peer.is_none() && length < WAIT_FOR_WORK;
            let Some(history) = self.0.get_mut(&stretch.thread).filter(|_| is_brief) else {
                continue;
            };
            history.now.switch_timeouts += f64::from(stretch.is_switch_timeout()) * length;
            match stretch.ending {
                SleepEnd::Woken | SleepEnd::Interrupt => history.now.contending += length,
                SleepEnd::Helped => history.now.briefly_helped += length,
                _ => {}
            }
        }
        let fading = (-length / MEMORY_S).exp();
        for history in self.0.values_mut() {
            history.faded = history.faded * fading;
            history.faded += history.now;
            history.faded_length = history.faded_length * fading + length;
        }
    }

    pub fn mark_bystanders(&mut self, is_linked: impl Fn(ThreadId) -> bool) {
        for (id, history) in &mut self.0 {
            let usual = history.usual();
            history.is_bystander = usual.storage() + usual.socket < 1e-3 && !is_linked(*id);
        }
    }

    pub fn is_relay(&self, id: ThreadId) -> bool {
        self.0.get(&id).is_none_or(|history| {
            let usual = history.usual();
            !history.sends_over_tcp && usual.running + usual.storage() + usual.socket < RELAYING
        })
    }

    pub fn of(&self, owner: OwnerId) -> impl Iterator<Item = (ThreadId, &ThreadHistory)> {
        let threads = self.0.range(ThreadId { owner, tid: 0 }..=ThreadId { owner, tid: u32::MAX });
        threads.map(|(id, history)| (*id, history))
    }

    pub fn all(&self) -> impl Iterator<Item = (ThreadId, &ThreadHistory)> {
        self.0.iter().map(|(id, history)| (*id, history))
    }

    pub fn trainer(&self, rank: OwnerId, now_ns: u64) -> Option<(ThreadId, &ThreadHistory)> {
        let main = self
            .of(rank)
            .find(|(id, history)| id.is_main() && now_ns - history.active_ns < DORMANT_NS);
        let cpu = |history: &ThreadHistory| history.usual().cpu();
        main.or_else(|| {
            self.of(rank).max_by(|(_, one), (_, other)| cpu(one).total_cmp(&cpu(other)))
        })
    }
}

/// A thread that waits on storage, or hands data on.
pub struct Loader {
    owner: OwnerId,
    /// It descends from the rank.
    is_own: bool,
    usual: Spent,
    pub now: Spent,
}

impl Loader {
    fn new(id: ThreadId, history: &ThreadHistory, is_own: bool) -> Option<Self> {
        let usual = history.usual();
        if history.is_bystander || usual.storage() < 1e-3 && usual.deliveries < DELIVERS {
            return None;
        }
        // A thread that only dozes, or listens on a quiet connection, holds nobody up.
        let listens = usual.deliveries < DELIVERS && usual.storage() < 0.05;
        let socket = if listens { 0.0 } else { usual.socket };
        let dozes = usual.storage() + socket < 0.05;
        let work = |spent: Spent| Spent {
            socket: if listens { 0.0 } else { spent.socket },
            other: if dozes { 0.0 } else { spent.other },
            ..spent
        };
        Some(Self { owner: id.owner, is_own, usual: work(usual), now: work(history.now) })
    }
}

/// `feeders` are the threads of the rank and of the processes attributed to it, each with whether it
/// descends from the rank.
pub fn rank_time<'a>(
    histories: &ThreadHistories,
    rank: OwnerId,
    feeders: impl Iterator<Item = (ThreadId, &'a ThreadHistory, bool)>,
    interval: &Interval,
) -> (RankTime, Vec<Loader>) {
    let length = seconds(interval.end_ns - interval.start_ns).max(1e-9);
    let trainer = histories.trainer(rank, interval.end_ns);
    let loaders: Vec<Loader> = feeders
        .filter(|(id, ..)| Some(*id) != trainer.map(|(id, _)| id))
        .filter_map(|(id, history, is_own)| Loader::new(id, history, is_own))
        .collect();
    let mut time = RankTime { watched: length, ..RankTime::default() };
    if let Some((_, history)) = trainer {
        let usual = history.usual();
        let reads =
            usual.storage() - usual.writing + usual.socket > 0.01 || usual.asked_bytes > 1e5;
        let is_aided = loaders.iter().any(|loader| loader.usual.active() > 0.02);
        (time.trainer, time.unaided) = (history.now, if reads && !is_aided { length } else { 0.0 });
    }
    add_readers(&mut time, &loaders);
    let inner = loaders.iter().filter(|loader| loader.owner == rank);
    time.inner_wait =
        inner.map(|loader| loader.now.storage() - loader.now.writing).fold(0.0, f64::max);
    (time, loaders)
}

/// What the slowest stage would still need, given what each would with its `remainder`.
pub fn floors(loaders: &[Loader], remainder: fn(&Spent) -> Delays) -> Delays {
    // Something else in the pod that is busy, such as an uploader, sets no pace for the rank.
    let has_own = loaders.iter().any(|loader| loader.is_own && loader.usual.active() > 0.02);
    let stages = loaders
        .iter()
        .filter(|loader| loader.usual.deliveries >= DELIVERS && (loader.is_own || !has_own));
    let floor = |part: fn(Delays) -> f64| {
        let weight = |loader: &Loader| part(remainder(&loader.usual)).max(1e-6).powi(SHARPNESS);
        let weighted = stages.clone().map(|loader| weight(loader) * part(remainder(&loader.now)));
        weighted.sum::<f64>() / stages.clone().map(weight).sum::<f64>().max(f64::MIN_POSITIVE)
    };
    Delays {
        data: floor(|delays| delays.data),
        storage: floor(|delays| delays.storage),
        network: floor(|delays| delays.network),
        cpu: floor(|delays| delays.cpu),
    }
}

/// Adds what the replay cannot see: the stages that the trainer never waited for, and the waits
/// that leave no wake-up or have not ended.
pub fn add_stages(time: &mut RankTime, loaders: &[Loader]) {
    time.floors = floors(loaders, |spent| {
        let (cpu, storage) = (spent.cpu(), spent.storage() - spent.writing);
        let (data, network) = (cpu, cpu + storage);
        Delays { data, storage: cpu + spent.socket, network, cpu: storage + spent.socket }
    });
    let delays = |Loader { now, .. }: &Loader| {
        let (storage, network) = (now.storage() - now.writing, now.socket.min(time.watched));
        Delays { data: storage + network, storage, network, cpu: now.cpu() }
    };
    let by_data = |one: &Delays, other: &Delays| one.data.total_cmp(&other.data);
    let is_saturated = |Loader { usual, .. }: &&Loader| {
        usual.active() - usual.other + usual.contending.min(MOST_CONTENDING) >= SATURATED
    };
    let most_blocked = loaders.iter().map(delays).max_by(by_data);
    let saturated = loaders.iter().filter(is_saturated).map(delays).max_by(by_data);
    (time.most_blocked, time.saturated) =
        (most_blocked.unwrap_or_default(), saturated.unwrap_or_default());
}

/// Leaves out the threads that only pass batches on, which would dilute the breakdown.
fn add_readers(time: &mut RankTime, loaders: &[Loader]) {
    // A rank that fetches its own data is not fed by whatever else its script started.
    let fetches = |loader: &Loader| {
        loader.usual.storage() - loader.usual.writing + loader.usual.socket >= 0.05
    };
    let has_own = loaders.iter().any(|loader| loader.is_own && fetches(loader));
    let loaders = loaders.iter().filter(|loader| loader.is_own || !has_own);
    let most = |part: fn(&Spent) -> f64| {
        loaders.clone().map(|loader| part(&loader.usual)).fold(0.0, f64::max)
    };
    let bytes = |spent: &Spent| spent.asked_bytes.max(spent.fetched_bytes);
    let (most_active, most_bytes) = (most(Spent::active), most(bytes).max(1e5));
    for Loader { usual, now, .. } in loaders {
        if usual.active() >= most_active / 3.0 || bytes(usual) >= most_bytes / 8.0 {
            time.readers += *now;
            time.reader_time += time.watched;
        }
    }
}

/// The time that the CPU work of a job's threads needs in the tightest of their pools.
pub fn cpu_floor<'a>(
    catalog: &Catalog,
    threads: impl Iterator<Item = (ThreadId, &'a ThreadHistory)>,
    length: f64,
) -> f64 {
    let mut pools: BTreeMap<&CpuPool, (f64, f64)> = BTreeMap::new();
    for (id, history) in threads.filter(|(_, history)| history.now.running > 0.0) {
        let usual = history.usual();
        // One that spins takes a CPU however fast the job goes.
        let spins = usual.running > 0.9
            && (catalog.holdings.contains_key(&id.owner)
                && (id.is_main() || usual.deliveries < DELIVERS));
        let spins = spins || history.is_bystander && !id.is_main();
        for pool in catalog.cpu_pools(id.owner) {
            let (work, spinning) = pools.entry(pool).or_default();
            *(if spins { spinning } else { work }) += history.now.running;
        }
    }
    let need = |(pool, (work, spinning)): (&CpuPool, (f64, f64))| {
        work / (pool.cpus() - spinning / length).max(pool.cpus() / 20.0).max(1e-3)
    };
    pools.into_iter().map(need).fold(0.0, f64::max)
}
