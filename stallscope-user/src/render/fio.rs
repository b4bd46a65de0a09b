//! A fio job that repeats a recording's I/O on other storage.

use std::fmt::Write;

use super::units::{self, printable};
use crate::query::{Flow, Profile};

const LONGEST_RUN_S: f64 = 60.0;
/// fio exits with 0 when this fails or a job's own process dies, so the jobs are threads and it
/// kills fio. The `true` takes the redirection that fio appends.
const FILES_ONLY: &str = r#"test -f "$TARGET" && exit 0 || echo "This job writes, so TARGET must be a regular file." >&2 && kill -KILL $PPID && exit 1 && true"#;

/// `source` describes the recording. Without `writes`, they are left out.
pub fn job(profile: &Profile, source: &str, writes: bool) -> Result<String, &'static str> {
    let (read, write) = (profile.read.as_ref(), profile.write.as_ref().filter(|_| writes));
    let Some(either) = read.or(write) else {
        return Err(if profile.write.is_some() {
            "has writes but no reads; --writes makes a job of those"
        } else {
            "has no read or write whose size is known"
        });
    };
    // fio takes a value for reads, then one for writes.
    let both = |value: &dyn Fn(&Flow) -> String| {
        [read, write].map(|flow| value(flow.unwrap_or(either))).join(",")
    };
    let mut job = String::new();
    let mut add = |line: &str| _ = writeln!(job, "{line}");

    add(&format!("; The I/O of {}.", units::fit(&printable(source), 200)));
    add("; Run it with: TARGET=/path/to/a/large/file fio THIS.fio");
    match (write, &profile.write) {
        (Some(_), _) => {
            add("; It OVERWRITES the contents of TARGET, which must be a regular file.")
        }
        (None, Some(left_out)) => add(&format!(
            "; It only reads, so TARGET can be a device. --writes adds the {} of writes.",
            units::bytes(left_out.bytes)
        )),
        (None, None) => add("; It only reads, so TARGET can be a device."),
    }
    add("\n[recorded]\nfilename=${TARGET}\nallow_file_create=0");
    if write.is_some() {
        add(&format!("thread=1\nexec_prerun={FILES_ONLY}"));
    }
    add(match (read, write) {
        (Some(_), Some(_)) => "rw=randrw",
        (Some(_), None) => "rw=randread",
        (None, _) => "rw=randwrite",
    });
    if let Some(share) = profile.read_share().filter(|_| writes) {
        add(&format!("rwmixread={:.0}", (100.0 * share).clamp(1.0, 99.0)));
    }
    // Or all would follow each other through the same blocks, and a cache would serve them.
    let least_random = if profile.threads > 1 { 1.0 } else { 0.0 };
    if either.sequential.is_none() {
        add("; No sector was seen, as on a network filesystem, so the reads are taken as random.");
    }
    let random = |flow: &Flow| (100.0 * (1.0 - flow.sequential.unwrap_or(0.0))).max(least_random);
    add(&format!("percentage_random={}", both(&|flow| format!("{:.0}", random(flow)))));
    let part = |(bytes, percent): &(u64, usize)| format!("{bytes}/{percent}");
    let parts = both(&|flow| Vec::from_iter(split(flow).iter().map(part)).join(":"));
    add(&format!("bssplit={parts}"));
    let mut splits = [read, write].into_iter().flatten().map(split);
    if splits.any(|sizes| sizes.iter().any(|(bytes, _)| bytes % sizes[0].0 != 0)) {
        add("; Or fio would round each size down to a multiple of the smallest.\nbs_unaligned=1");
    }
    add(&format!("direct={}", u8::from(profile.is_direct)));
    add(&match profile.depth() {
        1 => "ioengine=psync".into(),
        depth => format!("ioengine=libaio\niodepth={depth}"),
    });
    add(&format!("numjobs={}", profile.threads));
    add(
        "; The recorded bytes a second, for each job. Delete this line to find the storage's limit.",
    );
    let rates = both(&|flow| format!("{:.0}", profile.bytes_per_s_of_each_thread(flow).max(1.0)));
    add(&format!("rate={rates}"));
    add(&format!("time_based=1\nruntime={:.0}", profile.active_s.clamp(5.0, LONGEST_RUN_S)));
    add("norandommap=1\nrandrepeat=0\ngroup_reporting=1");
    Ok(job)
}

/// Sizes that direct I/O accepts, from the smallest up, each with its percentage.
fn split(flow: &Flow) -> Vec<(u64, usize)> {
    let aligned = |bytes: &u64| {
        let block = if flow.is_aligned || *bytes >= 32 << 10 { 4096 } else { 512 };
        ((bytes + block / 2) / block).max(1) * block
    };
    let sizes: Vec<u64> = flow.sizes.iter().map(aligned).collect();
    sizes.chunk_by(u64::eq).map(|equal| (equal[0], 100 * equal.len() / sizes.len())).collect()
}
