//! The report's timeline of what happened to controllers and paths.

use serde::Serialize;

use crate::model::{Event, EventKind, NvmeFacts, timestamp};
use crate::query::{codes, figures::seconds};
use crate::store::{Store, Totals};

#[derive(Serialize)]
pub struct EventRow {
    pub host: String,
    pub at: String,
    pub offset_s: f64,
    pub device: String,
    pub kind: &'static str,
    pub description: String,
    pub duration_s: Option<f64>,
    pub requests: Option<u64>,
}

pub fn rows(store: &Store, totals: &Totals) -> Vec<EventRow> {
    let shown = totals.events.iter().filter(|event| store.shows_event(event));
    shown.map(|event| EventRow::new(store, event)).collect()
}

impl EventRow {
    pub fn new(store: &Store, event: &Event) -> Self {
        let (mut duration_s, mut failed_over) = (None, None);
        let (kind, description) = match &event.kind {
            EventKind::Failover { requests, nvme_status } => {
                failed_over = Some(*requests);
                let status = nvme_status.map_or("status unknown".into(), codes::nvme_status);
                ("failover", format!("failover of {requests} in flight: {status}"))
            }
            EventKind::AsyncEvent(result) => ("async_event", codes::async_event(*result)),
            EventKind::State { from: None, to } => ("added", format!("appeared, {to}")),
            EventKind::State { to, .. } if to == NvmeFacts::REMOVED => {
                ("removed", "removed".into())
            }
            EventKind::State { to, .. } if to == "live" => ("reconnected", "connected".into()),
            EventKind::State { from: Some(from), to } => {
                ("state", format!("went from {from} to {to}"))
            }
            EventKind::AnaState { from, to } => {
                ("ana_state", format!("ANA state went from {from} to {to}"))
            }
            EventKind::Outage => ("outage", "outage: no usable path".into()),
            EventKind::OutageEnded { lasted_ns } => {
                duration_s = Some(seconds(*lasted_ns));
                ("outage_ended", format!("the outage ended after {:.1} s", seconds(*lasted_ns)))
            }
        };
        Self {
            host: store.header().host.clone(),
            at: timestamp(store.header().started_unix_ns + event.at_ns),
            offset_s: seconds(event.at_ns),
            device: store.catalog().device_name(event.device).to_owned(),
            kind,
            description,
            duration_s,
            requests: failed_over,
        }
    }
}
