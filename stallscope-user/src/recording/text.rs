//! The text of a recording, compressed or not. A frame's text comes once its checksum has passed.

use std::io::{self, BufRead, Read, Seek, SeekFrom};

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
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

impl<R: BufRead + Seek> Text<R> {
    pub fn new(mut source: R) -> io::Result<Self> {
        let start = source.fill_buf()?;
        let is_compressed = start.iter().zip(ZSTD_MAGIC).all(|(byte, magic)| *byte == magic);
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

    pub fn seek(&mut self, position: u64) -> io::Result<()> {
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

impl<R: BufRead + Seek> BufRead for Text<R> {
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

impl<R: BufRead + Seek> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
