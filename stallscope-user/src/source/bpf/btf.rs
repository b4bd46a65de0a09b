//! Reads struct offsets and enum values from the kernel's BTF, which aya keeps private.
//! The format is in the kernel's Documentation/bpf/btf.rst.

use std::{ffi::CStr, fs, path::Path};

use crate::source::error::Error;

const MAGIC: u32 = 0xeb9f;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const FUNC: u32 = 12;

/// The kernel's types and, after `with_module`, a module's, whose ids and strings carry on from
/// the kernel's.
#[derive(Clone, Default)]
pub struct Btf {
    words: Vec<u32>,
    strings: Vec<u8>,
    /// Where each type starts in `words`. The first has id 1.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    size_or_type: u32,
    /// Members or enumerators.
    items: &'a [u32],
}

impl Btf {
    pub fn kernel() -> Result<Self, Error> {
        Self::default().with_module("vmlinux")
    }

    pub fn with_module(mut self, name: &str) -> Result<Self, Error> {
        let path = Path::new("/sys/kernel/btf").join(name);
        let bytes = fs::read(&path).map_err(|error| Error::NoBtf { path: path.clone(), error })?;
        self.append(&bytes).ok_or(Error::BadBtf(path))?;
        Ok(self)
    }

    fn append(&mut self, bytes: &[u8]) -> Option<()> {
        let words = |bytes: &[u8]| -> Vec<u32> {
            bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect()
        };
        let [magic, header, types_at, types_length, strings_at, strings_length] =
            words(bytes.get(..24)?)[..].try_into().ok()?;
        if magic & 0xffff != MAGIC {
            return None;
        }
        let body = bytes.get(header as usize..)?;
        let section = |at: u32, length: u32| body.get(at as usize..)?.get(..length as usize);
        let mut start = self.words.len();
        self.words.extend(words(section(types_at, types_length)?));
        self.strings.extend(section(strings_at, strings_length)?);
        while start < self.words.len() {
            self.starts.push(start as u32);
            start += 3 + self.at(start)?.items.len();
        }
        Some(())
    }

    fn at(&self, start: usize) -> Option<Type<'_>> {
        let (&[name, info, size_or_type], rest) = self.words.get(start..)?.split_first_chunk()?;
        let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
        let length = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 1,
            3 => 3,
            ENUM | 13 => 2 * count,
            STRUCT | UNION | 15 | 19 => 3 * count,
            _ => return None,
        };
        let (has_bitfields, items) = (info >> 31 == 1, rest.get(..length)?);
        Some(Type { name, kind, has_bitfields, size_or_type, items })
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = Type<'_>> {
        let is_of_kind = move |start: &&u32| self.words[**start as usize + 1] >> 24 & 0x1f == kind;
        self.starts.iter().filter(is_of_kind).filter_map(|&start| self.at(start as usize))
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = Type<'_>> {
        self.of_kind(kind).filter(move |found| self.is_named(found.name, name))
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.starts_with(name.as_bytes())
            && CStr::from_bytes_until_nul(rest).is_ok_and(|found| found.count_bytes() == name.len())
    }

    /// The type with this id, less its typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'_>> {
        for _ in 0..32 {
            let found = self.at(*self.starts.get((id as usize).checked_sub(1)?)? as usize)?;
            match found.kind {
                8..=11 | 18 => id = found.size_or_type,
                _ => return Some(found),
            }
        }
        None
    }

    /// A member's offset in bits, and its type's id. Looks inside anonymous members.
    fn member(&self, outer: Type, name: &str) -> Option<(u32, u32)> {
        if !matches!(outer.kind, STRUCT | UNION) {
            return None;
        }
        outer.items.as_chunks().0.iter().find_map(|&[member, id, position]| {
            let bits = if outer.has_bitfields { position & 0xff_ffff } else { position };
            if member != 0 {
                return self.is_named(member, name).then_some((bits, id));
            }
            let (inner_bits, id) = self.member(self.resolve(id)?, name)?;
            Some((bits + inner_bits, id))
        })
    }

    /// The byte offset of a field such as `bio.bi_iter.bi_size`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        self.offset_in_bits(path).map(|bits| bits / 8)
    }

    pub fn offset_in_bits(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        // Unrelated structs can share a name.
        self.named(STRUCT, name).find_map(|outer| {
            let (mut outer, mut total_bits) = (Some(outer), 0);
            for member in members.split('.') {
                let (bits, id) = self.member(outer?, member)?;
                (outer, total_bits) = (self.resolve(id), total_bits + bits);
            }
            Some(total_bits)
        })
    }

    pub fn struct_size(&self, name: &str) -> Option<u32> {
        self.named(STRUCT, name).next().map(|found| found.size_or_type)
    }

    pub fn enumerator(&self, name: &str) -> Option<u32> {
        let mut enumerators = self.of_kind(ENUM).flat_map(|found| found.items.as_chunks().0);
        enumerators.find(|[item, _]| self.is_named(*item, name)).map(|[_, value]| *value)
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.named(FUNC, name).next().is_some()
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.named(TYPEDEF, &format!("btf_trace_{name}")).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = 4 * types.len() as u32;
        let header = [MAGIC | 1 << 16, 24, 0, length, length, strings.len() as u32];
        let words = header.iter().chain(types).flat_map(|word| word.to_ne_bytes());
        words.chain(strings.iter().copied()).collect()
    }

    /// `struct outer { int pad; union { int value; }; }` and `enum { pad = 7 }`.
    #[rustfmt::skip]
    fn base() -> Vec<u8> {
        encode(&[
            0, 1 << 24, 4, 32,
            0, UNION << 24 | 1, 4,   11, 1, 0,
            1, STRUCT << 24 | 2, 8,  7, 1, 0,  0, 2, 32,
            0, ENUM << 24 | 1, 4,    7, 7,
        ], b"\0outer\0pad\0value\0")
    }

    #[test]
    fn finds_members_inside_anonymous_unions() {
        let mut btf = Btf::default();
        btf.append(&base()).unwrap();
        assert_eq!(btf.offset("outer.value"), Some(4));
        assert_eq!(btf.offset("outer.val"), None);
        assert_eq!(btf.struct_size("outer"), Some(8));
        assert_eq!(btf.enumerator("pad"), Some(7));
    }

    #[test]
    fn a_module_refers_to_the_kernels_types_and_strings() {
        let mut btf = Btf::default();
        btf.append(&base()).unwrap();
        // `struct module { ...; struct outer outer; }`, with the member at byte 16.
        btf.append(&encode(&[17, STRUCT << 24 | 1, 24, 1, 3, 128], b"module\0")).unwrap();
        assert_eq!(btf.offset("module.outer.value"), Some(20));
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let whole = base();
        for length in 0..whole.len() {
            assert!(Btf::default().append(&whole[..length]).is_none(), "cut at {length}");
        }
    }
}
