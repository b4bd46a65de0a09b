//! Sums of ordered maps, and of structs of counters.

use std::collections::BTreeMap;

pub fn merge_maps<K: Ord + Clone, V: Default>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    more.iter().for_each(|(key, value)| add(sums.entry(key.clone()).or_default(), value));
}

/// Adds the entries that have a new key to those under that key.
pub fn rekey<K: Ord, V: Default>(
    map: &mut BTreeMap<K, V>,
    mut new_key: impl FnMut(&K) -> Option<K>,
    add: impl Fn(&mut V, &V),
) {
    let moved: Vec<_> = map.extract_if(.., |key, _| new_key(key).is_some()).collect();
    for (key, value) in moved {
        add(map.entry(new_key(&key).unwrap_or(key)).or_default(), &value);
    }
}

/// Declares a struct whose fields are all `pub u64`.
macro_rules! counters {
    ($(#[$attribute:meta])* $name:ident { $($(#[$doc:meta])* $field:ident,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        $(#[$attribute])*
        pub struct $name { $($(#[$doc])* pub $field: u64,)* }

        impl $name {
            /// Combines each field with the same one of `other`.
            pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
                Self { $($field: combine(self.$field, other.$field),)* }
            }

            pub fn merge(&mut self, other: &Self) {
                *self = self.zip(*other, u64::saturating_add);
            }
        }
    };
}
pub(super) use counters;
