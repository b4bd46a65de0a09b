//! Finds each path's commands in the recording of its target.

use super::node::Node;
use crate::query::{rows::nvme::FabricRow, summary::Summary};

pub fn join_ends(nodes: &mut [Node]) {
    for index in 0..nodes.len() {
        let mut rows = std::mem::take(&mut nodes[index].summary.fabric);
        for row in rows.iter_mut().filter(|row| row.target_us.is_none()) {
            let host = &nodes[index].summary;
            match nodes.iter().find_map(|target| service_us(row, host, &target.summary)) {
                Some(Ok(target_us)) => {
                    (row.target_us, row.fabric_us, row.reason) =
                        (Some(target_us), Some(row.host_us.saturating_sub(target_us)), None);
                }
                Some(Err(reason)) => row.reason = Some(reason),
                None => {}
            }
        }
        nodes[index].summary.fabric = rows;
    }
}

/// None if `target` did not serve that path.
fn service_us(
    row: &FabricRow,
    host: &Summary,
    target: &Summary,
) -> Option<Result<u64, &'static str>> {
    let device = host.devices.iter().find(|device| device.name == row.device)?;
    let facts = &device.nvme.as_ref()?.facts;
    let path =
        (facts.nqn.as_ref()?, facts.nsid?, facts.host_nqn.as_ref()?, facts.controller_id?, row.op);
    let served = target
        .target
        .iter()
        .find(|own| (&own.nqn, own.nsid, &own.host_nqn, own.controller_id, own.op) == path)?;
    let sent = device.io.present().find(|(op, _)| *op == row.op)?.1.requests as f64;
    let received = served.commands as f64;
    // The two recordings seldom start together, so a steady rate does as well as a count.
    let is_near = |one: f64, other: f64| (one - other).abs() <= one / 10.0;
    let are_alike =
        is_near(sent, received) || is_near(sent / host.duration_s, received / target.duration_s);
    Some(if are_alike {
        Ok(served.service_us?.mean)
    } else {
        Err("the two ends saw different commands; choose the same time with --from and --to")
    })
}
