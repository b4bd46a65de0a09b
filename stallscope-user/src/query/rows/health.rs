//! The report's figures for the node and its links.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{LinkSignal, Signal};
use crate::query::figures::rounded;
use crate::store::Totals;

#[derive(Default, Serialize)]
pub struct Health {
    pub cpu_interrupts: Option<f64>,
    pub cpu_softirqs: Option<f64>,
    pub io_pressure_some: Option<f64>,
    pub io_pressure_full: Option<f64>,
    pub tcp_segments: Option<u64>,
    pub tcp_retransmits: Option<u64>,
    pub links: Vec<LinkRow>,
}

#[derive(Serialize)]
pub struct LinkRow {
    pub name: String,
    pub speed_mbit_per_s: Option<u64>,
    pub rx_bytes_per_s: Option<u64>,
    pub tx_bytes_per_s: Option<u64>,
    /// Of the busier direction.
    pub utilization: Option<f64>,
    pub drops: Option<u64>,
    pub errors: Option<u64>,
    /// Null for a network interface.
    pub rdma_counters: Option<BTreeMap<String, u64>>,
}

impl Health {
    pub fn new(totals: &Totals) -> Self {
        let share = |signal| Some(rounded((totals.reading(&signal)?.per_second()? / 1e9).min(1.0)));
        let sum = |signal| totals.reading(&signal).map(|reading| reading.sum);
        let names = totals.readings.keys().filter_map(|signal| match signal {
            Signal::Link(name, _) | Signal::RdmaCounter(name, _) => Some(name),
            _ => None,
        });
        Self {
            cpu_interrupts: share(Signal::InterruptNs),
            cpu_softirqs: share(Signal::SoftirqNs),
            io_pressure_some: share(Signal::SomeIoPressureNs),
            io_pressure_full: share(Signal::FullIoPressureNs),
            tcp_segments: sum(Signal::TcpSegments),
            tcp_retransmits: sum(Signal::TcpRetransmits),
            links: BTreeSet::from_iter(names).into_iter().map(|name| link(totals, name)).collect(),
        }
    }
}

fn link(totals: &Totals, name: &str) -> LinkRow {
    let reading = |signal| totals.reading(&Signal::Link(name.to_owned(), signal));
    let [rx, tx] = [LinkSignal::RxBytes, LinkSignal::TxBytes]
        .map(|signal| Some(reading(signal)?.per_second()?.round() as u64));
    let [drops, errors] =
        [LinkSignal::Drops, LinkSignal::Errors].map(|signal| Some(reading(signal)?.sum));
    let speed = reading(LinkSignal::MegabitsPerSecond).map(|speed| speed.last);
    let counters = totals.readings.iter().filter_map(|(signal, reading)| match signal {
        Signal::RdmaCounter(port, counter) if port == name => Some((counter.clone(), reading.sum)),
        _ => None,
    });
    let used = |(bytes, megabits)| rounded((bytes as f64 * 8e-6 / megabits as f64).min(1.0));
    LinkRow {
        name: name.to_owned(),
        speed_mbit_per_s: speed,
        rx_bytes_per_s: rx,
        tx_bytes_per_s: tx,
        utilization: rx.max(tx).zip(speed).map(used),
        drops,
        errors,
        // No interface's name has a slash.
        rdma_counters: name.contains('/').then(|| counters.collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Interval, SECOND_NS, Sample};

    #[test]
    fn a_links_utilization_is_its_busier_direction_over_its_speed() {
        let on_link = |signal| Signal::Link("eth0".into(), signal);
        let end_ns = 2 * SECOND_NS;
        let sample = |signal, value| Sample { signal: on_link(signal), start_ns: 0, end_ns, value };
        let samples = vec![
            sample(LinkSignal::RxBytes, 20_000_000_000),
            sample(LinkSignal::TxBytes, 1000),
            sample(LinkSignal::MegabitsPerSecond, 100_000),
        ];
        let health = Health::new(&Totals::of([&Interval { samples, ..Interval::default() }]));
        let link = &health.links[0];
        assert_eq!((link.utilization, link.drops, health.cpu_softirqs), (Some(0.8), None, None));
    }
}
