//! Writes a recording, a whole frame at a time.

use std::io::{self, Write};

use serde::Serialize;
use zstd::{bulk::Compressor, zstd_safe::CParameter};

use super::{
    line::{FORMAT, VERSION},
    tables::*,
};
use crate::model::{Header, Interval, SECOND_NS, SampledIo};

/// pandas and DuckDB open a cut file only if its frames are this small.
const FRAME_BYTES: usize = 64 << 10;
/// With the default interval, a crash then loses under a second.
const FRAME_NS: u64 = SECOND_NS / 2;
const ROWS_A_LINE: usize = 256;
const LEVEL: i32 = 6;

pub struct Writer<W: Write> {
    pub sink: W,
    compressor: Compressor<'static>,
    /// The lines of the open frame.
    text: Vec<u8>,
    /// Of the open interval.
    lines: u64,
    end_ns: u64,
    flushed_ns: u64,
    pub bytes_written: u64,
}

impl<W: Write> Writer<W> {
    pub fn start(sink: W, header: &Header, start_ns: u64) -> io::Result<Self> {
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        // A short match between random digits costs more than the digits do.
        compressor.set_parameter(CParameter::MinMatch(7))?;
        let (text, end_ns, flushed_ns) = (Vec::new(), start_ns, start_ns);
        let mut writer =
            Self { sink, compressor, text, lines: 0, end_ns, flushed_ns, bytes_written: 0 };
        let fields = format!(r#""format":"{FORMAT}","version":{VERSION},"start_ns":{start_ns}"#);
        writer.add(line("header", &fields, header)?)?;
        writer.end_frame()?;
        Ok(writer)
    }

    pub fn write(&mut self, interval: &Interval) -> io::Result<()> {
        (self.lines, self.end_ns) = (0, interval.end_ns);
        let counts = &interval.counts;
        let slowest = counts.io.iter().flat_map(|(&cell, stats)| {
            stats.slowest.iter().map(move |&io| SampledIo { cell, io, weight: 0 })
        });
        self.table::<Owners>("owners", &interval.owners)?;
        self.table::<Io>("io", &counts.io)?;
        self.table::<Queues>("queues", &counts.queue_device_ns)?;
        self.table::<Waits>("waits", &counts.waits)?;
        self.table::<TransferSums>("transfers", &counts.transfers)?;
        self.table::<Threads>("threads", &interval.threads)?;
        self.table::<Stretches>("stretches", &interval.stretches)?;
        self.table::<CudaCalls>("cuda", &counts.cuda)?;
        self.table::<Arrivals>("arrivals", &interval.arrivals)?;
        self.table::<Frames>("frames", &interval.frames)?;
        self.table::<Stacks>("stacks", &interval.stacks)?;
        self.table::<FileCosts>("files", &interval.files)?;
        self.table::<Examples>("slowest", slowest)?;
        self.table::<Examples>("sampled", interval.sampled.iter().copied())?;
        self.table::<GpuSamples>("gpu_samples", &interval.gpu_samples)?;
        let fields = format!(r#""end_ns":{},"lines":{}"#, self.end_ns, self.lines);
        self.add(line("interval", &fields, interval)?)?;
        // An interval closes a moment late, and the next is that much shorter.
        if self.end_ns - self.flushed_ns >= FRAME_NS * 9 / 10 {
            self.flushed_ns = self.end_ns;
            self.end_frame()?;
        }
        Ok(())
    }

    /// Marks the recording as whole.
    pub fn finish(mut self) -> io::Result<W> {
        self.add(format!("{{\"type\":\"end\",\"end_ns\":{}}}\n", self.end_ns).into_bytes())?;
        self.end_frame()?;
        Ok(self.sink)
    }

    fn table<'a, T: Table<Borrowed<'a>: Copy>>(
        &mut self,
        name: &str,
        rows: impl IntoIterator<Item = T::Borrowed<'a>>,
    ) -> io::Result<()> {
        let rows = Vec::from_iter(rows);
        let (mut rest, mut most) = (&rows[..], ROWS_A_LINE);
        while !rest.is_empty() {
            let (taken, mut table) = (most.min(rest.len()), T::default());
            rest[..taken].iter().for_each(|row| table.push(*row));
            let line = line(name, &format!(r#""end_ns":{}"#, self.end_ns), &table)?;
            if line.len() > FRAME_BYTES && taken > 1 {
                most = (taken * FRAME_BYTES * 9 / 10 / line.len()).max(1);
            } else {
                self.add(line)?;
                rest = &rest[taken..];
            }
        }
        Ok(())
    }

    fn add(&mut self, line: Vec<u8>) -> io::Result<()> {
        if self.text.len() + line.len() > FRAME_BYTES {
            self.end_frame()?;
        }
        self.text.extend(line);
        self.lines += 1;
        Ok(())
    }

    /// Hands on all that has been written.
    pub fn end_frame(&mut self) -> io::Result<()> {
        if self.text.is_empty() {
            return Ok(());
        }
        let frame = self.compressor.compress(&self.text)?;
        self.text.clear();
        self.bytes_written += frame.len() as u64;
        self.sink.write_all(&frame)?;
        self.sink.flush()
    }
}

fn line(kind: &str, fields: &str, content: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = format!(r#"{{"type":"{kind}",{fields},"{kind}":"#).into_bytes();
    serde_json::to_writer(&mut line, content)?;
    line.extend(b"}\n");
    Ok(line)
}
