//! Generates long recordings, and those of other nodes, by repeating the intervals of a real one.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use serde_json::{Value, json};

const FRAME_BYTES: usize = 64 << 10;
/// The tables that hold no time of their own, and are most of the text.
const TIMELESS: [&str; 5] = ["io", "waits", "threads", "files", "queues"];
const TIMES: [&str; 7] =
    ["start_ns", "end_ns", "ended_ns", "seen_ns", "seen_at_ns", "at_ns", "exited_ns"];

enum Line {
    /// Its type, and all that follows its `end_ns`.
    Timeless(String, String),
    Timed(Value),
}

pub struct Template {
    header: Value,
    /// Each with its start and end. The first has the names, and is not repeated.
    intervals: Vec<(u64, u64, Vec<Line>)>,
}

impl Template {
    pub fn read(path: &Path) -> Self {
        let text = String::from_utf8(zstd::decode_all(File::open(path).unwrap()).unwrap()).unwrap();
        let (header, rest) = text.split_once('\n').unwrap();
        let (mut intervals, mut open) = (Vec::new(), Vec::new());
        for line in rest.lines() {
            let value: Value = serde_json::from_str(line).unwrap();
            let span = ["start_ns", "end_ns"].map(|field| value["interval"][field].as_u64());
            open.push(match value["type"].as_str().unwrap() {
                kind if TIMELESS.contains(&kind) => {
                    Line::Timeless(kind.into(), line.splitn(3, ',').last().unwrap().into())
                }
                _ => Line::Timed(value),
            });
            if let [Some(start_ns), Some(end_ns)] = span {
                intervals.push((start_ns, end_ns, std::mem::take(&mut open)));
            }
        }
        Self { header: serde_json::from_str(header).unwrap(), intervals }
    }

    /// `node` sets the host's name, its ranks, and how much later it starts.
    pub fn write(&self, path: &Path, node: u64, nodes: u64, length_ns: u64) {
        let mut header = self.header.clone();
        header["header"]["host"] = json!(format!("generated-{node:03}"));
        header["header"]["started_unix_ns"] = json!(1_800_000_000_000_000_000 + node * 7_000_000);
        header["header"]["clock_error_ns"] = json!(1_000_000);
        let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
        compressor.include_checksum(true).unwrap();
        let (mut file, mut frame) = (BufWriter::new(File::create(path).unwrap()), Vec::new());
        let mut add = |line: String, ends_frame: bool| {
            if frame.len() + line.len() >= FRAME_BYTES {
                file.write_all(&compressor.compress(&std::mem::take(&mut frame)).unwrap()).unwrap();
            }
            writeln!(frame, "{line}").unwrap();
            if ends_frame {
                file.write_all(&compressor.compress(&std::mem::take(&mut frame)).unwrap()).unwrap();
            }
        };
        add(header.to_string(), true);
        let mut now_ns = 0;
        for (start_ns, end_ns, lines) in
            self.intervals[..1].iter().chain(self.intervals[1..].iter().cycle())
        {
            let by_ns = now_ns - start_ns;
            now_ns = end_ns + by_ns;
            for (index, line) in lines.iter().enumerate() {
                let text = match line {
                    Line::Timeless(kind, rest) => {
                        format!(r#"{{"type":"{kind}","end_ns":{now_ns},{rest}"#)
                    }
                    Line::Timed(value) => moved(value.clone(), by_ns, node, nodes).to_string(),
                };
                add(text, index + 1 == lines.len());
            }
            if now_ns >= length_ns {
                break;
            }
        }
        add(json!({"type": "end", "end_ns": now_ns}).to_string(), true);
    }
}

fn moved(mut line: Value, by_ns: u64, node: u64, nodes: u64) -> Value {
    fn delay(value: &mut Value, is_time: bool, by_ns: u64) {
        match value {
            Value::Number(time) if is_time => *value = json!(time.as_u64().unwrap() + by_ns),
            Value::Array(items) => items.iter_mut().for_each(|item| delay(item, is_time, by_ns)),
            Value::Object(fields) => fields
                .iter_mut()
                .for_each(|(name, field)| delay(field, TIMES.contains(&name.as_str()), by_ns)),
            _ => {}
        }
    }
    delay(&mut line, false, by_ns);
    for (map, change) in [
        ("ranks", &(|rank| 8 * node + rank) as &dyn Fn(u64) -> u64),
        ("world_sizes", &|_| 8 * nodes),
    ] {
        let values = line.pointer_mut(&format!("/interval/{map}")).and_then(Value::as_object_mut);
        values
            .into_iter()
            .flatten()
            .for_each(|(_, value)| *value = json!(change(value.as_u64().unwrap())));
    }
    line
}
