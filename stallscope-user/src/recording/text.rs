//! The text of a recording, compressed or not. A frame's text comes once its checksum has passed.

use std::io::{self, BufRead, Read, Seek, SeekFrom};

use zstd::{
    stream::raw::{Decoder, InBuffer, Operation, OutBuffer},
    zstd_safe::get_frame_content_size,
};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// With any low four bits in its first byte. pzstd puts such a frame before each of the others.
const SKIPPABLE_MAGIC: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
/// How other packers' files begin, and what unpacks them.
const PACKERS: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gunzip"),
    (b"\xfd7zXZ", "unxz"),
    (b"BZh", "bunzip2"),
    (b"\x04\x22\x4d\x18", "unlz4"),
    (b"PK\x03\x04", "unzip"),
];
/// zstd's own limit on the memory for one frame.
const LARGEST_WINDOW_LOG: u8 = 27;
/// A larger frame, as `zstd` makes of a whole file, is passed on in pieces.
const HELD_BYTES: usize = 1 << 20;
/// A recording shrinks to between a third and a thirtieth.
const LARGEST_RATIO: u64 = 200;
const FREE_BYTES: u64 = 16 << 20;

pub struct Text<R> {
    source: R,
    /// None for plain text.
    decoder: Option<Decoder<'static>>,
    held: Vec<u8>,
    taken: usize,
    is_within_frame: bool,
    /// What decompression may still give.
    allowed_bytes: u64,
    /// In the source.
    pub offset: u64,
}

/// The command that unpacks a file which begins so, if `Text` cannot.
pub fn unpacker(start: &[u8]) -> Option<&'static str> {
    const IS_ONE_SEGMENT: u8 = 0x20;
    let needs_long_window = match start.strip_prefix(&ZSTD_MAGIC) {
        Some([flags, window, ..]) if flags & IS_ONE_SEGMENT == 0 => {
            (LARGEST_WINDOW_LOG + 1..=31).contains(&(10 + (window >> 3)))
        }
        // Its window is its whole content.
        Some(_) => get_frame_content_size(start).ok().flatten() > Some(1 << LARGEST_WINDOW_LOG),
        None => false,
    };
    let packer = PACKERS.iter().find(|(magic, _)| start.starts_with(magic));
    packer.map(|(_, command)| *command).or(needs_long_window.then_some("unzstd --long=31"))
}

impl<R: BufRead> Text<R> {
    pub fn new(mut source: R) -> io::Result<Self> {
        let start = source.fill_buf()?;
        let is_compressed = start.iter().zip(ZSTD_MAGIC).all(|(byte, magic)| *byte == magic)
            || start
                .first_chunk()
                .is_some_and(|&[first, a, b, c]| [first & 0xf0, a, b, c] == SKIPPABLE_MAGIC);
        Ok(Self {
            source,
            decoder: is_compressed.then(Decoder::new).transpose()?,
            held: Vec::with_capacity(if is_compressed { HELD_BYTES } else { 0 }),
            taken: 0,
            is_within_frame: false,
            allowed_bytes: FREE_BYTES,
            offset: 0,
        })
    }

    /// Where `seek` can resume, if it can here.
    pub fn position(&self) -> Option<u64> {
        (self.taken == self.held.len() && !self.is_within_frame).then_some(self.offset)
    }

    pub fn seek(&mut self, position: u64) -> io::Result<()>
    where
        R: Seek,
    {
        self.offset = self.source.seek(SeekFrom::Start(position))?;
        (self.taken, self.is_within_frame) = (self.held.len(), false);
        self.decoder.iter_mut().try_for_each(Decoder::reinit)
    }

    /// Leaves nothing held only at the end.
    fn decompress(&mut self) -> io::Result<()> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        self.held.clear();
        self.taken = 0;
        while self.held.len() < self.held.capacity()
            && (self.is_within_frame || self.held.is_empty())
        {
            let input = self.source.fill_buf()?;
            // After a power cut, a file's last blocks can read as zeroes.
            if !self.is_within_frame && input.iter().all(|byte| *byte == 0) {
                break;
            }
            let (mut input, before) = (InBuffer::around(input), self.held.len());
            let wanted =
                decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.held, before));
            self.is_within_frame =
                wanted.map_err(|error| damage(&error.to_string().to_lowercase()))? != 0;
            let (read, gained) = (input.pos(), self.held.len() - before);
            if read + gained == 0 {
                // What a cut frame gave has not been checked.
                self.held.clear();
                break;
            }
            self.source.consume(read);
            self.offset += read as u64;
            self.allowed_bytes = (self.allowed_bytes + LARGEST_RATIO * read as u64)
                .checked_sub(gained as u64)
                .ok_or_else(|| {
                    damage(&format!("it expands over {LARGEST_RATIO} times, as no recording does"))
                })?;
        }
        Ok(())
    }
}

fn damage(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

impl<R: BufRead> BufRead for Text<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.decoder.is_none() {
            return self.source.fill_buf();
        }
        if self.taken == self.held.len() {
            self.decompress()?;
        }
        Ok(&self.held[self.taken..])
    }

    fn consume(&mut self, bytes: usize) {
        if self.decoder.is_some() {
            self.taken += bytes;
        } else {
            self.source.consume(bytes);
            self.offset += bytes as u64;
        }
    }
}

impl<R: BufRead> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
