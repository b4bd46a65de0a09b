//! A file that a live trace records to.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsRawFd,
};

pub struct RecordingFile(File);

impl RecordingFile {
    pub fn new(file: File) -> Self {
        // Tells readers that it is growing, not cut. Where locks fail, they only say the latter.
        _ = file.try_lock();
        Self(file)
    }
}

impl Write for RecordingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    /// Submits the writes as this process's own. Left to the kernel, they would come later as the
    /// writeback of a cgroup that may be the job's.
    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: it takes only numbers. A pipe refuses it, and needs none.
        unsafe { libc::sync_file_range(self.0.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        Ok(())
    }
}
