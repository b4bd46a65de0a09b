//! Notices NVMe controllers and paths changing state. The driver has no tracepoint for that.
//! Also reads each controller's round trips and temperature.

use std::collections::{BTreeMap, btree_map::Entry};

use super::round_trips;
use crate::model::{
    Device, DeviceId, DeviceKind, Event, EventKind, Interval, NvmeFacts, SECOND_NS, Signal,
};
use crate::source::{
    block::devices,
    clock::Clock,
    sysfs::{attribute, children, file_name, number},
};

#[derive(Default)]
pub struct PathWatcher {
    /// None before the first poll, at which nothing has changed.
    known: Option<BTreeMap<DeviceId, Device>>,
    outages_since_ns: BTreeMap<DeviceId, u64>,
    round_trips_due_ns: u64,
}

fn facts(device: &Device) -> NvmeFacts {
    device.nvme.clone().unwrap_or_default()
}

impl PathWatcher {
    pub fn poll(&mut self, found: &mut Interval, clock: Clock) {
        let at_ns = clock.elapsed_ns();
        let is_first = self.known.is_none();
        let mut before = self.known.take().unwrap_or_default();
        let mut now = BTreeMap::new();
        let mut event = |device, kind| found.events.push(Event { at_ns, device, kind });
        let mut any_changed = false;
        for (id, name, directory) in devices::nvme() {
            let old = before.remove(&id);
            let state = devices::nvme_state(id, &directory);
            let ana_state = attribute(&directory, "ana_state");
            let old_facts = old.as_ref().map(facts).unwrap_or_default();
            let is_unchanged = old_facts.state == state && old_facts.ana_state == ana_state;
            if is_unchanged && let Some(old) = old {
                now.insert(id, old);
                continue;
            }
            any_changed = true;
            // A controller's state is told once, on its own row, however many paths it has.
            let is_told = id.controller_instance().is_some() && !is_first;
            if is_told && let Some(to) = state.clone() {
                event(id, EventKind::State { from: old_facts.state, to });
            }
            let ana_states = old_facts.ana_state.zip(ana_state.clone());
            if let Some((from, to)) = ana_states.filter(|(from, to)| from != to) {
                event(id, EventKind::AnaState { from, to });
            }
            // Some attributes block while a controller connects.
            let kept = old.filter(|_| state.as_deref() != Some("live"));
            let mut device = kept.unwrap_or_else(|| devices::describe(id, &name));
            device.nvme = Some(NvmeFacts { state, ana_state, ..facts(&device) });
            found.devices.insert(id, device.clone());
            now.insert(id, device);
        }
        for (id, mut device) in before {
            any_changed = true;
            self.outages_since_ns.remove(&id);
            if id.controller_instance().is_some() {
                event(
                    id,
                    EventKind::State { from: facts(&device).state, to: NvmeFacts::REMOVED.into() },
                );
            }
            device.nvme =
                Some(NvmeFacts { state: Some(NvmeFacts::REMOVED.into()), ..facts(&device) });
            found.devices.insert(id, device);
        }
        if any_changed {
            self.review_namespaces(&mut now, found, at_ns);
        }
        if at_ns >= self.round_trips_due_ns {
            self.round_trips_due_ns = at_ns + SECOND_NS;
            read_round_trips(&now, found, clock);
        }
        self.known = Some(now);
    }

    fn review_namespaces(
        &mut self,
        devices: &mut BTreeMap<DeviceId, Device>,
        found: &mut Interval,
        at_ns: u64,
    ) {
        let namespaces = devices.iter().filter(|(_, device)| device.kind == DeviceKind::Namespace);
        for id in Vec::from_iter(namespaces.map(|(id, _)| *id)) {
            let namespace = devices::describe(id, &devices[&id].kernel_name);
            let mut paths = namespace.lower.iter().filter_map(|path| devices.get(path));
            let kind = if paths.any(|path| facts(path).is_usable()) {
                let since_ns = self.outages_since_ns.remove(&id);
                since_ns.map(|since_ns| EventKind::OutageEnded { lasted_ns: at_ns - since_ns })
            } else if let Entry::Vacant(outage) = self.outages_since_ns.entry(id) {
                outage.insert(at_ns);
                Some(EventKind::Outage)
            } else {
                None
            };
            found.events.extend(kind.map(|kind| Event { at_ns, device: id, kind }));
            found.devices.insert(id, namespace.clone());
            devices.insert(id, namespace);
        }
    }
}

fn read_round_trips(devices: &BTreeMap<DeviceId, Device>, found: &mut Interval, clock: Clock) {
    let over_tcp = devices.iter().filter(|(id, device)| {
        id.controller_instance().is_some() && device.transport.as_deref() == Some("tcp")
    });
    let addresses: Vec<(DeviceId, String)> =
        over_tcp.filter_map(|(id, device)| Some((*id, facts(device).address?))).collect();
    if addresses.is_empty() {
        return;
    }
    let connections = round_trips::connections();
    for (id, address) in addresses {
        if let Some((smoothed_us, least_us)) = round_trips::to_controller(&connections, &address) {
            found.samples.push(clock.gauge(Signal::RoundTripUs(id), smoothed_us));
            found.samples.push(clock.gauge(Signal::MinRoundTripUs(id), least_us));
        }
    }
}

pub fn read_temperatures(found: &mut Interval, clock: Clock) {
    const FREEZING_MILLIKELVIN: i64 = 273_150;
    for (id, controller) in devices::controllers() {
        let monitors = children(&controller).filter(|path| file_name(path).starts_with("hwmon"));
        let mut live =
            monitors.filter(|_| attribute(&controller, "state").as_deref() == Some("live"));
        if let Some(millicelsius) = live.find_map(|path| number::<i64>(&path, "temp1_input")) {
            let millikelvin = (millicelsius + FREEZING_MILLIKELVIN).max(0) as u64;
            found.samples.push(clock.gauge(Signal::TemperatureMillikelvin(id), millikelvin));
        }
    }
}
