//! Which nodes are at fault, in words.

use std::fmt::{self, Display, Formatter};

use crate::model::some_of;
use crate::query::{Pattern, Suspect, Waiting};
use crate::render::units::{self, or_dash, percent};

fn time(us: Option<f64>) -> String {
    or_dash(us, |us| units::time_us(us as u64))
}

/// On the slow nodes, and on the others.
pub fn read_times([own_us, others_us]: [Option<f64>; 2]) -> String {
    format!("read takes {} there and {} elsewhere", time(own_us), time(others_us))
}

impl Display for Pattern {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let waiting = |Waiting { nodes, of, is_in_turn, read_us }: &Waiting| {
            let when = if *is_in_turn { " in turn" } else { "" };
            let who = format!("{nodes} of {of} nodes wait{when}");
            (who, format!("a read takes {}", time(*read_us)))
        };
        out.write_str(&match self {
            Self::Unknown => "Fewer than two nodes have a verdict, so none can be held against another.".into(),
            Self::Healthy { nodes, is_doubtful } => {
                let doubt = if *is_doubtful { " that were traced" } else { "" };
                format!("None of the {nodes} nodes{doubt} waits for its data a tenth of the time.")
            }
            Self::Nodes { hosts, of, worst_stall, suspect, read_us } => {
                let (count, stall, names) = (hosts.len(), percent(*worst_stall), some_of(hosts));
                let (verb, times) = (if count == 1 { "waits" } else { "wait" }, read_times(*read_us));
                let reason = match suspect {
                    Suspect::Workload => "Reads there are about as fast as elsewhere, so look at its share of the data and at its workers",
                    Suspect::Link => &format!("A {times}, so look at its link and paths: the same storage serves the others well"),
                    Suspect::OwnStorage => &format!("A {times}, so look at its own storage"),
                };
                format!("Only {count} of {of} nodes {verb} for data, up to {stall} of the time: {names}. {reason}.")
            }
            Self::SharedStorage(nodes, name) => match (waiting(nodes), name) {
                ((who, read), Some(name)) => format!("Shared storage is slow for all: {who} for {name}, where {read}. No one node is to blame."),
                ((who, read), None) => format!("Remote storage is slow for all: {who}, each for another server or volume, and {read}. Look at what those share."),
            },
            Self::LocalStorage(nodes) => {
                let (who, read) = waiting(nodes);
                format!("No one node is to blame: {who}, each for storage of its own, where {read}.")
            }
        })
    }
}
