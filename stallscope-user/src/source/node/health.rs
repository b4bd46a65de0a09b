//! Counters of the CPUs, the network links and the RDMA ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::Path,
};

use procfs::{Current, CurrentSI, IoPressure, KernelStats};

use crate::model::{Interval, LinkSignal, SECOND_NS, Sample, Signal};
use crate::source::{
    block::devices,
    clock::Clock,
    nvme::round_trips::source_address,
    sysfs::{attribute, children, file_name, number},
};

/// Reading a link's speed takes a lock that every change to the network needs.
const LINKS_EVERY_NS: u64 = 10 * SECOND_NS;

/// Those that mean loss, retries or congestion, and the packet counts of drivers with no others.
const RDMA_COUNTERS: [&str; 15] = [
    "counters/link_downed",
    "counters/port_xmit_wait",
    "counters/symbol_error",
    "hw_counters/duplicate_request",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/np_cnp_sent",
    "hw_counters/out_of_buffer",
    "hw_counters/out_of_seq_request",
    "hw_counters/out_of_sequence",
    "hw_counters/packet_seq_err",
    "hw_counters/rcvd_pkts",
    "hw_counters/retry_exceeded_err",
    "hw_counters/rnr_nak_retry_err",
    "hw_counters/rp_cnp_handled",
    "hw_counters/sent_pkts",
];

type Counters = BTreeMap<Signal, u64>;

#[derive(Default)]
pub struct Health {
    read_ns: u64,
    counters: Counters,
    /// The interfaces that are watched, and their speeds.
    links: BTreeMap<String, Option<u64>>,
    links_due_ns: u64,
}

impl Health {
    pub fn poll(&mut self, found: &mut Interval, clock: Clock) {
        let end_ns = clock.elapsed_ns();
        if end_ns >= self.links_due_ns {
            (self.links, self.links_due_ns) = (links(), end_ns + LINKS_EVERY_NS);
        }
        let (mut counters, mut speeds) = (Counters::new(), self.links.clone());
        read_host(&mut counters);
        read_links(&mut counters, &self.links);
        read_rdma_ports(&mut counters, &mut speeds);
        let start_ns = self.read_ns;
        for (signal, now) in &counters {
            // A counter that went back was reset.
            let gained = self.counters.get(signal).and_then(|before| now.checked_sub(*before));
            let sample = |value| Sample { signal: signal.clone(), start_ns, end_ns, value };
            found.samples.extend(gained.map(sample));
        }
        let speeds = speeds.into_iter().filter_map(|(name, speed)| {
            Some(clock.gauge(Signal::Link(name, LinkSignal::MegabitsPerSecond), speed?))
        });
        found.samples.extend(speeds);
        (self.counters, self.read_ns) = (counters, end_ns);
    }
}

fn read_host(counters: &mut Counters) {
    if let Ok(stats) = KernelStats::current() {
        let for_mean_cpu =
            |ms: u64| ms.saturating_mul(1_000_000 / stats.cpu_time.len().max(1) as u64);
        counters.extend(stats.total.irq_ms().map(|ms| (Signal::InterruptNs, for_mean_cpu(ms))));
        counters.extend(stats.total.softirq_ms().map(|ms| (Signal::SoftirqNs, for_mean_cpu(ms))));
        let idle_ms = stats.total.idle_ms() + stats.total.iowait_ms().unwrap_or(0);
        counters.insert(Signal::IdleCpuNs, idle_ms.wrapping_mul(1_000_000));
    }
    if let Ok(pressure) = IoPressure::current() {
        counters.insert(Signal::SomeIoPressureNs, pressure.some.total.saturating_mul(1000));
        counters.insert(Signal::FullIoPressureNs, pressure.full.total.saturating_mul(1000));
    }
    let snmp = attribute(Path::new("/proc/net"), "snmp").unwrap_or_default();
    for (signal, name) in
        [(Signal::TcpSegments, "OutSegs"), (Signal::TcpRetransmits, "RetransSegs")]
    {
        counters.extend(tcp_counter(&snmp, name).map(|count| (signal, count)));
    }
}

/// procfs's reader fails on a kernel that lacks any protocol or counter that it knows.
fn tcp_counter(snmp: &str, name: &str) -> Option<u64> {
    let mut lines =
        snmp.lines().filter(|line| line.starts_with("Tcp:")).map(|line| line.split(' '));
    let (_, count) = lines.next()?.zip(lines.next()?).find(|(own, _)| *own == name)?;
    count.parse().ok()
}

/// Cards and bonds that are up, and whatever carries a fabric. Not the hundreds of a pod network.
fn links() -> BTreeMap<String, Option<u64>> {
    let fabric = fabric_interfaces();
    let is_watched = |link: &Path| {
        let is_real = link.join("device").exists() || link.join("bonding").exists();
        is_real && attribute(link, "operstate").as_deref() != Some("down")
            || fabric.contains(&file_name(link))
    };
    let speed = |link: &Path| number(link, "speed").filter(|&speed| speed > 0);
    let watched = children("/sys/class/net").filter(|link| is_watched(link));
    watched.map(|link| (file_name(&link), speed(&link))).collect()
}

fn fabric_interfaces() -> BTreeSet<String> {
    let addresses = devices::controllers().filter_map(|(_, path)| devices::live_address(&path));
    let sources: Vec<IpAddr> = addresses.filter_map(|address| source_address(&address)).collect();
    if sources.is_empty() {
        return BTreeSet::new();
    }
    let with_source = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        let own = v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        sources.contains(&own).then_some(interface.interface_name)
    };
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(with_source).collect()
}

fn read_links(counters: &mut Counters, watched: &BTreeMap<String, Option<u64>>) {
    let links = procfs::net::dev_status().unwrap_or_default();
    for (name, link) in links.into_iter().filter(|(name, _)| watched.contains_key(name)) {
        let values = [
            (LinkSignal::RxBytes, link.recv_bytes),
            (LinkSignal::TxBytes, link.sent_bytes),
            (LinkSignal::Drops, link.recv_drop + link.sent_drop),
            (LinkSignal::Errors, link.recv_errs + link.sent_errs),
        ];
        counters.extend(values.map(|(signal, value)| (Signal::Link(name.clone(), signal), value)));
    }
}

/// RDMA traffic passes the network stack by, so an interface's own counters miss it.
fn read_rdma_ports(counters: &mut Counters, speeds: &mut BTreeMap<String, Option<u64>>) {
    for adapter in children("/sys/class/infiniband") {
        let is_active =
            |port: &Path| attribute(port, "state").is_some_and(|state| state.ends_with("ACTIVE"));
        for port in children(adapter.join("ports")).filter(|port| is_active(port)) {
            let name = format!("{}/{}", file_name(&adapter), file_name(&port));
            // Data is counted in words of four bytes.
            let standard = [
                (LinkSignal::RxBytes, "counters/port_rcv_data", 4),
                (LinkSignal::TxBytes, "counters/port_xmit_data", 4),
                (LinkSignal::Drops, "counters/port_xmit_discards", 1),
                (LinkSignal::Errors, "counters/port_rcv_errors", 1),
            ];
            for (signal, file, unit) in standard {
                let Some(value) = number::<u64>(&port, file) else { continue };
                counters.insert(Signal::Link(name.clone(), signal), value.wrapping_mul(unit));
            }
            for file in RDMA_COUNTERS {
                let signal = Signal::RdmaCounter(name.clone(), file_name(Path::new(file)));
                counters.extend(number(&port, file).map(|value| (signal, value)));
            }
            // Such as `200 Gb/sec (4X HDR)`.
            let gigabits = attribute(&port, "rate")
                .and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok());
            let megabits = gigabits.map(|gigabits| (gigabits * 1000.0) as u64);
            speeds.insert(name, megabits.filter(|&speed| speed > 0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tcp_counters_need_no_other_protocol() {
        let snmp = "Tcp: MaxConn OutSegs RetransSegs\nTcp: -1 4711 3\nUdp: InDatagrams\nUdp: 9";
        let counts = ["OutSegs", "RetransSegs", "InDatagrams"].map(|name| tcp_counter(snmp, name));
        assert_eq!(counts, [Some(4711), Some(3), None]);
    }
}
