//! The names that the kernel side has sent, for as long as it takes them to be known.

use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use stallscope_common::{Name, NameKind};

#[derive(Clone, Debug, PartialEq)]
pub enum Named {
    File { filesystem: u32, path: String, is_directory: bool, bytes: u64 },
    Peer(SocketAddr),
}

#[derive(Default)]
pub struct Names {
    by_key: FxHashMap<u64, Named>,
    /// Mirrors the kernel side's slots.
    keys: FxHashMap<u32, u64>,
    /// Waits that name these may still be on their way.
    pub displaced: Vec<u64>,
}

impl Names {
    pub fn add(&mut self, name: &Name) {
        self.displaced.extend(self.keys.insert(Name::slot(name.key), name.key));
        self.by_key.extend(parse(name).map(|named| (name.key, named)));
    }

    pub fn get(&self, key: u64) -> Option<&Named> {
        self.by_key.get(&key)
    }

    pub fn forget_displaced(&mut self) {
        for key in self.displaced.drain(..) {
            if self.keys.get(&Name::slot(key)) != Some(&key) {
                self.by_key.remove(&key);
            }
        }
    }
}

fn parse(name: &Name) -> Option<Named> {
    let text = name.text.get(..name.length.into())?;
    if name.kind == NameKind::Peer as u8 {
        let (address, port) = text.split_first_chunk::<16>()?;
        let port = u16::from_be_bytes(*port.first_chunk()?);
        return Some(Named::Peer(SocketAddr::new(IpAddr::from(*address).to_canonical(), port)));
    }
    let components = text.rsplit(|&byte| byte == 0).filter(|component| !component.is_empty());
    let components: Vec<_> = components.map(String::from_utf8_lossy).collect();
    Some(Named::File {
        filesystem: name.filesystem,
        path: format!("{}/{}", if name.is_whole == 0 { "…" } else { "" }, components.join("/")),
        is_directory: name.kind == NameKind::Directory as u8,
        bytes: name.file_bytes,
    })
}
